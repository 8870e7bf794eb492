//! A login that a broker makes for its caller, since a libssh2 session can't change processes.
//!
//! The caller resolves the host, opens the first hop and answers every question. So the login has
//! the caller's settings, network, environment and terminal, and the broker starts no program.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::caches::Caches;
use super::establish::{Establisher, FirstHop};
use super::obstacle::{Obstacle, broken};
use super::resolved::ResolvedHost;
use crate::Failure;
use crate::ssh::deadline::Deadline;
use crate::ssh::login_slot::{LoginTimes, Opened, Reuse};
use crate::ssh::secrets::{Answers, SecretSources, Secrets};
use crate::transport::{Messenger, Pipe, Sockets};
use crate::wait::blocking;

/// A broker, as its caller's login sees it. After any error, the caller logs in by itself.
pub(crate) trait Delegate: Sync {
    /// Has the broker call [`log_in_for`], and gives the way to it.
    fn begin_login(&self) -> io::Result<&Messenger>;

    /// Waits for the broker's next message, for as long as the broker is responsive.
    fn await_message(&self) -> io::Result<()>;

    /// The pipe of a login that has succeeded.
    fn take_pipe(&self) -> io::Result<Box<dyn Pipe>>;
}

/// It is followed by the caller's password, if it has one.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Order<H> {
    host: H,
    /// Where the host's relative paths start.
    directory: PathBuf,
    line: String,
    timeout: Duration,
    time_left: Duration,
    is_attended: bool,
}

#[derive(Serialize, Deserialize)]
enum FromBroker {
    /// The answer is a secret, or none.
    Question {
        subject: Option<String>,
        question: String,
    },
    /// The answer is a [`Reached`], with the descriptors of the [`FirstHop`].
    ReachFirstHop {
        time_left: Duration,
    },
    Done(Result<LoginTimes, Obstacle>),
}

#[derive(Serialize, Deserialize)]
struct Reached {
    result: Result<(), Failure>,
    time_left: Duration,
}

impl Establisher<'_> {
    /// As [`Self::open`], with the connection in the broker's process.
    pub(super) async fn open_by(
        &self,
        broker: &dyn Delegate,
        host: &ResolvedHost,
        line: &str,
    ) -> io::Result<Result<Opened, Obstacle>> {
        let messenger = broker.begin_login()?;
        messenger.send(&Order {
            host,
            directory: std::env::current_dir()?,
            line: line.into(),
            timeout: self.deadline.timeout(),
            time_left: self.deadline.left(),
            is_attended: self.secrets.is_attended(),
        })?;
        messenger.send_secret(self.secrets.given_password())?;
        loop {
            self.deadline.paused(|| broker.await_message())?;
            match messenger.receive()? {
                FromBroker::Question { subject, question } => {
                    let answer = self.secrets.ask(subject.as_deref(), &question);
                    messenger.send_secret(answer.as_ref())?;
                }
                FromBroker::ReachFirstHop { time_left } => {
                    self.deadline.set_left(time_left);
                    self.pass_first_hop(messenger).await?;
                }
                FromBroker::Done(Ok(login)) => {
                    let pipe = broker.take_pipe()?;
                    return Ok(Ok(Opened { pipe, login }));
                }
                FromBroker::Done(Err(obstacle)) => {
                    self.caches.learn_from(&obstacle, host);
                    return Ok(Err(obstacle));
                }
            }
        }
    }

    async fn pass_first_hop(&self, messenger: &Messenger) -> io::Result<()> {
        let first_hop = (self.reach_first_hop)().await;
        let reached = Reached {
            result: first_hop.as_ref().map(drop).map_err(Clone::clone),
            time_left: self.deadline.left(),
        };
        match first_hop {
            Ok(FirstHop::Tcp(socket)) => messenger.send_with(&reached, &[socket.as_fd()]),
            Ok(FirstHop::ProxyCommand(proxy)) => {
                let sockets = proxy.descriptors().ok_or(io::ErrorKind::Unsupported)?;
                messenger.send_with(&reached, &sockets)?;
                proxy.let_go();
                Ok(())
            }
            Err(_) => messenger.send(&reached),
        }
    }
}

/// The broker's side. It returns the pipe if the login succeeded, and keeps no secret.
pub(crate) fn log_in_for(
    caller: &Arc<Messenger>,
    caches: &Caches,
    reuse: Reuse,
) -> io::Result<Option<Box<dyn Pipe>>> {
    let mut order: Order<ResolvedHost> = caller.receive()?;
    let asked = Arc::clone(caller);
    let ask = move |subject: Option<&str>, question: &str| {
        let (subject, question) = (subject.map(Into::into), question.into());
        asked
            .send(&FromBroker::Question { subject, question })
            .ok()?;
        asked.receive_secret().ok()?
    };
    let sources = SecretSources {
        password: caller.receive_secret()?,
        prompt: order.is_attended.then(|| Arc::new(ask) as _),
    };
    let (answers, deadline) = (Answers::default(), &Deadline::after(order.timeout));
    deadline.set_left(order.time_left);
    let establisher = Establisher {
        caches,
        secrets: Secrets::new(&sources, &answers, deadline),
        deadline,
        reach_first_hop: &|| {
            Box::pin(async { ask_for_first_hop(caller, deadline).map_err(broken)? })
        },
    };
    let opened = find_keys(&mut order.host, &order.directory, caches, deadline)
        .map_err(Obstacle::from)
        .and_then(|()| blocking(establisher.open(&order.host, &order.line, reuse)));
    let result = opened.as_ref().map(|it| it.login).map_err(Clone::clone);
    caller.send(&FromBroker::Done(result))?;
    Ok(opened.ok().map(|it| it.pipe))
}

fn find_keys(
    host: &mut ResolvedHost,
    directory: &Path,
    caches: &Caches,
    deadline: &Deadline,
) -> Result<(), Failure> {
    host.config.start_paths_at(directory);
    host.keyring = caches.keys.keyring(&host.config, deadline)?;
    let mut jump_host = host.jump_host.iter_mut();
    jump_host.try_for_each(|it| find_keys(it, directory, caches, deadline))
}

fn ask_for_first_hop(
    caller: &Messenger,
    deadline: &Deadline,
) -> io::Result<Result<FirstHop, Failure>> {
    let time_left = deadline.left();
    caller.send(&FromBroker::ReachFirstHop { time_left })?;
    let (Reached { result, time_left }, descriptors) = caller.receive_with()?;
    deadline.set_left(time_left);
    Ok(match (result, <[OwnedFd; 1]>::try_from(descriptors)) {
        (Err(failure), _) => Err(failure),
        (Ok(()), Ok([socket])) => Ok(FirstHop::Tcp(socket)),
        (Ok(()), Err(streams)) => {
            let proxy = Sockets::from_descriptors(streams)?;
            Ok(FirstHop::ProxyCommand(Box::new(proxy)))
        }
    })
}
