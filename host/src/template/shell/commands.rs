//! Commands that hand their words to a shell again.

/// Shells whose text we know how to fill in.
const SHELLS: [&str; 7] = ["sh", "dash", "bash", "ash", "ksh", "mksh", "zsh"];

/// Commands that have a shell parse their later words.
const REREADERS: [&str; 11] = [
    "eval", "trap", "alias", "let", "su", "runuser", "ssh", "watch", "fish", "csh", "tcsh",
];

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
        if REREADERS.contains(&file_name(word.as_ref())) {
            readings[index + 1..].fill(Reading::Reread);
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
            || ["ssh", "su"].contains(&file_name(words[index].as_ref()))
    })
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
