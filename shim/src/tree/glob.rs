//! Wildcards over names that may hold any bytes.

use alloc::vec::Vec;

/// Whether `pattern` has `*`, `?` or `[`.
pub fn has_wildcards(pattern: &[u8]) -> bool {
    pattern.iter().any(|byte| b"*?[".contains(byte))
}

/// Takes one character of UTF-8, or one byte of anything else.
fn split_character(text: &[u8]) -> Option<(u32, &[u8])> {
    let start = text[..text.len().min(4)].utf8_chunks().next()?;
    Some(match start.valid().chars().next() {
        Some(character) => (character.into(), &text[character.len_utf8()..]),
        None => (u32::MAX - u32::from(text[0]), &text[1..]),
    })
}

/// Reads a set such as `a-z]`, and says whether it has `wanted`. It is `None` if it never closes.
fn match_set(set: &[u8], wanted: u32) -> Option<(bool, &[u8])> {
    let (negated, mut rest) = match set {
        [b'!' | b'^', rest @ ..] => (true, rest),
        _ => (false, set),
    };
    let mut found = false;
    loop {
        let (low, after) = split_character(rest)?;
        let (high, after) = match after {
            [b'-', next, ..] if *next != b']' => split_character(&after[1..])?,
            _ => (low, after),
        };
        found |= (low..=high).contains(&wanted);
        match after {
            [b']', after @ ..] => return Some((found != negated, after)),
            _ => rest = after,
        }
    }
}

/// What remains of `pattern` if its first item matches `wanted`.
fn match_item(pattern: &[u8], wanted: u32) -> Option<&[u8]> {
    let literal = |text| {
        split_character(text)
            .filter(|(it, _)| *it == wanted)
            .map(|it| it.1)
    };
    match pattern {
        [b'?', rest @ ..] => Some(rest),
        [b'[', set @ ..] => match match_set(set, wanted) {
            Some((found, rest)) => found.then_some(rest),
            None => literal(pattern),
        },
        [b'\\', escaped @ ..] if !escaped.is_empty() => literal(escaped),
        _ => literal(pattern),
    }
}

/// Whether one name matches, as in a shell. It takes at most the product of their lengths.
pub fn matches(mut pattern: &[u8], mut name: &[u8]) -> bool {
    // Where to go on from if the last `*` has to take another character.
    let mut star = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            (pattern, star) = (rest, Some((rest, name)));
            continue;
        }
        let Some((character, name_rest)) = split_character(name) else {
            return pattern.is_empty();
        };
        (pattern, name) = match (match_item(pattern, character), star) {
            (Some(rest), _) => (rest, name_rest),
            (None, Some((after, taken))) => {
                star = split_character(taken).map(|(_, rest)| (after, rest));
                star.unwrap_or_default()
            }
            (None, None) => return false,
        };
    }
}

pub fn components(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    let parts = path.split(|&byte| byte == b'/');
    parts.filter(|part| !matches!(part, [] | [b'.']))
}

/// Patterns for what a copy leaves alone, read as rsync's `--exclude` reads them.
///
/// One that starts with `/` is matched from the top of the tree, and any other against the end of a
/// path. One that ends in `/` matches only folders. `**` stands for any number of folders.
#[derive(Clone, Debug, Default)]
pub struct Excludes(pub Vec<Vec<u8>>);

impl Excludes {
    /// Whether any pattern matches `path`, which is relative to the top of the tree.
    pub fn matches(&self, path: &[u8], is_folder: bool) -> bool {
        self.0.iter().any(|pattern| {
            let names: Vec<_> = components(path).collect();
            let anchored = pattern.starts_with(b"/") || pattern.starts_with(b"./");
            // `reached[n]` says that the pattern so far can match the first n names.
            let mut reached: Vec<_> = (0..=names.len()).map(|n| n == 0 || !anchored).collect();
            let mut parts = components(pattern).peekable();
            while let Some(part) = parts.next() {
                let first = reached.iter().position(|&it| it).unwrap_or(reached.len());
                // At the end, `**` means what is inside a folder, and not the folder.
                let first = first + usize::from(parts.peek().is_none());
                for n in (0..reached.len()).rev() {
                    reached[n] = match part {
                        b"**" => n >= first,
                        _ => n > 0 && reached[n - 1] && matches(part, names[n - 1]),
                    };
                }
            }
            reached[names.len()] && (is_folder || !pattern.ends_with(b"/"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_match_as_in_a_shell() {
        for (pattern, name, expected) in [
            ("*.log", "a.b.log", true),
            ("*.log", "a.log.1", false),
            ("a*b*c", "abbbc", true),
            ("?", "é", true),
            ("??", "é", false),
            ("[a-c]x", "bx", true),
            ("[!a-c]x", "bx", false),
            ("[]-]", "-", true),
            ("[x", "[x", true),
            (r"\*", "a", false),
            (r"\*", "*", true),
            ("", "a", false),
        ] {
            let found = matches(pattern.as_bytes(), name.as_bytes());
            assert_eq!(found, expected, "{pattern} {name}");
        }
        assert!(matches(b"a?b", b"a\xffb"));
    }

    #[test]
    fn excludes_match_at_any_depth_unless_anchored() {
        for (pattern, path, is_folder, expected) in [
            ("*.pyc", "a/b/c.pyc", false, true),
            ("/top", "a/top", false, false),
            ("/top", "top", false, true),
            ("log/", "a/log", false, false),
            ("log/", "a/log", true, true),
            ("a/*.o", "x/a/b.o", false, true),
            ("a/*.o", "a/x/b.o", false, false),
            ("/a/**/b.o", "a/b.o", false, true),
            ("/a/**/b.o", "a/x/y/b.o", false, true),
            ("a/**", "a", true, false),
            ("a/**", "a/b", true, true),
        ] {
            let excludes = Excludes([pattern.into()].into());
            let found = excludes.matches(path.as_bytes(), is_folder);
            assert_eq!(found, expected, "{pattern} {path}");
        }
    }
}
