//! Packets that carry descriptors. rustix's control messages would cost the shim a kilobyte.

use core::mem::offset_of;

use linux_raw_sys::general as linux;
use linux_raw_sys::net::{MSG_CMSG_CLOEXEC, MSG_NOSIGNAL, SCM_RIGHTS, SOL_SOCKET};
use rustix::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use rustix::io::{Errno, Result};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use super::{opened, syscall};

const MAX_FDS: usize = 5;

pub type Descriptors = heapless::Vec<OwnedFd, MAX_FDS>;

/// A cmsghdr and its data.
#[repr(C)]
#[derive(Default)]
struct Rights {
    len: usize,
    level: u32,
    kind: u32,
    fds: [RawFd; MAX_FDS],
}

impl Rights {
    const fn len_with(count: usize) -> usize {
        offset_of!(Self, fds) + count * size_of::<RawFd>()
    }
}

pub fn sockets() -> Result<(OwnedFd, OwnedFd)> {
    socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )
}

/// Calls sendmsg or recvmsg.
///
/// # Safety
/// `bytes` and `rights` are each an address and a length that the call may read, or write.
unsafe fn exchange(
    call: u32,
    socket: BorrowedFd,
    bytes: [usize; 2],
    rights: [usize; 2],
    flags: u32,
) -> Result<usize> {
    // A msghdr with no address and one iovec. Each field takes a word.
    let mut header = [0, 0, &raw const bytes as usize, 1, rights[0], rights[1], 0];
    let arguments = [
        socket.as_raw_fd() as usize,
        &raw mut header as usize,
        flags as usize,
    ];
    // SAFETY: the header is ours to write, and the caller vouches for what it points to.
    unsafe { syscall(call, arguments) }
}

/// Sends a packet with at most five descriptors.
pub fn send(socket: BorrowedFd, bytes: &[u8], fds: &[BorrowedFd]) -> Result<()> {
    let mut rights = Rights {
        len: Rights::len_with(fds.len()),
        level: SOL_SOCKET,
        kind: SCM_RIGHTS,
        fds: [0; _],
    };
    for (index, fd) in fds.iter().enumerate() {
        rights.fds[index] = fd.as_raw_fd();
    }
    let bytes = [bytes.as_ptr() as usize, bytes.len()];
    let rights = [&raw const rights as usize, rights.len];
    // SAFETY: the kernel only reads, and the loop has checked that the descriptors fit.
    unsafe { exchange(linux::__NR_sendmsg, socket, bytes, rights, MSG_NOSIGNAL) }.map(drop)
}

/// Waits for a packet. It is empty if the other end has gone.
pub fn receive<'a>(socket: BorrowedFd, buffer: &'a mut [u8], fds: &mut Descriptors) -> &'a [u8] {
    let mut rights = Rights::default();
    let bytes = [buffer.as_mut_ptr() as usize, buffer.len()];
    let room = [&raw mut rights as usize, Rights::len_with(MAX_FDS)];
    let len = loop {
        // SAFETY: the kernel writes within the buffer and `rights`, for which any bytes will do.
        match unsafe { exchange(linux::__NR_recvmsg, socket, bytes, room, MSG_CMSG_CLOEXEC) } {
            // A peer that exits with packets unread causes this once, ahead of what it had sent.
            Err(Errno::CONNRESET) => {}
            received => break received.unwrap_or(0),
        }
    };
    for (index, &fd) in rights.fds.iter().enumerate() {
        if rights.kind == SCM_RIGHTS && Rights::len_with(index) < rights.len {
            // SAFETY: the call has just opened it.
            let _ = fds.push(unsafe { opened(fd as usize) });
        }
    }
    buffer.get(..len).unwrap_or_default()
}
