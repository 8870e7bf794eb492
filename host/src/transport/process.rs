//! A pipe to a child process: the shim itself, sudo, ssh or any other wrapper.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use rustix::process::{Pid, Signal, kill_process_group};

use super::sockets::{Sockets, socket_pair};
use super::{Pipe, reap_later};
use crate::wait::{BoxFuture, Readiness, blocking};
use crate::{ErrorKind, Failure, lock};

/// Turns a child's stderr and exit status into the reason that it reached no target.
pub(crate) type Explain = Box<dyn Fn(&str, Option<ExitStatus>) -> Failure + Send>;

pub(crate) struct ProcessPipe {
    child: Option<Child>,
    sockets: Sockets,
    sharing: Sharing,
    explain: Explain,
    /// What the child wrote to stderr during its login. It is read before anything newer.
    earlier_stderr: VecDeque<u8>,
    /// The child only carries the connection, so its death by a signal is a cut. ssh never passes a
    /// remote signal on as its own.
    is_ssh_or_proxy: bool,
}

/// Whether one child's connection carries another's, as an SSH master's does.
pub(crate) enum Sharing {
    Alone,
    Carries(Arc<Carrier>),
    Rides(Arc<Carrier>),
}

/// Keeps a child that carries others from when its own pipe goes until the last of theirs does.
pub(crate) struct Carrier {
    /// Where the others reach it. A child that is killed can't remove this itself.
    socket: PathBuf,
    child: Mutex<Option<Child>>,
    /// Another process has one of the pipes, so the child is left to end by itself.
    is_needed_elsewhere: AtomicBool,
}

impl ProcessPipe {
    /// Starts `command` in a process group of its own, out of reach of the terminal's Ctrl-C.
    pub(crate) fn spawn(command: Command) -> io::Result<Self> {
        Self::spawn_sharing(command, Sharing::Alone)
    }

    pub(crate) fn spawn_sharing(mut command: Command, sharing: Sharing) -> io::Result<Self> {
        let ((stdout, their_stdout), (stderr, their_stderr)) = (socket_pair()?, socket_pair()?);
        let (stdin, their_stdin) = match sharing {
            // An ssh master outlives its own command, and then closes its stdout but not its stdin.
            // If they were one socket, we would never see that close.
            Sharing::Carries(_) => socket_pair().map(|(ours, theirs)| (Some(ours), theirs))?,
            _ => (None, their_stdout.try_clone()?),
        };
        let command = command.stdin(their_stdin).stdout(their_stdout);
        let child = command.stderr(their_stderr).process_group(0).spawn()?;
        let program = command.get_program().to_owned();
        Ok(Self {
            child: Some(child),
            sockets: Sockets::new(stdin, stdout, stderr),
            sharing,
            earlier_stderr: VecDeque::new(),
            is_ssh_or_proxy: false,
            explain: Box::new(move |stderr, status| {
                let ending = status.map_or("closed its output".into(), |s| format!("ended ({s})"));
                let message = format!(
                    "{program:?} {ending} before it reached the target, saying {stderr:?}; \
                     check that it can run a shell there"
                );
                Failure::new(ErrorKind::Connect, message)
            }),
        })
    }

    /// Replaces the generic explanation of an early end.
    pub(crate) fn explained_by(mut self, explain: Explain) -> Self {
        self.explain = explain;
        self
    }

    /// Marks the child as an ssh or a `ProxyCommand` that has logged in, having written `stderr`.
    pub(crate) fn logged_in(mut self, stderr: Vec<u8>) -> Self {
        (self.earlier_stderr, self.is_ssh_or_proxy) = (stderr.into(), true);
        self
    }

    pub(crate) fn peek(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.sockets.peek(buffer)
    }

    /// Ends the child's input, and returns the child unless others still need it.
    fn end_input(&mut self) -> Option<Child> {
        let child = self.child.take()?;
        self.sockets.end_input();
        match &self.sharing {
            Sharing::Carries(carrier) if carrier.is_needed() => {
                blocking(self.sockets.await_close(false));
                *lock(&carrier.child) = Some(child);
                None
            }
            _ => Some(child),
        }
    }

    /// Ends the child. The status is `None` if it would not go, as a root sudo may not.
    fn end(&mut self) -> Option<ExitStatus> {
        let mut child = self.end_input()?;
        // The child is not yet reaped, so its group's id can't have been reused.
        let group = Pid::from_child(&child);
        if !self.await_exit() {
            terminate(group);
            self.await_exit();
        }
        // SIGKILL does not change the status of a child that has already begun to exit.
        let killed = kill_process_group(group, Signal::KILL).is_ok() && child.kill().is_ok();
        if killed {
            return child.wait().ok();
        }
        let status = child.try_wait().ok().flatten();
        if status.is_none() {
            reap_later(child);
        }
        status
    }

    /// Waits for every holder of the child's streams to let go, as they do when they exit.
    fn await_exit(&mut self) -> bool {
        blocking(self.sockets.await_close(true))
    }
}

impl Carrier {
    pub(crate) fn new(socket: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            socket,
            child: Mutex::default(),
            is_needed_elsewhere: false.into(),
        })
    }

    fn is_needed(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1 || self.is_needed_elsewhere.load(Ordering::Relaxed)
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        // No other process knows the socket's name, so removing it locks nobody out.
        let _ = std::fs::remove_file(&self.socket);
        if let Some(child) = lock(&self.child).take() {
            if !*self.is_needed_elsewhere.get_mut() {
                terminate(Pid::from_child(&child));
            }
            reap_later(child);
        }
    }
}

fn terminate(group: Pid) {
    let _ = kill_process_group(group, Signal::TERM);
    let _ = kill_process_group(group, Signal::CONT);
}

impl Pipe for ProcessPipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.sockets.read(buffer)
    }

    fn read_stderr(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.earlier_stderr.is_empty() {
            true => self.sockets.read_stderr(buffer),
            false => self.earlier_stderr.read(buffer),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.sockets.write(bytes)
    }

    fn readiness(&mut self, unwritten: bool) -> Option<Readiness> {
        self.sockets.readiness(unwritten)
    }

    fn explain(&mut self, stderr: &str) -> Failure {
        let status = self.end();
        (self.explain)(stderr, status)
    }

    fn was_cut(&mut self) -> bool {
        self.end().is_some_and(|status| match status.code() {
            // ssh exits with 255 when it loses its connection. Neither sudo nor our script does.
            Some(code) => code == 255,
            None => self.is_ssh_or_proxy,
        })
    }

    fn release(mut self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let Some(child) = self.end_input() else {
                return;
            };
            if !self.sockets.await_close(true).await {
                // SIGHUP ends an ssh that is stuck in a dead network. A shim takes it for a
                // disconnect, and lets its runs go on.
                let _ = kill_process_group(Pid::from_child(&child), Signal::HUP);
            }
            reap_later(child);
        })
    }

    fn descriptors(&self) -> Option<Vec<BorrowedFd<'_>>> {
        Some(self.sockets.descriptors())
    }

    fn let_go(mut self: Box<Self>) {
        if let Sharing::Carries(carrier) | Sharing::Rides(carrier) = &self.sharing {
            carrier.is_needed_elsewhere.store(true, Ordering::Relaxed);
        }
        self.child.take().into_iter().for_each(reap_later);
    }
}

/// Ends the child, so that no failed login or cancelled task can leave one behind.
///
/// The child gets 500 ms to exit after the end of its input, and 500 ms after SIGTERM, and is then
/// killed and reaped. So this may block for a second. Pipes belong to a connection's task, and the
/// wait is [`blocking`], so it holds up no caller and no other host.
impl Drop for ProcessPipe {
    fn drop(&mut self) {
        self.end();
    }
}
