//! Packets between the shim's processes, which can carry descriptors.

use core::mem::MaybeUninit;

use rustix::cmsg_space;
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::io::{Errno, IoSlice, IoSliceMut, Result};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg,
    sendmsg, socketpair,
};

/// The most descriptors that one packet carries.
pub const MAX_FDS: usize = 8;

#[derive(Default)]
pub struct Packet<'a> {
    /// It is empty if the other end has gone.
    pub bytes: &'a [u8],
    /// All that were sent, or none if this process had no room for them all.
    pub fds: heapless::Vec<OwnedFd, MAX_FDS>,
}

pub fn sockets() -> Result<(OwnedFd, OwnedFd)> {
    socketpair(
        AddressFamily::UNIX,
        SocketType::SEQPACKET,
        SocketFlags::CLOEXEC,
        None,
    )
}

pub fn send(socket: BorrowedFd, bytes: &[u8], fds: &[BorrowedFd]) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(MAX_FDS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
        return Err(Errno::TOOMANYREFS);
    }
    let parts = [IoSlice::new(bytes)];
    sendmsg(socket, &parts, &mut control, SendFlags::NOSIGNAL).map(drop)
}

/// Waits for a packet.
pub fn receive<'a>(socket: BorrowedFd, buffer: &'a mut [u8]) -> Packet<'a> {
    let mut space = [MaybeUninit::uninit(); cmsg_space!(ScmRights(MAX_FDS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let received = loop {
        let mut parts = [IoSliceMut::new(buffer)];
        match recvmsg(socket, &mut parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
            Ok(received) => break received,
            // A peer that exits with packets unread causes this once, ahead of what it had sent.
            Err(Errno::CONNRESET) => {}
            Err(_) => return Packet::default(),
        }
    };
    let whole = !received.flags.contains(ReturnFlags::CTRUNC);
    let fds = match control.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(fds)) if whole => fds.take(MAX_FDS).collect(),
        _ => heapless::Vec::new(),
    };
    let bytes = &buffer[..received.bytes];
    Packet { bytes, fds }
}
