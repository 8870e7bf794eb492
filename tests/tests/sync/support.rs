//! Making trees, and describing them with none of bsup's code.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bsup_host::{Changes, Command, ErrorKind, Outcome, Timeout};
use bsup_tests::Target;

pub const SOURCE: &str = "/tmp/source";
pub const COPY: &str = "/opt/shared/copy";
pub const MIB: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    Folder,
    File(Vec<u8>),
    Link(PathBuf),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub content: Content,
    pub mode: u32,
    pub modified: (i64, i64),
}

pub type Tree = BTreeMap<PathBuf, Node>;

/// All that is at or below `top`, whoever owns it.
pub fn tree(target: &Target, top: &str) -> Tree {
    fn add(tree: &mut Tree, top: &Path, path: &Path) {
        let status = path.symlink_metadata().unwrap();
        let content = if status.is_dir() {
            path.read_dir()
                .unwrap()
                .for_each(|it| add(tree, top, &it.unwrap().path()));
            Content::Folder
        } else if status.is_symlink() {
            Content::Link(path.read_link().unwrap())
        } else {
            Content::File(fs::read(path).unwrap())
        };
        let (mode, modified) = (status.mode(), (status.mtime(), status.mtime_nsec()));
        tree.insert(
            path.strip_prefix(top).unwrap().into(),
            Node {
                content,
                mode,
                modified,
            },
        );
    }
    let mut tree = Tree::new();
    if fs::exists(top).unwrap() {
        target
            .world
            .as_root(|| add(&mut tree, top.as_ref(), top.as_ref()));
    }
    tree
}

#[track_caller]
pub fn assert_same_trees(actual: &Tree, expected: &Tree) {
    for path in actual.keys().chain(expected.keys()) {
        let (actual, expected) = (actual.get(path), expected.get(path));
        assert!(
            actual == expected,
            "{path:?}: {:.300} for {:.300}",
            format!("{actual:?}"),
            format!("{expected:?}")
        );
    }
}

#[track_caller]
pub fn assert_synced(target: &Target) {
    assert_same_trees(&tree(target, COPY), &tree(target, SOURCE));
}

/// Runs shell text as the test's own account, in the source folder.
#[track_caller]
pub fn in_source(text: &str) {
    crate::shell::sh(&format!("set -e; mkdir -p {SOURCE}; cd {SOURCE}; {text}")).exits(0);
}

/// Runs shell text as the target's identity, in the shared folder, and gives its stdout.
#[track_caller]
pub fn on_target(target: &Target, text: &str) -> String {
    target.sh(&format!("set -e; {text}")).read().unwrap()
}

pub fn sync_to(target: &Target, remote: &str) -> Command {
    target.as_identity(target.host.sync(SOURCE, remote, Timeout::NONE))
}

pub fn sync(target: &Target) -> Command {
    sync_to(target, COPY)
}

/// What a copy that must be `ok` changed.
#[track_caller]
pub fn changes(command: &Command) -> Changes {
    let report = command.run().unwrap();
    assert!(report.ok(), "{report:?}");
    let changes = report.changes.unwrap();
    assert_eq!(report.changed, Some(changes != Changes::default()));
    changes
}

/// The cause of a failure, and whether anything changed.
pub type Ending = (Option<ErrorKind>, Option<bool>);

/// Runs a copy that must end with `outcome`, and say `words`.
#[track_caller]
pub fn ends(command: &Command, outcome: Outcome, words: &str) -> Ending {
    let report = command.run().unwrap_err().into_report();
    let message = &report.error.as_ref().unwrap().message;
    assert!(
        report.outcome == outcome && message.contains(words),
        "{report:?}"
    );
    (report.error_kind(), report.changed)
}

#[track_caller]
pub fn fails(command: &Command, words: &str) -> Ending {
    ends(command, Outcome::Failed, words)
}
