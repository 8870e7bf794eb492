//! What a sync or a fetch has changed, and how far copies have come, in a few words.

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

pub fn describe(changes: &Changes) -> String {
    let Changes {
        created,
        updated,
        deleted,
        files,
        bytes,
        ..
    } = *changes;
    if [created, updated, deleted] == [0; 3] {
        return "no change".into();
    }
    let (plural, size) = (if files == 1 { "" } else { "s" }, HumanBytes(bytes));
    format!(
        "{created} new, {updated} changed, {deleted} deleted; content of {files} file{plural}, {size}"
    )
}
