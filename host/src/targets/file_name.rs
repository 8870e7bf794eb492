//! Turning a host's name into the name of a file.

/// Leaves room for an ending such as `.stdout` within the usual limit of 255 bytes.
const MAX_BYTES: usize = 230;

/// A name for a file or folder that belongs to the host `name`. Different hosts get different ones.
///
/// A `/`, a control character and a leading `.` or `-` are written as in a URL. A very long name is
/// cut, and ends with a hash of the whole.
///
/// ```
/// use bsup_host::targets::file_name;
///
/// assert_eq!(file_name("deploy@web1:2222"), "deploy@web1:2222");
/// assert_eq!(file_name("dc1/web1"), "dc1%2Fweb1");
/// ```
pub fn file_name(name: &str) -> String {
    let mut safe = String::new();
    for (at, c) in name.char_indices() {
        let next_two = name.as_bytes().get(at + 1..at + 3);
        let needs_escape = match c {
            '.' | '-' => at == 0,
            // Any other `%`, as in `fe80::1%eth0`, can't be mistaken for an escape.
            '%' => next_two.is_some_and(|bytes| bytes.iter().all(u8::is_ascii_hexdigit)),
            _ => c == '/' || c.is_control(),
        };
        if needs_escape {
            safe.extend(c.to_string().bytes().map(|byte| format!("%{byte:02X}")));
        } else {
            safe.push(c);
        }
    }
    if safe.len() > MAX_BYTES {
        // The result is still longer than `MAX_BYTES`, so it equals no name that was left whole.
        safe.truncate(safe.floor_char_boundary(MAX_BYTES - 20));
        safe.push('~');
        let hash = hmac_sha256::Hash::hash(name.as_bytes());
        safe.extend(hash[..12].iter().map(|byte| format!("{byte:02x}")));
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_inside_its_folder_and_apart_from_others() {
        for (name, file) in [
            ("Web server", "Web server"),
            ("fe80::1%eth0", "fe80::1%eth0"),
            ("a/b", "a%2Fb"),
            ("a%2Fb", "a%252Fb"),
            ("..", "%2E."),
            ("/etc/passwd", "%2Fetc%2Fpasswd"),
            ("-rf", "%2Drf"),
            ("a\nb", "a%0Ab"),
        ] {
            assert_eq!(file_name(name), file);
        }
    }

    #[test]
    fn long_names_that_differ_at_the_end_stay_apart() {
        let [one, two] = [1, 2].map(|end| file_name(&format!("{}{end}", "é/".repeat(80))));
        assert_ne!(one, two);
        assert!((MAX_BYTES + 1..240).contains(&one.len()), "{one}");
    }
}
