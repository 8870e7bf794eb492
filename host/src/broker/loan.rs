//! The caller's side of one shim's use: borrowing it or starting it, and giving it back.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use super::Broker;
use super::address::Answered;
use super::messages::{Borrow, DuringLoan, Lent, Request, ShimNote};
use crate::ssh::shell_ended;
use crate::transport::{Messenger, Pipe, Sockets};
use crate::wait::{BoxFuture, Readiness};
use crate::{ErrorKind, Failure};

/// The right to give one shim to the broker. It is made even if the broker had none to lend.
pub(crate) struct Loan {
    #[cfg_attr(not(feature = "ssh2"), expect(dead_code))]
    broker: Broker,
    #[cfg_attr(not(feature = "ssh2"), expect(dead_code))]
    socket: PathBuf,
    messenger: Arc<Messenger>,
    ending: Arc<OnceLock<Ending>>,
    /// How long the shim is to be kept after its last use.
    pub(crate) keep_for: Duration,
}

pub(crate) struct LentShim {
    pub(crate) pipe: Box<dyn Pipe>,
    pub(crate) note: ShimNote,
}

impl Broker {
    pub(crate) fn borrow(
        &self,
        wanted: Borrow,
        keep_for: Duration,
    ) -> io::Result<(Loan, Option<LentShim>)> {
        let answered: Answered<Option<Lent>> = self.call(&Request::Borrow(wanted))?;
        let loan = Loan {
            broker: self.clone(),
            socket: answered.socket,
            messenger: answered.broker.into(),
            ending: Arc::default(),
            keep_for,
        };
        let Some(Lent { note, is_relayed }) = answered.answer else {
            return Ok((loan, None));
        };
        let sockets = Sockets::from_descriptors(answered.descriptors)?;
        let pipe = match is_relayed {
            true => loan.relayed(sockets),
            false => Box::new(sockets),
        };
        Ok((loan, Some(LentShim { pipe, note })))
    }
}

impl Loan {
    /// Gives the broker an idle shim. If that fails, the pipe is still ours to close.
    pub(crate) fn give_back(
        self,
        pipe: &dyn Pipe,
        note: ShimNote,
        until: SystemTime,
    ) -> io::Result<()> {
        let sockets = pipe.descriptors().ok_or(io::ErrorKind::Unsupported)?;
        (self.messenger).send_with(&DuringLoan::Keep { note, until }, &sockets)
    }

    /// Whether a relayed pipe was found to have ended because its broker had.
    pub(crate) fn broker_died(&self) -> bool {
        matches!(self.ending.get(), Some(Ending::BrokerDied))
    }

    fn relayed(&self, sockets: Sockets) -> Box<dyn Pipe> {
        Box::new(RelayedPipe {
            sockets,
            broker: Arc::clone(&self.messenger),
            ending: Arc::clone(&self.ending),
            extra: 0,
        })
    }
}

#[cfg(feature = "ssh2")]
impl crate::ssh::Delegate for Loan {
    fn begin_login(&self) -> io::Result<&Messenger> {
        let &(caller, _) = self.broker.attendance.get_or_init(|| {
            let caller = getrandom::u64().unwrap_or(std::process::id().into());
            let attending = self.broker.call::<()>(&Request::Attend { caller });
            (caller, attending.ok().map(|it| it.broker))
        });
        self.messenger.send(&DuringLoan::LogIn { caller })?;
        Ok(&self.messenger)
    }

    fn await_message(&self) -> io::Result<()> {
        use super::address::{PATIENCE, ask_if_running};
        // A login may wait for as long as a person takes to answer another host's question.
        while !self.messenger.has_news_within(PATIENCE) {
            ask_if_running::<()>(&self.socket, &Request::Ping)?.ok_or(io::ErrorKind::NotFound)?;
        }
        Ok(())
    }

    fn take_pipe(&self) -> io::Result<Box<dyn Pipe>> {
        let ((), descriptors) = self.messenger.receive_with()?;
        Ok(self.relayed(Sockets::from_descriptors(descriptors)?))
    }
}

/// A libssh2 channel in the broker.
struct RelayedPipe {
    sockets: Sockets,
    broker: Arc<Messenger>,
    ending: Arc<OnceLock<Ending>>,
    /// How far the broker has been asked to widen it.
    extra: u64,
}

enum Ending {
    Closed,
    Cut(Failure),
    BrokerDied,
}

impl RelayedPipe {
    /// The broker says why before it closes the sockets.
    fn ending(&self) -> &Ending {
        self.ending.get_or_init(|| match self.broker.receive() {
            Ok(None) => Ending::Closed,
            Ok(Some(failure)) => Ending::Cut(failure),
            Err(_) => Ending::BrokerDied,
        })
    }
}

impl Pipe for RelayedPipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.sockets.read(buffer)
    }

    fn read_stderr(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.sockets.read_stderr(buffer)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sockets.write(bytes)
    }

    fn readiness(&mut self, unwritten: bool) -> Option<Readiness> {
        self.sockets.readiness(unwritten)
    }

    fn explain(&mut self, stderr: &str) -> Failure {
        match self.ending() {
            Ending::Closed => shell_ended(stderr),
            Ending::Cut(failure) => failure.clone(),
            Ending::BrokerDied => Failure::new(ErrorKind::Connect, "the broker ended; try again"),
        }
    }

    fn was_cut(&mut self) -> bool {
        !matches!(self.ending(), Ending::Closed)
    }

    fn widen(&mut self, extra: u64) {
        // Whole MiBs keep the messages so few that the socket always has room for them.
        let extra = extra.next_multiple_of(1 << 20);
        if extra > self.extra {
            self.extra = extra;
            // Reading will find a broker that has gone.
            let _ = self.broker.send(&DuringLoan::Widen { extra });
        }
    }

    fn release(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::new(self.sockets).release()
    }

    fn descriptors(&self) -> Option<Vec<BorrowedFd<'_>>> {
        Some(self.sockets.descriptors())
    }
}
