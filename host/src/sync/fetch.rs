//! Receiving files and folders, from a target that is not trusted.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bsup::Step;
use bsup::tree::{self, Destination, Manifest, Order, Rules, Summary, Wire};
use rustix::io::Errno;

use super::conversation::{Finding, Stopped, Talk, TalkContext};
use super::greeting::Greeting;
use super::{local, wording};
use crate::report::{ErrorKind, Failure};
use crate::request::Fetch;

/// Makes the local folder, and keeps any other fetch out of it.
pub(super) fn prepare(fetch: &Fetch, here: &Path) -> Result<Talk, Failure> {
    let (fetch, path) = (fetch.clone(), here.join(&*fetch.to));
    let opened = std::fs::create_dir_all(&path).and_then(|()| local::open_folder(&path));
    let folder = opened.map_err(|error| {
        let errno = Errno::from_io_error(&error).unwrap_or(Errno::IO);
        wording::problem(&path, true, (Step::Create, errno))
    })?;
    if let Err(std::fs::TryLockError::WouldBlock) = folder.try_lock() {
        let reason =
            format!("another fetch is writing {path:?}; wait for it, or choose another folder");
        return Err(Failure::new(ErrorKind::File, reason));
    }
    Ok(Box::new(move |context| converse(&fetch, &folder, context)))
}

fn converse(fetch: &Fetch, folder: &File, context: &mut TalkContext) -> Result<Finding, Stopped> {
    let TalkContext {
        copier,
        shims,
        counter,
    } = context;
    let order = Order::Send {
        patterns: fetch
            .paths
            .iter()
            .map(|path| path.as_bytes().into())
            .collect(),
        recursive: fetch.recursive,
    };
    Greeting::new(copier).await_copier(shims, |wire| order.write(wire))?;
    let mut wire = Wire::new(copier);
    let manifest = Manifest::read(&mut wire)?;
    let destination = Destination {
        parent: Some(folder.as_fd()),
        name: c".",
        base: None,
        is_frozen: false,
        was_interrupted: false,
        uid: rustix::process::geteuid().as_raw(),
        is_download: true,
    };
    let summary = match manifest.is_only_problems() {
        true => Summary {
            problems: manifest.problems.clone(),
            ..Summary::default()
        },
        false => local::with_hashes(folder.as_fd(), |hashes| {
            tree::receive(
                &manifest,
                &destination,
                &Rules::default(),
                hashes,
                &mut wire,
                counter,
            )
        })?,
    };
    let failure = wording::problems(&summary.problems, |problem| match problem.at_sender {
        true if problem.path.is_empty() => (Path::new(&*fetch.paths[0]), false),
        true => (Path::new(""), false),
        false => (Path::new(&*fetch.to), true),
    });
    Ok(Finding {
        summary,
        failure,
        ..Finding::default()
    })
}
