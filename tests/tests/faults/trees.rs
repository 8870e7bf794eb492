//! The folders of a sync, and what became of them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{lchown, symlink};
use std::path::{Path, PathBuf};

use crate::trial::{Job, Task};

/// Each file's bytes, or each link's target, by its path. A folder holds nothing.
type Tree = BTreeMap<PathBuf, Vec<u8>>;

/// The controller's folders. They are not on the disk that fills.
pub const SOURCES: &str = "/tmp/trees";

/// How far a sync has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Untouched,
    Partial,
    Whole,
}

pub fn source(job: &Job) -> PathBuf {
    Path::new(SOURCES).join(&job.tag)
}

pub fn copy(job: &Job) -> PathBuf {
    job.path("tree")
}

fn tree_of<const N: usize>(entries: [(&str, &[u8]); N]) -> Tree {
    entries
        .map(|(path, bytes)| (path.into(), bytes.into()))
        .into()
}

fn new_tree(job: &Job) -> Tree {
    let content = job.content();
    let (first, second) = content.split_at(content.len() / 2);
    let mut tree = tree_of([
        ("first", first),
        ("folder", b""),
        ("folder/second", second),
        ("link", b"first"),
        ("same", b"same"),
    ]);
    tree.extend((0..20).map(|n| (format!("folder/small-{n}").into(), vec![n; 9])));
    tree
}

fn old_tree(job: &Job) -> Tree {
    match job.task {
        Task::Update => tree_of([
            ("first", b"old"),
            ("link", b"same"),
            ("same", b"same"),
            ("stale", b"stale"),
        ]),
        _ => Tree::new(),
    }
}

fn write(top: &Path, tree: &Tree, owner: Option<u32>) {
    fs::create_dir_all(top).unwrap();
    lchown(top, owner, owner).unwrap();
    for (name, bytes) in tree {
        let path = top.join(name);
        match name.to_str().unwrap() {
            "folder" => fs::create_dir(&path),
            "link" => symlink(str::from_utf8(bytes).unwrap(), &path),
            _ => fs::write(&path, bytes),
        }
        .unwrap();
        lchown(path, owner, owner).unwrap();
    }
}

/// Adds all that is below `top`, but for drafts. Returns how many of those there are.
fn read(top: &Path, folder: &Path, tree: &mut Tree) -> usize {
    let mut drafts = 0;
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, kind) = (entry.path(), entry.file_type().unwrap());
        let bytes = if entry
            .file_name()
            .to_string_lossy()
            .starts_with(".bsup-sync-")
        {
            drafts += 1;
            continue;
        } else if kind.is_dir() {
            drafts += read(top, &path, tree);
            Vec::new()
        } else if kind.is_symlink() {
            path.read_link()
                .unwrap()
                .into_os_string()
                .into_encoded_bytes()
        } else {
            fs::read(&path).unwrap()
        };
        tree.insert(path.strip_prefix(top).unwrap().into(), bytes);
    }
    drafts
}

pub fn lay_out(job: &Job, owner: u32) {
    write(&source(job), &new_tree(job), None);
    if job.task == Task::Update {
        write(&copy(job), &old_tree(job), Some(owner));
    }
}

/// How many drafts are left in the copy or beside it.
pub fn litter(job: &Job) -> usize {
    read(&job.path(""), &job.path(""), &mut Tree::new())
}

/// Checks that each entry is old or new, that a new folder is whole, and that deleting came last.
pub fn inspect(job: &Job) -> Result<Progress, String> {
    let (old, new, mut now) = (old_tree(job), new_tree(job), Tree::new());
    read(&copy(job), &copy(job), &mut now);
    if now == new {
        return Ok(Progress::Whole);
    } else if now == old && copy(job).exists() == (job.task == Task::Update) {
        return Ok(Progress::Untouched);
    }
    let is_torn = |path: &&PathBuf| {
        let is_in_new_folder = path.starts_with("folder") && now.contains_key(Path::new("folder"));
        let may_be_old = job.task == Task::Update && !is_in_new_folder;
        let is_new = new.contains_key(*path) && now.get(*path) == new.get(*path);
        let is_old = may_be_old && now.get(*path) == old.get(*path);
        !is_new && !is_old
    };
    match old.keys().chain(new.keys()).chain(now.keys()).find(is_torn) {
        Some(path) => Err(format!("its tree is torn at {path:?}")),
        None => Ok(Progress::Partial),
    }
}
