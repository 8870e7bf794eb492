//! The folder for sockets that only this account may reach.

use std::collections::BTreeSet;
use std::fs::DirBuilder;
use std::io::ErrorKind::AlreadyExists;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use crate::{ErrorKind, Failure};

const NAME: &str = "bsup-sockets";

/// With a socket's name, this still fits in the 104 bytes that macOS allows.
const LONGEST_PATH: usize = 64;

/// Where the folder is, whether or not it exists.
fn path() -> PathBuf {
    let uid = rustix::process::geteuid().as_raw();
    // After `su`, the variable may still name the other account's folder.
    let is_ours = |folder: &PathBuf| {
        let is_private = |it: std::fs::Metadata| it.uid() == uid && it.mode() & 0o022 == 0;
        folder.is_absolute() && folder.metadata().is_ok_and(is_private)
    };
    let chosen = std::env::var_os("XDG_RUNTIME_DIR").map(PathBuf::from);
    let chosen = chosen.filter(is_ours).map(|folder| folder.join(NAME));
    let chosen = chosen.filter(|path| path.as_os_str().len() <= LONGEST_PATH);
    chosen.unwrap_or_else(|| in_tmp(uid))
}

fn in_tmp(uid: u32) -> PathBuf {
    format!("/tmp/{NAME}-{uid}").into()
}

/// The folders that exist and that this account's other programs may have chosen. A login has
/// `XDG_RUNTIME_DIR`, and cron or `su` may not.
pub(crate) fn all_in_use() -> Result<BTreeSet<PathBuf>, Failure> {
    let (own, uid) = (path(), rustix::process::geteuid().as_raw());
    if own.symlink_metadata().is_ok() {
        check(&own)?;
    }
    let candidates = [own, in_tmp(uid), format!("/run/user/{uid}/{NAME}").into()];
    Ok(candidates
        .into_iter()
        .filter(|it| check(it).is_ok())
        .collect())
}

/// Makes the folder if need be, and returns it if it is safe.
pub(crate) fn prepare() -> Result<PathBuf, Failure> {
    let path = path();
    match DirBuilder::new().mode(0o700).create(&path) {
        Err(error) if error.kind() != AlreadyExists => Err(unusable(&path, &error.to_string())),
        _ => check(&path).map(|()| path),
    }
}

fn check(path: &Path) -> Result<(), Failure> {
    let folder = (path.symlink_metadata()).map_err(|error| unusable(path, &error.to_string()))?;
    if !folder.is_dir() {
        Err(unusable(path, "it is a file or a link"))
    } else if folder.uid() != rustix::process::geteuid().as_raw() {
        Err(unusable(path, "it belongs to another account"))
    } else if folder.mode() & 0o077 != 0 {
        Err(unusable(path, "it is open to other accounts"))
    } else {
        Ok(())
    }
}

fn unusable(path: &Path, why: &str) -> Failure {
    let message = format!(
        "the folder {path:?} can't hold this account's sockets: {why}; remove it, or set \
         XDG_RUNTIME_DIR to a folder of your own"
    );
    Failure::new(ErrorKind::Config, message)
}
