//! Messages between two of our processes on a Unix socket. Each may carry descriptors.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, recvmsg, sendmsg,
};
use secrecy::zeroize::Zeroizing;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::sockets::has_hung_up;
use crate::platform;
use crate::wait::Readiness;

/// Far more than the list of a broker's connections takes, which is the longest message.
const MAX_MESSAGE: usize = 64 << 20;

/// A program's three streams.
const DESCRIPTOR_SPACE: usize = rustix::cmsg_space!(ScmRights(3));

/// Each message is a 32-bit length and that much JSON. Sending and receiving block.
pub(crate) struct Messenger(Arc<OwnedFd>);

impl From<UnixStream> for Messenger {
    fn from(socket: UnixStream) -> Self {
        Self(Arc::new(socket.into()))
    }
}

impl Messenger {
    pub(crate) fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with(message, &[])
    }

    pub(crate) fn send_with(
        &self,
        message: &impl Serialize,
        descriptors: &[BorrowedFd],
    ) -> io::Result<()> {
        self.send_bytes(&serde_json::to_vec(message)?, descriptors)
    }

    /// A secret goes as bare bytes, since a JSON parser would leave copies of it in memory.
    pub(crate) fn send_secret(&self, secret: Option<&SecretString>) -> io::Result<()> {
        self.send(&secret.is_some())?;
        secret.map_or(Ok(()), |it| {
            self.send_bytes(it.expose_secret().as_bytes(), &[])
        })
    }

    pub(crate) fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        self.receive_with().map(|(message, _)| message)
    }

    pub(crate) fn receive_with<T: DeserializeOwned>(&self) -> io::Result<(T, Vec<OwnedFd>)> {
        let (bytes, descriptors) = self.receive_bytes()?;
        Ok((serde_json::from_slice(&bytes)?, descriptors))
    }

    pub(crate) fn receive_secret(&self) -> io::Result<Option<SecretString>> {
        if !self.receive()? {
            return Ok(None);
        }
        let bytes = Zeroizing::new(self.receive_bytes()?.0);
        Ok(Some(
            str::from_utf8(&bytes).map_err(io::Error::other)?.into(),
        ))
    }

    /// Whether a message, or the end of the connection, arrives within `patience`.
    pub(crate) fn has_news_within(&self, patience: Duration) -> bool {
        let news = self.also(Readiness::default());
        news.block(Some(Instant::now() + patience)).unwrap_or(true)
    }

    /// `readiness`, or news here.
    pub(crate) fn also(&self, readiness: Readiness) -> Readiness {
        readiness.or(&self.0, false)
    }

    /// Whether the other process has closed its end, though messages may be unread.
    pub(crate) fn has_hung_up(&self) -> bool {
        has_hung_up(self.0.as_fd())
    }

    fn send_bytes(&self, mut bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
        let length = u32::try_from(bytes.len()).map_err(io::Error::other)?;
        let header = length.to_le_bytes();
        let mut space = [MaybeUninit::uninit(); DESCRIPTOR_SPACE];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() {
            attached.push(SendAncillaryMessage::ScmRights(descriptors));
        }
        let (parts, flags) = (
            [&header, bytes].map(IoSlice::new),
            platform::no_signal(&self.0)?,
        );
        let sent = retry_on_intr(|| sendmsg(&self.0, &parts, &mut attached, flags))?;
        let sent = sent.checked_sub(header.len());
        bytes = &bytes[sent.ok_or(io::ErrorKind::WriteZero)?..];
        while !bytes.is_empty() {
            bytes = &bytes[retry_on_intr(|| platform::send(&self.0, bytes))?..];
        }
        Ok(())
    }

    fn receive_bytes(&self) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
        let (mut header, mut space) = ([0; 4], [MaybeUninit::uninit(); DESCRIPTOR_SPACE]);
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        let received = retry_on_intr(|| {
            let into = &mut [IoSliceMut::new(&mut header)];
            recvmsg(
                &self.0,
                into,
                &mut attached,
                platform::RECEIVE_CLOSE_ON_EXEC,
            )
        })?;
        let mut descriptors = Vec::new();
        for message in attached.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights.inspect(|it| platform::finish_receiving(it)));
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(rustix::io::Errno::MFILE.into());
        }
        let mut socket = self;
        socket.read_exact(&mut header[received.bytes..])?;
        let length = u32::from_le_bytes(header) as usize;
        if length > MAX_MESSAGE {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut bytes = vec![0; length];
        socket.read_exact(&mut bytes)?;
        Ok((bytes, descriptors))
    }
}

impl Read for &Messenger {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::io::read(&self.0, buffer)?)
    }
}
