//! The broker's own process. It has a thread for each call in progress, and none for an idle host.

mod known_hosts;
mod relay;
mod shelf;

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::messages::{Borrow, DuringLoan, Lent, Request};
use crate::ssh::{Caches, Reuse, log_in_for};
use crate::transport::{Messenger, Sockets};
use crate::wait::{Bell, Readiness, blocking};
use crate::{lock, platform};
use relay::{Interruption, Relay};
use shelf::{Registration, Shelf};

/// How often idle shims are looked after. A server's keep-alive waits at most this long.
const ROUND: Duration = Duration::from_secs(1);

/// A relayed shim takes six descriptors, and each call in progress one more.
const DESCRIPTORS_FOR_EACH: u64 = 12;

struct Server {
    address: Address,
    shelf: Shelf,
    /// What the logins of each attending caller share. It goes when the caller does.
    callers: Mutex<HashMap<u64, Weak<Caches>>>,
    /// Each call in progress holds a clone.
    calls: Arc<()>,
    /// Has the main thread look at whether to exit.
    bell: Bell,
}

/// The socket's file, which a newer broker may have replaced.
struct Address {
    path: PathBuf,
    inode: Option<u64>,
}

/// Is the broker, until that has nothing left to keep. The process should then exit.
///
/// Only the command that is given to [`Broker::started_by`](super::Broker::started_by) calls this.
/// It takes its socket from stdin, and leaves the session and the working directory.
pub fn serve() -> io::Result<()> {
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    let address = listener.local_addr()?;
    let path = address.as_pathname().ok_or(io::ErrorKind::InvalidInput)?;
    listener.set_nonblocking(true)?;
    let _ = rustix::process::setsid();
    std::env::set_current_dir("/")?;
    let server = Arc::new(Server {
        address: Address::new(path),
        shelf: Shelf::new(raise_descriptor_limit() / DESCRIPTORS_FOR_EACH),
        callers: Mutex::default(),
        calls: Arc::default(),
        bell: Bell::new()?,
    });
    let watched = Arc::new(OwnedFd::from(listener.try_clone()?));
    let mut next_round = Instant::now() + ROUND;
    loop {
        let call = Readiness::default().or(&watched, false);
        blocking(server.bell.wait_or(call, next_round));
        server.accept(&listener);
        if Instant::now() >= next_round || server.shelf.is_closed() {
            next_round = Instant::now() + ROUND;
            // Without its socket, nobody could use what it keeps, or stop it.
            if !server.address.is_ours() {
                server.shelf.close();
            }
            server.shelf.look_after();
            if server.shelf.is_empty() && Arc::strong_count(&server.calls) == 1 {
                server.address.remove();
                return Ok(());
            }
        }
    }
}

fn raise_descriptor_limit() -> u64 {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    let current = maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}

impl Address {
    fn new(path: &Path) -> Self {
        Self {
            path: path.into(),
            inode: inode_of(path),
        }
    }

    fn is_ours(&self) -> bool {
        inode_of(&self.path).is_some_and(|inode| Some(inode) == self.inode)
    }

    /// No caller replaces a socket that is listened on, so this can't remove another broker's.
    fn remove(&self) {
        if self.is_ours() {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

fn inode_of(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|socket| socket.ino())
}

impl Server {
    /// A caller that is dropped here connects by itself.
    fn accept(self: &Arc<Self>, listener: &UnixListener) {
        loop {
            match listener.accept() {
                Ok((socket, _)) if platform::is_own_account(&socket) => {
                    let (server, call) = (Arc::clone(self), Arc::clone(&self.calls));
                    let _ = socket.set_nonblocking(false);
                    let answer = move || {
                        let _ = server.answer(Arc::new(socket.into()), call);
                        if server.shelf.is_closed() {
                            server.bell.ring();
                        }
                    };
                    let _ = std::thread::Builder::new().spawn(answer);
                }
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                // There is no descriptor to spare. Trying again at once would only spin.
                Err(_) => return std::thread::sleep(ROUND / 100),
            }
        }
    }

    fn answer(&self, caller: Arc<Messenger>, call: Arc<()>) -> io::Result<()> {
        match caller.receive()? {
            Request::Ping => caller.send(&()),
            Request::Status => caller.send(&self.shelf.status()),
            Request::Stop => {
                let status = self.shelf.status();
                self.address.remove();
                self.shelf.close();
                self.shelf.await_closings();
                caller.send(&status)
            }
            Request::Route { route, forget } => {
                let is_kept = self.shelf.keeps_route(&route);
                if forget {
                    self.shelf.forget_route(&route);
                }
                caller.send(&is_kept)
            }
            Request::Attend { caller: id } => {
                // A caller that merely lives on is no reason for the broker to.
                drop(call);
                let _caches = self.caches_of(id);
                caller.send(&())?;
                caller.receive()
            }
            Request::Borrow(wanted) => {
                let mut relay = None;
                let ended = self.lend(&caller, wanted, &mut relay);
                relay.into_iter().for_each(Relay::finish);
                ended
            }
        }
    }

    /// Sees a loan through. It leaves a `relay` only if the caller went without giving it back.
    fn lend(
        &self,
        caller: &Arc<Messenger>,
        wanted: Borrow,
        relay: &mut Option<Relay>,
    ) -> io::Result<()> {
        let (loan, kept) = self.shelf.lend(caller, wanted)?;
        match kept {
            Some(kept) => {
                *relay = kept.relay;
                let (note, is_relayed) = (kept.note, relay.is_some());
                caller.send_with(
                    &Some(Lent { note, is_relayed }),
                    &kept.sockets.descriptors(),
                )?;
            }
            None => caller.send(&None::<Lent>)?,
        }
        loop {
            match relay.as_mut().map(|relay| relay.run(caller)) {
                None | Some(Interruption::Message) => {}
                Some(Interruption::CallerClosed) => return Ok(()),
                Some(Interruption::Ended { cut }) => {
                    let told = caller.send(&cut);
                    *relay = None;
                    return told;
                }
            }
            match caller.receive_with()? {
                (DuringLoan::LogIn { caller: id }, _) => *relay = self.log_in(caller, id, &loan)?,
                (DuringLoan::Widen { extra }, _) => relay.iter_mut().for_each(|it| it.widen(extra)),
                (DuringLoan::Keep { note, until }, descriptors) => {
                    let sockets = Sockets::from_descriptors(descriptors)?;
                    loan.keep(sockets, relay.take(), note, until);
                    return Ok(());
                }
            }
        }
    }

    fn log_in(
        &self,
        caller: &Arc<Messenger>,
        id: u64,
        loan: &Registration,
    ) -> io::Result<Option<Relay>> {
        let reuse = Reuse {
            slot: &loan.route.login,
            oldest: loan.wanted.oldest,
            may_log_in: true,
        };
        let Some(pipe) = log_in_for(caller, &self.caches_of(id), reuse)? else {
            return Ok(None);
        };
        let (relay, sockets) = Relay::new(pipe)?;
        caller.send_with(&(), &sockets.descriptors())?;
        Ok(Some(relay))
    }

    fn caches_of(&self, caller: u64) -> Arc<Caches> {
        let mut callers = lock(&self.callers);
        callers.retain(|_, caches| caches.strong_count() > 0);
        let known = callers.get(&caller).and_then(Weak::upgrade);
        let caches = known.unwrap_or_default();
        callers.insert(caller, Arc::downgrade(&caches));
        caches
    }
}
