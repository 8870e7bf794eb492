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
    use std::os::fd::{AsFd, AsRawFd};
    use std::path::PathBuf;

    use rustix::event::{EventfdFlags, eventfd};
    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
    use rustix::io::Result;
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

    /// A stream socket that does not block, and that no child inherits.
    pub(crate) fn stream_socket(
        family: rustix::net::AddressFamily,
    ) -> Result<std::os::fd::OwnedFd> {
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
    use std::os::fd::AsFd;
    use std::path::PathBuf;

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

    pub(crate) fn stream_socket(
        family: rustix::net::AddressFamily,
    ) -> Result<std::os::fd::OwnedFd> {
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
