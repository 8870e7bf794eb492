//! Sending a folder.

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bsup::tree::{self, Broken, Change, Order, Reply, Rules, Wire};

use super::conversation::{Finding, Stopped, Talk, TalkContext};
use super::greeting::Greeting;
use super::{local, wording};
use crate::report::Failure;
use crate::request::{Capture, SyncFolder, Word, invalid};

/// A manifest of more entries waits for the copier, since one that goes ahead is held in memory for
/// each host, and may have to be sent twice.
const MAX_SENT_AHEAD: usize = 30_000;

/// Opens the local folder. `remote_start` is where a relative remote path starts, if the target is
/// this machine.
pub(super) fn prepare(
    sync: &SyncFolder,
    here: &Path,
    remote_start: Option<&Path>,
) -> Result<Talk, Failure> {
    let mut sync = sync.clone();
    let from = here.join(&*sync.from);
    let real = |path: &Path| path.canonicalize().ok();
    if let Some((from, to)) = real(&from).zip(remote_start.and_then(|it| real(&it.join(&*sync.to))))
        && sync.delete
        && from != to
        && from.starts_with(&to)
    {
        return Err(invalid(format!(
            "{from:?} is inside {to:?}, so it would be deleted; move it out"
        )));
    }
    sync.from = Word::new(from);
    let folder = local::open_source(&sync)?;
    Ok(Box::new(move |context| converse(&sync, &folder, context)))
}

fn converse(
    sync: &SyncFolder,
    folder: &std::fs::File,
    context: &mut TalkContext,
) -> Result<Finding, Stopped> {
    let TalkContext {
        copier,
        shims,
        counter,
    } = context;
    let listing = copier.while_listing(|| local::list(sync, folder))?;
    let mut greeting = Greeting::new(copier);
    let (uid, gid) = match sync.owner {
        Some(_) => (greeting.id()?, greeting.id()?),
        None => (None, None),
    };
    let order = Order::Receive {
        path: sync.to.as_bytes().into(),
        base: sync.base.as_deref().unwrap_or_default().as_bytes().into(),
        rules: Rules {
            delete: sync.delete,
            compare: sync.compare,
            excludes: local::excludes(sync),
            uid,
            gid,
        },
    };
    let manifest = &listing.manifest;
    let goes_ahead = manifest.count() <= MAX_SENT_AHEAD;
    greeting.await_copier(shims, |wire| {
        order.write(wire);
        if goes_ahead {
            manifest.write(wire);
        }
    })?;
    let mut wire = Wire::new(copier);
    if !goes_ahead {
        manifest.write(&mut wire);
    }
    let (mut finding, mut may_want) = (Finding::default(), !sync.compare);
    let mut summary = loop {
        match Reply::read(&mut wire, manifest.count())? {
            Reply::WouldChange(change, path) if sync.compare => finding.list(change, &path),
            Reply::Wants(wanted) if std::mem::take(&mut may_want) => {
                tree::send(
                    (listing.folder.as_fd(), manifest),
                    &wanted,
                    false,
                    &mut wire,
                    counter,
                )?;
            }
            Reply::Done(summary) => break summary,
            _ => return Err(Broken::Malformed.into()),
        }
    };
    // The target repeats our own problems, and can't be allowed to hide them.
    if summary.problems.count == 0 {
        summary.problems = manifest.problems.clone();
    }
    finding.failure = wording::problems(&summary.problems, |problem| match problem.at_sender {
        true => (Path::new(&*sync.from), true),
        false => (Path::new(&*sync.to), false),
    });
    finding.warning = sync
        .base
        .as_deref()
        .filter(|_| summary.lacks_base)
        .map(|base| format!("the base {base:?} does not exist, so nothing was taken from it"));
    Ok(Finding { summary, ..finding })
}

impl Finding {
    fn list(&mut self, change: Change, path: &[u8]) {
        let verb = match change {
            Change::Create => "create",
            Change::Update => "update",
            Change::Delete => "delete",
        };
        let start = self.lines.len();
        let _ = writeln!(self.lines, "{verb} {}", wording::one_line(path));
        if self.dropped > 0 || self.lines.len() as u64 > Capture::DEFAULT_LIMIT {
            self.dropped += self.lines.drain(start..).len() as u64;
        }
    }
}
