//! Commands that hand their words to a shell again.

/// Shells whose text we know how to fill in.
const SHELLS: [&str; 7] = ["sh", "dash", "bash", "ash", "ksh", "mksh", "zsh"];

/// Commands that have a shell parse their later words.
const REREADERS: [&str; 5] = ["eval", "trap", "alias", "let", "watch"];

/// Commands that do so too, and that give a shell their input if they have no such words.
const STARTERS: [&str; 8] = [
    "su", "runuser", "sg", "ssh", "bsup-ssh", "fish", "csh", "tcsh",
];

/// Commands whose words are only words, except for the one after their own `-c`.
const WRAPPERS: [&str; 2] = ["flock", "script"];

/// How one of a command's words will be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::template) enum Reading {
    Text,
    /// It is the text of a shell's `-c`.
    Script,
    /// It follows a command such as `eval` or `ssh`.
    Reread,
}

/// The shell may be behind any wrapper, such as `sudo` or `timeout`, so every word is considered.
pub(in crate::template) fn readings(words: &[impl AsRef<str>]) -> Vec<Reading> {
    let mut readings = vec![Reading::Text; words.len()];
    for (index, word) in words.iter().enumerate() {
        if readings[index] != Reading::Text {
            continue;
        }
        let name = file_name(word.as_ref());
        if REREADERS.contains(&name) || STARTERS.contains(&name) {
            readings[index + 1..].fill(Reading::Reread);
        } else if let Some(offset) = option_of_wrapper(&words[index..]) {
            readings[index + offset..].fill(Reading::Reread);
        } else if let Some(Operand::Script(offset)) = operand_of_shell(&words[index..]) {
            readings[index + offset] = Reading::Script;
        }
    }
    readings
}

/// Whether the command may take its input for shell text.
pub(super) fn runs_its_input(words: &[impl AsRef<str>]) -> bool {
    (0..words.len()).any(|index| {
        matches!(operand_of_shell(&words[index..]), Some(Operand::Input))
            || STARTERS.contains(&file_name(words[index].as_ref()))
    })
}

/// How a program will read its input.
pub(in crate::template) fn reading_of_input(words: &[impl AsRef<str>]) -> Reading {
    // This reading of shell text ignores quotes. It errs towards finding a shell that is not there.
    let text_runs_it = |text: &str| {
        let mut commands = text.split(['\n', ';', '&', '|', '(', ')', '<', '>', '\'', '"']);
        commands.any(|command| runs_its_input(&Vec::from_iter(command.split_whitespace())))
    };
    let mut read = words.iter().zip(readings(words));
    if matches!(operand_of_shell(words), Some(Operand::Input)) {
        Reading::Script
    } else if runs_its_input(words)
        || read.any(|(word, reading)| reading != Reading::Text && text_runs_it(word.as_ref()))
    {
        Reading::Reread
    } else {
        Reading::Text
    }
}

/// The offset of a [wrapper's](WRAPPERS) `-c`, if the first word names one.
fn option_of_wrapper(words: &[impl AsRef<str>]) -> Option<usize> {
    let mut words = words.iter().map(AsRef::as_ref).enumerate();
    words
        .next()
        .filter(|(_, name)| WRAPPERS.contains(&file_name(name)))?;
    let mut has_file = false;
    for (offset, word) in words {
        match word.strip_prefix('-') {
            Some(option) if option.starts_with("-command") => return Some(offset),
            Some(short) if !short.starts_with('-') && short.ends_with('c') => return Some(offset),
            Some(_) => {}
            // A number is the value of an option, such as `-w 10`.
            None if word.parse::<f64>().is_ok() => {}
            None if has_file => break,
            None => has_file = true,
        }
    }
    None
}

/// Where a shell finds its commands.
enum Operand {
    /// In the word at this offset from its name.
    Script(usize),
    Input,
    File,
}

/// `None` unless the first word names a shell.
fn operand_of_shell(words: &[impl AsRef<str>]) -> Option<Operand> {
    let mut words = words.iter().map(AsRef::as_ref).enumerate();
    words
        .next()
        .filter(|(_, name)| SHELLS.contains(&file_name(name)))?;
    let mut letters = String::new();
    while let Some((offset, word)) = words.next() {
        match word.strip_prefix(['-', '+']) {
            Some("-rcfile" | "-init-file") => _ = words.next(),
            Some(long) if long.starts_with('-') => {}
            Some(short) => {
                letters += short;
                if short.contains(['o', 'O']) {
                    words.next();
                }
            }
            None if letters.contains('c') => return Some(Operand::Script(offset)),
            None if letters.contains('s') => break,
            None => return Some(Operand::File),
        }
    }
    Some(Operand::Input)
}

fn file_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}
