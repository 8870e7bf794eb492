//! What copies have changed, in a few words.

use std::array;

use bsup_host::Changes;
use indicatif::HumanBytes;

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
