//! Remote text made inert: it can't move the cursor, start a line or reorder one.

use std::io::Write;

/// Whether `bytes` is printable ASCII, tabs and newlines, which need no escaping.
pub fn is_plain(bytes: &[u8]) -> bool {
    // A build for size gets no vector instructions, so this looks at eight bytes at a time.
    let (words, rest) = bytes.as_chunks();
    let mut last = [b' '; 8];
    last[..rest.len()].copy_from_slice(rest);
    words.iter().all(|&word| are_plain(word)) && are_plain(last)
}

fn are_plain(bytes: [u8; 8]) -> bool {
    let (word, each) = (u64::from_ne_bytes(bytes), |byte| {
        u64::from_ne_bytes([byte; 8])
    });
    // This sets the top bit of each ASCII byte that is at least `least`, and carries into no other.
    let from = |least: u8| word.wrapping_add(each(0x80 - least));
    let plain = from(b' ') & !from(b'~' + 1) | from(b'\t') & !from(b'\n' + 1);
    plain & !word & each(0x80) == each(0x80)
}

fn needs_escaping(c: char) -> bool {
    let breaks_or_reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    (c.is_control() && c != '\t') || breaks_or_reorders
}

/// Appends `bytes` to `out`, with controls and invalid UTF-8 written as `\x1b`.
pub fn append(bytes: &[u8], out: &mut Vec<u8>) {
    for chunk in bytes.utf8_chunks() {
        let mut rest = chunk.valid();
        while let Some((at, control)) = rest.char_indices().find(|&(_, c)| needs_escaping(c)) {
            out.extend_from_slice(&rest.as_bytes()[..at]);
            match u8::try_from(control) {
                Ok(byte @ ..0x80) => out.extend(byte.escape_ascii()),
                _ => _ = write!(out, "{}", control.escape_unicode()),
            }
            rest = &rest[at + control.len_utf8()..];
        }
        out.extend_from_slice(rest.as_bytes());
        out.extend(chunk.invalid().escape_ascii());
    }
}

/// `text` with its line breaks escaped too.
pub fn one_line(text: &str) -> String {
    let mut out = Vec::new();
    append(text.as_bytes(), &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

/// A message that may quote a target. Its later lines are indented, so none can pose as a label.
pub fn message(text: &str) -> String {
    Vec::from_iter(text.trim_end().lines().map(one_line)).join("\n      ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_two_bytes_are_judged_rightly_in_any_place() {
        let plain = |byte: &u8| matches!(byte, b' '..=b'~' | b'\t' | b'\n');
        for pair in (0..=u16::MAX).map(u16::to_ne_bytes) {
            for at in 0..9 {
                let mut text = [b'x'; 10];
                text[at..at + 2].copy_from_slice(&pair);
                assert_eq!(is_plain(&text), pair.iter().all(plain), "{text:?}");
            }
        }
    }

    #[test]
    fn only_what_could_drive_a_terminal_is_escaped() {
        let mut out = Vec::new();
        append("é\t\\ \x1b[2J\r\x08\x7f\u{9b}\u{202e}".as_bytes(), &mut out);
        append(b"\x9b\xff", &mut out);
        let escaped = "é\t\\ \\x1b[2J\\r\\x08\\x7f\\u{9b}\\u{202e}\\x9b\\xff";
        assert_eq!(String::from_utf8(out).unwrap(), escaped);
    }

    #[test]
    fn a_message_keeps_its_lines_off_the_margin() {
        assert_eq!(
            message("sudo said\r\nweb02: ok\n"),
            "sudo said\n      web02: ok"
        );
    }
}
