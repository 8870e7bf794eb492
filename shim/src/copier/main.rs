//! The copier: the target's end of a copy of a tree. The supervisor runs it as it does any command.
//!
//! It starts in the cache of shims, and speaks [`bsup::tree`]'s protocol on stdin and stdout.
#![no_std]
#![no_main]

extern crate alloc;

mod allocator;
mod paths;
mod turn;

// The supervisor's start-up and its rule for `~/` serve here too.
#[allow(dead_code, unused_imports)]
#[path = "../supervisor"]
mod supervisor {
    pub mod cache;
    pub mod failure;
    pub mod files;
    pub mod home;
    pub mod sys;
    pub mod text;
}

use alloc::vec::Vec;
use core::cell::OnceCell;

use bsup::Request;
use bsup::replace::{Failure, open, regular};
use bsup::tree::{
    self, Broken, Description, Destination, Hashes, Link, Manifest, Order, Reply, Rules, Summary,
    Wire,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::{AsFd, BorrowedFd};
use rustix::fs::{CWD, OFlags};
use rustix::io::Errno;
use rustix::process::geteuid;

use home::Home;
use supervisor::{cache, failure, files, home, sys, text};
use turn::Turn;

/// How long a sync must have heard nothing before it gives way to another.
const SILENCE: Timespec = milliseconds(2000);

/// The draft of a new folder is kept this many seconds for its sync to be run again.
const DRAFT_LIFE: i64 = 7 * 24 * 60 * 60;

const fn milliseconds(count: i64) -> Timespec {
    Timespec {
        tv_sec: count / 1000,
        tv_nsec: (count % 1000 * 1_000_000) as _,
    }
}

/// The standard streams.
struct Controller<'a>(&'a OnceCell<Turn>);

impl Link for Controller<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize, Broken> {
        let input = || [PollFd::from_borrowed_fd(sys::stdin(), PollFlags::IN)];
        while let Some(turn) = self.0.get()
            && poll(&mut input(), Some(&SILENCE)) == Ok(0)
        {
            if turn.is_wanted() {
                sys::exit(tree::GAVE_WAY);
            }
        }
        let count = rustix::io::read(sys::stdin(), buffer).ok();
        count.filter(|&count| count > 0).ok_or(Broken::Closed)
    }

    fn write(&mut self, bytes: &[u8]) -> Result<(), Broken> {
        files::write_all(sys::stdout(), bytes).or(Err(Broken::Closed))
    }
}

struct Copier<'a> {
    cache: BorrowedFd<'a>,
    home: Home,
    turn: &'a OnceCell<Turn>,
    wire: Wire<'a>,
}

/// The arguments are those that place a shim: `--cached`, and the folder to move to.
fn main(mut arguments: sys::Strings, environment: sys::Strings, _: rustix::io::Result<()>) -> ! {
    let cache = open(CWD, c".", OFlags::DIRECTORY);
    let (Ok(cache), Some(own_path), Some(folder)) = (cache, arguments.next(), arguments.nth(1))
    else {
        sys::exit(2)
    };
    cache::tidy_and_leave(own_path, folder);
    let turn = OnceCell::new();
    let mut controller = Controller(&turn);
    // The first line is for the script that started us, in case it had to place us first.
    let mut byte = [0];
    while controller.read(&mut byte).is_ok() && byte != *b"\n" {}
    let mut copier = Copier {
        cache: cache.as_fd(),
        home: Home::of(environment),
        turn: &turn,
        wire: Wire::new(&mut controller),
    };
    // The exit code is what a receipt keeps, so it is 0 only if all was copied.
    sys::exit(copier.serve().map_or(2, |is_whole| (!is_whole).into()))
}

impl Copier<'_> {
    fn serve(&mut self) -> Result<bool, Broken> {
        let is_whole = match Order::read(&mut self.wire)? {
            Order::Send {
                patterns,
                recursive,
            } => self.send(&patterns, recursive)?,
            Order::Describe { path, len } => {
                let description = self.describe(&path, len);
                description.inspect(|it| it.write(&mut self.wire)).is_some()
            }
            Order::Receive { path, base, rules } => {
                let manifest = Manifest::read(&mut self.wire)?;
                let summary = self
                    .receive(&manifest, &path, &base, &rules)
                    .unwrap_or_else(|failure| {
                        let mut summary = Summary::default();
                        summary.problems.add(b"", false, failure);
                        Ok(summary)
                    })?;
                let is_whole = summary.problems.count == 0;
                Reply::Done(summary).write(&mut self.wire);
                is_whole
            }
        };
        self.wire.flush().map(|()| is_whole)
    }

    fn describe(&self, path: &[u8], len: u64) -> Option<Description> {
        let file = paths::open_file(&paths::absolute(path, self.home).ok()?).ok()?;
        let status = regular(file.as_fd()).ok().filter(|it| it.stx_size == len)?;
        let index = tree::file_name_for("hashes", &tree::real_path(file.as_fd()).ok()?);
        let mut hashes = Hashes::new(sys::wall_clock_ms);
        hashes.load(self.cache, &index);
        // Otherwise the file could be written again and keep its version.
        let _ = poll(&mut [], Some(&milliseconds(hashes.time_to_settle(&status))));
        let hash = hashes.of_file(file.as_fd(), &status).ok()?;
        hashes.save(self.cache, &index);
        let version = Request::version_of(status.stx_ctime.tv_sec, status.stx_ctime.tv_nsec);
        Some(Description { hash, version })
    }

    fn send(&mut self, patterns: &[Vec<u8>], recursive: bool) -> Result<bool, Broken> {
        let index = tree::file_name_for("hashes", &patterns.join(&0));
        let mut hashes = Hashes::new(sys::wall_clock_ms);
        hashes.load(self.cache, &index);
        let patterns: Result<Vec<_>, _> = patterns
            .iter()
            .map(|it| paths::absolute(it, self.home))
            .collect();
        let (top, manifest) =
            match patterns.and_then(|it| tree::select(&it, recursive, &mut hashes)) {
                Ok(selected) => selected,
                Err(failure) => {
                    Manifest::of_failure(failure).write(&mut self.wire);
                    return Ok(false);
                }
            };
        hashes.save(self.cache, &index);
        manifest.write(&mut self.wire);
        if manifest.is_only_problems() {
            return Ok(false);
        }
        let Reply::Wants(wanted) = Reply::read(&mut self.wire, manifest.count())? else {
            return Err(Broken::Malformed);
        };
        tree::send(
            (top.as_fd(), &manifest),
            &wanted,
            true,
            &mut self.wire,
            &mut (),
        )?;
        Ok(manifest.problems.count == 0)
    }

    fn receive(
        &mut self,
        manifest: &Manifest,
        path: &[u8],
        base: &[u8],
        rules: &Rules,
    ) -> Result<Result<Summary, Broken>, Failure> {
        let resolve = |path| paths::resolve(&paths::absolute(path, self.home)?);
        let path = resolve(path)?;
        let base_path = (!base.is_empty()).then(|| resolve(base));
        let base_folder = match base_path.clone().map(|it| paths::open_folder(&it?)) {
            None | Some(Err((_, Errno::NOENT))) => None,
            Some(opened) => Some(opened.map_err(|(_, errno)| (bsup::Step::Directory, errno))?),
        };
        let base_path = base_path
            .and_then(Result::ok)
            .filter(|_| base_folder.is_some());
        let is_frozen = base_path
            .as_ref()
            .is_some_and(|base| paths::overlap(base, &path));
        let may_write = !rules.compare && !is_frozen;
        if may_write {
            let _ = self.turn.set(Turn::take(self.cache, &path)?);
        }
        let (parent, name) = paths::parent_of(&path, may_write)?;
        let destination = Destination {
            parent: parent.as_ref().map(AsFd::as_fd),
            name: &name,
            base: base_folder.as_ref().map(AsFd::as_fd),
            is_frozen,
            was_interrupted: self.turn.get().is_some_and(Turn::begin),
            uid: geteuid().as_raw(),
            is_download: false,
        };
        let mut hashes = Hashes::new(sys::wall_clock_ms);
        for path in base_path.iter().chain([&path]) {
            hashes.load(self.cache, &tree::file_name_for("hashes", path));
        }
        let received = tree::receive(
            manifest,
            &destination,
            rules,
            &mut hashes,
            &mut self.wire,
            &mut (),
        );
        if let Some(parent) = destination.parent.filter(|_| may_write && received.is_ok()) {
            hashes.save(self.cache, &tree::file_name_for("hashes", &path));
            let long_ago = (sys::wall_clock_ms() / 1000) as i64 - DRAFT_LIFE;
            tree::remove_abandoned_drafts(parent, destination.uid, long_ago);
        }
        if received.as_ref().is_ok_and(|it| it.problems.count == 0) {
            self.turn.get().inspect(|turn| turn.finish());
        }
        let lacks_base = !base.is_empty() && base_folder.is_none();
        Ok(received.map(|summary| Summary {
            lacks_base,
            ..summary
        }))
    }
}
