//! Turning a stream that arrives in pieces into whole, labelled lines.

use crate::console::escape;

/// A longer line is broken, so that memory stays bounded.
const MAX_LINE_BYTES: usize = 1 << 20;

/// The unfinished last line of one stream.
#[derive(Default)]
pub struct Lines {
    partial: Vec<u8>,
}

impl Lines {
    /// Appends to `out` each line that `bytes` completes.
    pub fn feed(&mut self, label: &str, bytes: &[u8], out: &mut Vec<u8>) {
        for mut piece in bytes.chunks(MAX_LINE_BYTES) {
            if !self.partial.is_empty() {
                let end = memchr::memchr(b'\n', piece);
                self.hold(label, &piece[..end.unwrap_or(piece.len())], out);
                let Some(end) = end else { continue };
                self.finish(label, out);
                piece = &piece[end + 1..];
            }
            let plain = escape::is_plain(piece);
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', piece) {
                write_line(label, &piece[start..end], plain, out);
                start = end + 1;
            }
            self.hold(label, &piece[start..], out);
        }
    }

    fn hold(&mut self, label: &str, bytes: &[u8], out: &mut Vec<u8>) {
        self.partial.extend_from_slice(bytes);
        while self.partial.len() > MAX_LINE_BYTES {
            let starts_a_character = |at: &usize| self.partial[*at] & 0xc0 != 0x80;
            let cut = (MAX_LINE_BYTES - 3..=MAX_LINE_BYTES).rfind(starts_a_character);
            let line = &self.partial[..cut.unwrap_or(MAX_LINE_BYTES)];
            write_line(label, line, escape::is_plain(line), out);
            self.partial.drain(..line.len());
        }
    }

    /// Appends the last line, if the stream ended without a newline.
    pub fn finish(&mut self, label: &str, out: &mut Vec<u8>) {
        if !self.partial.is_empty() {
            write_line(label, &self.partial, escape::is_plain(&self.partial), out);
            self.partial.clear();
        }
    }
}

fn write_line(label: &str, line: &[u8], plain: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(label.as_bytes());
    if plain {
        out.extend_from_slice(line);
    } else {
        escape::append(line.strip_suffix(b"\r").unwrap_or(line), out);
    }
    out.push(b'\n');
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labelled(text: &str, piece_size: usize) -> String {
        let (mut lines, mut out) = (Lines::default(), Vec::new());
        for piece in text.as_bytes().chunks(piece_size) {
            lines.feed("h: ", piece, &mut out);
            assert!(lines.partial.len() <= MAX_LINE_BYTES);
        }
        lines.finish("h: ", &mut out);
        String::from_utf8(out).unwrap()
    }

    #[test]
    fn lines_are_the_same_however_the_stream_is_cut() {
        for piece_size in 1..20 {
            let out = labelled("é\r\n\nx\rother: y\nend", piece_size);
            assert_eq!(out, "h: é\nh: \nh: x\\rother: y\nh: end\n");
        }
    }

    #[test]
    fn a_line_past_the_limit_is_broken_between_characters() {
        let line = "€".repeat(MAX_LINE_BYTES);
        for piece_size in [65_536, usize::MAX] {
            let out = labelled(&line, piece_size);
            let pieces: Vec<_> = out
                .lines()
                .map(|it| it.strip_prefix("h: ").unwrap())
                .collect();
            assert_eq!(pieces.len(), 4);
            assert_eq!(pieces.concat(), line);
        }
    }
}
