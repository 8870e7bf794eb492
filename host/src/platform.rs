//! The calls that only Linux has, and what stands in for them on macOS.

#[cfg(target_os = "linux")]
pub(crate) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(crate) use macos::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::fs::File;
    use std::io::Write;
    use std::os::fd::{AsFd, AsRawFd};
    use std::path::PathBuf;

    use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
    use rustix::io::Result;
    use rustix::net::SendFlags;

    /// Writes to a socket. If its peer has gone, that is an error and raises no SIGPIPE.
    pub(crate) fn send(socket: impl AsFd, bytes: &[u8]) -> Result<usize> {
        rustix::net::send(socket, bytes, SendFlags::NOSIGNAL)
    }

    /// A TCP socket that does not block, and that no child inherits.
    #[cfg(feature = "ssh2")]
    pub(crate) fn tcp_socket(family: rustix::net::AddressFamily) -> Result<std::os::fd::OwnedFd> {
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
    use rustix::net::{SendFlags, sockopt};

    pub(crate) fn send(socket: impl AsFd, bytes: &[u8]) -> Result<usize> {
        match sockopt::set_socket_nosigpipe(&socket, true) {
            // A socket that has been shut down takes no more options.
            Err(Errno::INVAL) => Err(Errno::PIPE),
            set => set.and_then(|()| rustix::net::send(socket, bytes, SendFlags::empty())),
        }
    }

    #[cfg(feature = "ssh2")]
    pub(crate) fn tcp_socket(family: rustix::net::AddressFamily) -> Result<std::os::fd::OwnedFd> {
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
