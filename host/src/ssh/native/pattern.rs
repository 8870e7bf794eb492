//! OpenSSH's patterns: `*`, `?` and, in lists, `!`.

/// Whether `pattern` matches all of `text`. It never backtracks past the latest `*`.
pub(super) fn matches(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.as_bytes(), text.as_bytes());
    let (mut p, mut t) = (0, 0);
    let mut star = None;
    while t < text.len() {
        match (pattern.get(p), star) {
            (Some(b'*'), _) => {
                p += 1;
                star = Some((p, t));
            }
            (Some(&byte), _) if byte == b'?' || byte == text[t] => (p, t) = (p + 1, t + 1),
            (_, Some((after, from))) => {
                (p, t) = (after, from + 1);
                star = Some((p, t));
            }
            (_, None) => return false,
        }
    }
    pattern[p..].iter().all(|&byte| byte == b'*')
}

/// Whether one of `patterns` matches `text`, and no negated one does.
pub(super) fn selects(patterns: impl IntoIterator<Item = impl AsRef<str>>, text: &str) -> bool {
    let mut selected = false;
    for pattern in patterns {
        match pattern.as_ref().strip_prefix('!') {
            Some(negated) if matches(negated, text) => return false,
            Some(_) => {}
            None => selected = selected || matches(pattern.as_ref(), text),
        }
    }
    selected
}

/// [`selects`] for a comma-separated list of host names, in which case does not count.
pub(super) fn selects_host(list: &str, host: &str) -> bool {
    let list = list.to_ascii_lowercase();
    selects(list.split(','), &host.to_ascii_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wildcards_match_the_whole_text() {
        assert!(matches("web*.e?", "web01.eu"));
        assert!(matches("*a*b", "aab"));
        assert!(matches("**", ""));
        assert!(!matches("web?", "web"));
        assert!(!matches("web", "web01"));
        assert!(!matches(
            &"*a".repeat(100),
            &format!("{}b", "a".repeat(200))
        ));
    }

    #[test]
    fn a_negation_overrules_a_match_and_selects_nothing_itself() {
        assert!(selects_host("WEB*,!web02", "web01"));
        assert!(!selects_host("web*,!web02", "Web02"));
        assert!(!selects_host("!web02", "web01"));
    }
}
