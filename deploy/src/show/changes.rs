//! What copies have changed, and how far they have come, in a few words.

use std::array;
use std::sync::LazyLock;

use bsup_host::{Changes, Progress};
use indicatif::HumanBytes;

/// All of this invocation's copies add to it.
pub static COPIES: LazyLock<Progress> = LazyLock::new(Progress::default);

/// The bytes and files of the progress bar. It is empty until there is something to copy.
pub fn progress() -> String {
    let (done, all) = (COPIES.done(), COPIES.expected());
    if all.files == 0 {
        return String::new();
    }
    let (sent, size) = (HumanBytes(done.bytes), HumanBytes(all.bytes));
    format!("{}/{} files, {sent}/{size}; ", done.files, all.files)
}

/// One remark for all of a host's copies, if it had any.
pub fn describe(copies: impl Iterator<Item = Changes>) -> Option<String> {
    let counts = copies.map(|it| [it.created, it.updated, it.deleted, it.files, it.bytes]);
    let add = |sum: [u64; 5], more: [u64; 5]| array::from_fn(|at| sum[at].saturating_add(more[at]));
    let [created, updated, deleted, files, bytes] = counts.reduce(add)?;
    if [created, updated, deleted] == [0; 3] {
        return Some("no change".into());
    }
    let (plural, size) = (if files == 1 { "" } else { "s" }, HumanBytes(bytes));
    Some(format!(
        "{created} new, {updated} changed, {deleted} deleted; content of {files} file{plural}, {size}"
    ))
}
