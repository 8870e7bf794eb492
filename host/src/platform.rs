//! The calls that only Linux has, and what stands in for them on macOS.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

#[cfg(target_os = "linux")]
pub(crate) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(crate) use macos::*;

/// Writes to a socket. If its peer has gone, that is an error and raises no SIGPIPE.
pub(crate) fn send(socket: impl AsFd, bytes: &[u8]) -> rustix::io::Result<usize> {
    rustix::net::send(&socket, bytes, no_signal(&socket)?)
}

/// Writing eight bytes to `rung` makes `heard` readable. Neither blocks.
#[derive(Clone)]
pub(crate) struct Wakeup {
    pub(crate) heard: Arc<OwnedFd>,
    pub(crate) rung: Arc<OwnedFd>,
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io::Write;
    use std::mem::MaybeUninit;
    use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
    use std::path::PathBuf;
    use std::time::Duration;

    use rustix::event::{EventfdFlags, PollFlags, epoll, eventfd};
    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
    use rustix::io::{Errno, Result};
    use rustix::net::{RecvFlags, SendFlags};

    /// The flags with which a write to `socket` raises no SIGPIPE.
    pub(crate) fn no_signal(_socket: impl AsFd) -> Result<SendFlags> {
        Ok(SendFlags::NOSIGNAL)
    }

    /// With these flags and [`finish_receiving`], no child inherits a descriptor that we are sent.
    pub(crate) const RECEIVE_CLOSE_ON_EXEC: RecvFlags = RecvFlags::CMSG_CLOEXEC;

    pub(crate) fn finish_receiving(_descriptor: impl AsFd) {}

    /// Whether the peer of a Unix socket runs as this account.
    #[cfg(feature = "ssh2")]
    pub(crate) fn is_own_account(socket: impl AsFd) -> bool {
        let peer = rustix::net::sockopt::socket_peercred(socket);
        peer.is_ok_and(|peer| peer.uid == rustix::process::geteuid())
    }

    /// Names this process's view of the files and of the network.
    pub(crate) fn namespaces() -> [Option<PathBuf>; 2] {
        ["/proc/self/ns/mnt", "/proc/self/ns/net"].map(|link| std::fs::read_link(link).ok())
    }

    impl super::Wakeup {
        pub(crate) fn new() -> std::io::Result<Self> {
            let heard =
                std::sync::Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
            let rung = heard.clone();
            Ok(Self { heard, rung })
        }
    }

    /// Watches many descriptors for many threads, and reports each to one of them.
    pub(crate) struct Poller(OwnedFd);

    impl Poller {
        pub(crate) const EXISTS: bool = true;

        pub(crate) fn new() -> Result<Self> {
            epoll::create(epoll::CreateFlags::CLOEXEC).map(Self)
        }

        /// Reports `fd` for as long as it is readable.
        pub(crate) fn watch_always(&self, fd: &OwnedFd) -> Result<()> {
            epoll::add(&self.0, fd, number_of(fd), epoll::EventFlags::IN)
        }

        /// Reports `fd` once, when it is ready for any of `events`. This replaces an earlier call.
        pub(crate) fn watch_once(&self, fd: &OwnedFd, events: PollFlags) -> Result<()> {
            let mut flags = epoll::EventFlags::ONESHOT;
            flags.set(epoll::EventFlags::IN, events.contains(PollFlags::IN));
            flags.set(epoll::EventFlags::OUT, events.contains(PollFlags::OUT));
            match epoll::modify(&self.0, fd, number_of(fd), flags) {
                Err(Errno::NOENT) => epoll::add(&self.0, fd, number_of(fd), flags),
                modified => modified,
            }
        }

        /// The descriptor that has been ready for longest, unless none is within `patience`.
        pub(crate) fn next(&self, patience: Duration) -> Option<RawFd> {
            let (mut room, timeout) = ([MaybeUninit::uninit()], patience.try_into().ok());
            let (events, _) = epoll::wait(&self.0, &mut room, timeout.as_ref()).ok()?;
            events.first().map(|event| event.data.u64() as RawFd)
        }
    }

    fn number_of(fd: &OwnedFd) -> epoll::EventData {
        epoll::EventData::new_u64(fd.as_raw_fd() as u64)
    }

    /// A thread of this process, as the kernel knows it.
    #[derive(Clone, Copy, PartialEq)]
    pub(crate) struct ThreadId(rustix::process::Pid);

    impl ThreadId {
        pub(crate) fn current() -> Self {
            Self(rustix::thread::gettid())
        }

        /// Whether it is known to have a CPU, or to be waiting only for one.
        pub(crate) fn is_runnable(self) -> bool {
            let path = format!("/proc/self/task/{}/stat", self.0.as_raw_nonzero());
            let stat = std::fs::read_to_string(path).unwrap_or_default();
            (stat.rsplit_once(") ")).is_some_and(|(_, state)| state.starts_with('R'))
        }
    }

    /// A stream socket that does not block, and that no child inherits.
    pub(crate) fn stream_socket(family: rustix::net::AddressFamily) -> Result<OwnedFd> {
        use rustix::net::{SocketFlags, SocketType, socket_with};

        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        socket_with(family, SocketType::STREAM, flags, None)
    }

    /// Has TCP acknowledge what has arrived without its usual delay.
    #[cfg(feature = "ssh2")]
    pub(crate) fn acknowledge_at_once(socket: impl AsFd) {
        let _ = rustix::net::sockopt::set_tcp_quickack(socket, true);
    }

    /// Puts a program in memory that can't be changed. The path starts it while the file is open.
    pub(crate) fn program_in_memory(name: &str, image: &[u8]) -> Option<(File, PathBuf)> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let mut file = File::from(memfd_create(name, flags).ok()?);
        file.write_all(image).ok()?;
        let seals = SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW;
        fcntl_add_seals(&file, seals).ok()?;
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        Some((file, path.into()))
    }
}

#[cfg(not(target_os = "linux"))]
mod macos {
    use std::fs::File;
    use std::os::fd::{AsFd, OwnedFd, RawFd};
    use std::path::PathBuf;
    use std::time::Duration;

    use rustix::event::PollFlags;
    use rustix::io::{Errno, Result};
    use rustix::net::{RecvFlags, SendFlags, sockopt};

    pub(crate) fn no_signal(socket: impl AsFd) -> Result<SendFlags> {
        match sockopt::set_socket_nosigpipe(&socket, true) {
            // A socket that has been shut down takes no more options.
            Err(Errno::INVAL) => Err(Errno::PIPE),
            set => set.map(|()| SendFlags::empty()),
        }
    }

    pub(crate) const RECEIVE_CLOSE_ON_EXEC: RecvFlags = RecvFlags::empty();

    pub(crate) fn finish_receiving(descriptor: impl AsFd) {
        let _ = rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC);
    }

    #[cfg(feature = "ssh2")]
    pub(crate) fn is_own_account(socket: impl AsFd) -> bool {
        nix::unistd::getpeereid(socket).is_ok_and(|(uid, _)| uid == nix::unistd::geteuid())
    }

    pub(crate) fn namespaces() -> [Option<PathBuf>; 2] {
        [None, None]
    }

    impl super::Wakeup {
        pub(crate) fn new() -> std::io::Result<Self> {
            let (heard, rung) = std::os::unix::net::UnixStream::pair()?;
            heard.set_nonblocking(true)?;
            rung.set_nonblocking(true)?;
            let [heard, rung] = [heard, rung].map(|end| std::sync::Arc::new(end.into()));
            Ok(Self { heard, rung })
        }
    }

    /// There is none, so each connection has a thread.
    pub(crate) enum Poller {}

    impl Poller {
        pub(crate) const EXISTS: bool = false;

        pub(crate) fn new() -> Result<Self> {
            Err(Errno::NOSYS)
        }

        pub(crate) fn watch_always(&self, _: &OwnedFd) -> Result<()> {
            match *self {}
        }

        pub(crate) fn watch_once(&self, _: &OwnedFd, _: PollFlags) -> Result<()> {
            match *self {}
        }

        pub(crate) fn next(&self, _: Duration) -> Option<RawFd> {
            match *self {}
        }
    }

    #[derive(Clone, Copy, PartialEq)]
    pub(crate) struct ThreadId;

    impl ThreadId {
        pub(crate) fn current() -> Self {
            Self
        }

        pub(crate) fn is_runnable(self) -> bool {
            false
        }
    }

    pub(crate) fn stream_socket(family: rustix::net::AddressFamily) -> Result<OwnedFd> {
        let socket = rustix::net::socket(family, rustix::net::SocketType::STREAM, None)?;
        rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        Ok(socket)
    }

    #[cfg(feature = "ssh2")]
    pub(crate) fn acknowledge_at_once(_: impl AsFd) {}

    pub(crate) fn program_in_memory(_: &str, _: &[u8]) -> Option<(File, PathBuf)> {
        None
    }
}
