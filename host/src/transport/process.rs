//! A pipe to a child process: the shim itself, sudo, ssh or any other wrapper.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, Signal, kill_process_group};

use super::{Pipe, Readiness};
use crate::platform::send;
use crate::{ErrorKind, Failure};

/// How long a child gets to leave at each request: end of input, then SIGTERM.
const PATIENCE: Duration = Duration::from_millis(500);

/// Turns a child's stderr and exit status into the reason that it reached no target.
pub(crate) type Explain = Box<dyn Fn(&str, Option<ExitStatus>) -> Failure + Send>;

pub(crate) struct ProcessPipe {
    child: Option<Child>,
    data: Arc<OwnedFd>,
    stdout_ended: bool,
    stderr: Option<Arc<OwnedFd>>,
    explain: Explain,
}

impl ProcessPipe {
    /// Starts `command` in a process group of its own, out of reach of the terminal's Ctrl-C.
    ///
    /// Its streams are sockets: a command of the same uid could write into a pipe through
    /// `/proc/PID/fd`, and so forge frames.
    pub(crate) fn spawn(mut command: Command) -> io::Result<Self> {
        let (data, their_data) = UnixStream::pair()?;
        let (stderr, their_stderr) = UnixStream::pair()?;
        for end in [&data, &their_data] {
            // Fewer wake-ups under bulk flow. The kernel may grant less.
            let _ = rustix::net::sockopt::set_socket_send_buffer_size(end, 1 << 20);
        }
        data.set_nonblocking(true)?;
        stderr.set_nonblocking(true)?;
        let child = command
            .stdin(OwnedFd::from(their_data.try_clone()?))
            .stdout(OwnedFd::from(their_data))
            .stderr(OwnedFd::from(their_stderr))
            .process_group(0)
            .spawn()?;
        let program = command.get_program().to_owned();
        Ok(Self {
            child: Some(child),
            data: Arc::new(data.into()),
            stdout_ended: false,
            stderr: Some(Arc::new(stderr.into())),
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

    /// Waits for every holder of the child's streams to let go, as they do when they exit.
    fn await_close(&mut self) -> bool {
        let deadline = Instant::now() + PATIENCE;
        let mut discarded = [0; 4096];
        while Instant::now() < deadline {
            let _ = self.read_stderr(&mut discarded);
            match self.read(&mut discarded) {
                Ok(1..) => {}
                _ if self.stdout_ended && self.stderr.is_none() => return true,
                _ => _ = self.readiness(false).map(|open| open.wait(Some(deadline))),
            }
        }
        false
    }

    /// Ends the child. The status is `None` if it would not go, as a root sudo may not.
    fn end(&mut self) -> Option<ExitStatus> {
        let mut child = self.child.take()?;
        let _ = shutdown(&self.data, Shutdown::Write);
        // The child is not yet reaped, so its group's id can't have been reused.
        let group = Pid::from_child(&child);
        if !self.await_close() {
            let _ = kill_process_group(group, Signal::TERM);
            let _ = kill_process_group(group, Signal::CONT);
            self.await_close();
        }
        // A process that has begun to exit keeps its own status.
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
}

fn reap_later(mut child: Child) {
    let _ = std::thread::Builder::new().spawn(move || child.wait());
}

impl Pipe for ProcessPipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = rustix::io::read(&self.data, buffer);
        self.stdout_ended |= !matches!(read, Ok(1..) | Err(rustix::io::Errno::AGAIN));
        Ok(read?)
    }

    fn read_stderr(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(stderr) = &self.stderr else {
            return Ok(0);
        };
        let count = rustix::io::read(stderr, buffer)?;
        if count == 0 {
            self.stderr = None;
        }
        Ok(count)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(send(&self.data, bytes)?)
    }

    fn readiness(&mut self, unwritten: bool) -> Option<Readiness> {
        let data = match self.stdout_ended {
            true => Readiness::default(),
            false => Readiness::default().or(&self.data, unwritten),
        };
        Some(self.stderr.iter().fold(data, |all, fd| all.or(fd, false)))
    }

    fn explain(&mut self, stderr: &str) -> Failure {
        let status = self.end();
        (self.explain)(stderr, status)
    }

    fn was_cut(&mut self) -> bool {
        // That is how ssh says so, and neither sudo nor our script exits with it.
        self.end().and_then(|status| status.code()) == Some(255)
    }

    fn release(mut self: Box<Self>) {
        let _ = shutdown(&self.data, Shutdown::Write);
        let closed = self.await_close();
        let Some(mut child) = self.child.take() else {
            return;
        };
        if !closed {
            // It ends an ssh that is stuck in a dead network, and a shim takes it for the disconnect
            // that it is.
            let _ = kill_process_group(Pid::from_child(&child), Signal::HUP);
        }
        if !matches!(child.try_wait(), Ok(Some(_))) {
            reap_later(child);
        }
    }
}

impl Drop for ProcessPipe {
    fn drop(&mut self) {
        self.end();
    }
}
