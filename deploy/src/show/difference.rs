//! `--diff`: one output as its differences from another.

use std::io::{self, Write};
use std::time::Duration;

use similar::TextDiff;

use super::lines::Lines;
use crate::spool::Spool;

/// A comparison takes several times this much memory, so a longer output is shown whole.
const MAX_BYTES: u64 = 4 << 20;

/// The time allowed for a comparison. Past it the differences are still right, but may not be the
/// fewest.
const PATIENCE: Duration = Duration::from_secs(1);

/// The hunks that turn `usual` into `other`, each line behind `margin`. `None` if either is too long.
pub fn hunks(usual: &Spool, other: &Spool, margin: &str) -> io::Result<Option<Vec<u8>>> {
    if usual.len().max(other.len()) > MAX_BYTES {
        return Ok(None);
    }
    let (usual, other) = (usual.to_vec(0..usual.len())?, other.to_vec(0..other.len())?);
    let diff = TextDiff::configure()
        .timeout(PATIENCE)
        .diff_lines(&usual[..], &other[..]);
    let mut text = Vec::new();
    // similar's own writer puts no line feed after a bare CR, so a change would hide in the line before.
    for hunk in diff.unified_diff().context_radius(2).iter_hunks() {
        writeln!(text, "{}", hunk.header())?;
        for change in hunk.iter_changes() {
            write!(text, "{}", change.tag())?;
            text.extend_from_slice(change.value());
            if !change.value().ends_with(b"\n") {
                text.extend_from_slice(b"\n\\ no newline at the end\n");
            }
        }
    }
    let (mut lines, mut shown) = (Lines::default(), Vec::new());
    lines.feed(margin, &text, &mut shown);
    lines.finish(margin, &mut shown);
    Ok(Some(shown))
}
