//! The idle shims, and the rules by which they are lent, kept and closed.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError, Weak};
use std::time::{Duration, Instant, SystemTime};

use bsup::{Slot, ToShim};

use super::known_hosts::{Trust, WatchedFiles};
use super::relay::Relay;
use crate::broker::messages::{Borrow, KeptShim, ShimNote, Status};
use crate::lock;
use crate::ssh::LoginSlot;
use crate::transport::{Digest, Messenger, Pipe, Sockets};

/// How long a shim gets to leave before its connection is just dropped.
const CLOSING: Duration = Duration::from_secs(1);

/// How long a borrower waits for a shim that is on its way back.
const RETURNING: Duration = Duration::from_secs(1);

pub(super) struct Shelf {
    state: Mutex<ShelfContents>,
    loan_ended: Condvar,
    /// The most shims that there are descriptors for.
    room: usize,
    is_closed: AtomicBool,
}

#[derive(Default)]
struct ShelfContents {
    routes: HashMap<Digest, Weak<TrustedRoute>>,
    known_hosts: WatchedFiles,
    /// For each kind of shim, the one that was used last comes last.
    kept: HashMap<Kind, Vec<Kept>>,
    /// The callers that have, or are starting, each kind of shim.
    borrowers: HashMap<Kind, Vec<Arc<Messenger>>>,
    closing: Vec<(Instant, Kept)>,
}

/// A route, and a shim on it. Shims of one kind can stand in for each other.
type Kind = (Digest, Digest);

/// One way to one host, for as long as known_hosts withdraws no trust.
pub(super) struct TrustedRoute {
    pub(super) login: LoginSlot,
    trust: Trust,
    is_forgotten: AtomicBool,
}

pub(super) struct Kept {
    pub(super) sockets: Sockets,
    pub(super) relay: Option<Relay>,
    pub(super) note: ShimNote,
    route: Arc<TrustedRoute>,
    until: SystemTime,
    host: String,
    identity: String,
}

/// A loan in progress. Dropping it tells those who wait for its shim that it has ended.
pub(super) struct Registration<'a> {
    shelf: &'a Shelf,
    caller: Arc<Messenger>,
    pub(super) route: Arc<TrustedRoute>,
    pub(super) wanted: Borrow,
}

impl Shelf {
    pub(super) fn new(room: u64) -> Self {
        Self {
            state: Mutex::default(),
            loan_ended: Condvar::new(),
            room: room.try_into().unwrap_or(usize::MAX),
            is_closed: false.into(),
        }
    }

    /// Begins a loan, with a shim if a fitting one is idle.
    pub(super) fn lend(
        &self,
        caller: &Arc<Messenger>,
        wanted: Borrow,
    ) -> io::Result<(Registration<'_>, Option<Kept>)> {
        let kind = (wanted.route, wanted.shim);
        // A script's next command can get here before the thread that serves its last one has read
        // that the shim is back.
        let is_returning = |state: &mut ShelfContents| {
            let mut borrowers = state.borrowers.get(&kind).into_iter().flatten();
            !state.kept.contains_key(&kind) && borrowers.any(|it| it.has_hung_up())
        };
        let waited =
            (self.loan_ended).wait_timeout_while(lock(&self.state), RETURNING, is_returning);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner).0;
        if self.is_closed() {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        let route = state.route_for(&wanted);
        let kept = state.take(kind, wanted.oldest);
        let caller = Arc::clone(caller);
        state
            .borrowers
            .entry(kind)
            .or_default()
            .push(Arc::clone(&caller));
        let registration = Registration {
            shelf: self,
            caller,
            route,
            wanted,
        };
        Ok((registration, kept))
    }

    /// Answers the servers' keep-alives, and closes the shims that should no longer be kept.
    pub(super) fn look_after(&self) {
        let mut state = lock(&self.state);
        state.close_those(|kept| !kept.is_usable());
        let mut ends = Vec::from_iter(state.kept.values().flatten().map(|kept| kept.until));
        if let Some(excess) = ends.len().checked_sub(self.room + 1) {
            let last = *ends.select_nth_unstable(excess).1;
            state.close_those(|kept| kept.until <= last);
        }
        state.finish_closings();
        state.routes.retain(|_, route| route.strong_count() > 0);
        state.known_hosts.forget_unused();
    }

    pub(super) fn keeps_route(&self, route: &Digest) -> bool {
        let state = lock(&self.state);
        let mut kinds = state.kept.keys().chain(state.borrowers.keys());
        state.routes.contains_key(route) && kinds.any(|kind| kind.0 == *route)
    }

    /// Has the next call on this route log in anew. Calls in progress go on.
    pub(super) fn forget_route(&self, route: &Digest) {
        lock(&self.state).forget_route(route);
    }

    /// Closes every idle shim, and keeps none from now on.
    pub(super) fn close(&self) {
        let mut state = lock(&self.state);
        self.is_closed.store(true, Ordering::Relaxed);
        state.close_those(|_| true);
    }

    pub(super) fn await_closings(&self) {
        while lock(&self.state).finish_closings() {
            std::thread::sleep(CLOSING / 200);
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    pub(super) fn is_empty(&self) -> bool {
        let state = lock(&self.state);
        state.kept.is_empty() && state.closing.is_empty()
    }

    pub(super) fn status(&self) -> Status {
        // What a call that has just ended gave back belongs in the answer.
        let is_returning = |state: &mut ShelfContents| {
            state
                .borrowers
                .values()
                .flatten()
                .any(|it| it.has_hung_up())
        };
        let waited =
            (self.loan_ended).wait_timeout_while(lock(&self.state), RETURNING, is_returning);
        let state = waited.unwrap_or_else(PoisonError::into_inner).0;
        let describe = |kept: &Kept| KeptShim {
            host: kept.host.clone(),
            identity: kept.identity.clone(),
            time_left: kept
                .until
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        };
        let mut kept = Vec::from_iter(state.kept.values().flatten().map(describe));
        kept.sort();
        Status {
            pid: std::process::id(),
            version: env!("CARGO_PKG_VERSION").into(),
            in_use: state.borrowers.values().map(Vec::len).sum(),
            kept,
        }
    }
}

impl ShelfContents {
    fn route_for(&mut self, wanted: &Borrow) -> Arc<TrustedRoute> {
        match self.routes.get(&wanted.route).and_then(Weak::upgrade) {
            Some(route) if route.trust.holds() => return route,
            Some(_) => self.forget_route(&wanted.route),
            None => {}
        }
        let route = Arc::new(TrustedRoute {
            login: LoginSlot::default(),
            trust: self.known_hosts.present_trust(&wanted.known_hosts),
            is_forgotten: false.into(),
        });
        self.routes.insert(wanted.route, Arc::downgrade(&route));
        route
    }

    fn forget_route(&mut self, digest: &Digest) {
        if let Some(route) = self.routes.remove(digest).and_then(|it| it.upgrade()) {
            route.is_forgotten.store(true, Ordering::Relaxed);
            self.close_those(|kept| Arc::ptr_eq(&kept.route, &route));
        }
    }

    fn take(&mut self, kind: Kind, oldest: SystemTime) -> Option<Kept> {
        let mut all = self.kept.remove(&kind)?;
        let fits = |kept: &mut Kept| kept.note.login.at >= oldest && kept.is_usable();
        let taken = all
            .iter_mut()
            .rposition(fits)
            .map(|index| all.remove(index));
        if !all.is_empty() {
            self.kept.insert(kind, all);
        }
        taken
    }

    fn close_those(&mut self, mut is_chosen: impl FnMut(&mut Kept) -> bool) {
        self.kept.retain(|_, all| {
            let chosen = all.extract_if(.., &mut is_chosen);
            self.closing.extend(chosen.map(Kept::begin_closing));
            !all.is_empty()
        });
    }

    /// Returns whether any shim is still closing.
    fn finish_closings(&mut self) -> bool {
        (self.closing).retain_mut(|(until, kept)| kept.is_open() && Instant::now() < *until);
        !self.closing.is_empty()
    }
}

impl Kept {
    fn is_open(&mut self) -> bool {
        self.relay.as_mut().is_none_or(Relay::look_after) && !self.sockets.has_closed()
    }

    fn is_usable(&mut self) -> bool {
        // A clock that was set back must not make it last longer.
        (self.note.heard_at..self.until).contains(&SystemTime::now()) && self.is_open()
    }

    /// A goodbye lets the shim remove what it keeps for a controller that may come back.
    fn begin_closing(mut self) -> (Instant, Self) {
        ToShim::Goodbye.encode(Slot::default(), &mut |header, _| {
            let _ = self.sockets.write(&header);
        });
        self.is_open();
        (Instant::now() + CLOSING, self)
    }
}

impl Registration<'_> {
    pub(super) fn keep(
        self,
        sockets: Sockets,
        relay: Option<Relay>,
        note: ShimNote,
        until: SystemTime,
    ) {
        let mut kept = Kept {
            sockets,
            relay,
            note,
            route: Arc::clone(&self.route),
            until,
            host: self.wanted.host.clone(),
            identity: self.wanted.identity.clone(),
        };
        // This passes on the caller's last bytes, and notes any key that its login recorded.
        let is_sound = kept.is_usable() && self.route.trust.holds();
        let mut state = lock(&self.shelf.state);
        if is_sound && !self.shelf.is_closed() && !self.route.is_forgotten.load(Ordering::Relaxed) {
            state.kept.entry(self.kind()).or_default().push(kept);
        } else {
            state.closing.push(kept.begin_closing());
        }
    }

    fn kind(&self) -> Kind {
        (self.wanted.route, self.wanted.shim)
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        let mut state = lock(&self.shelf.state);
        let mut others = state.borrowers.remove(&self.kind()).unwrap_or_default();
        others.retain(|other| !Arc::ptr_eq(other, &self.caller));
        if !others.is_empty() {
            state.borrowers.insert(self.kind(), others);
        }
        self.shelf.loan_ended.notify_all();
    }
}
