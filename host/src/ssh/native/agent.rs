//! The two requests that a login makes of ssh-agent.
//!
//! libssh2's own client can't be given a deadline, and can't sign for an RSA certificate.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::ssh::blob::{self, Blob};
use crate::ssh::deadline::Deadline;

const LIST: u8 = 11;
const SIGN: u8 = 13;
/// OpenSSH's limit on a reply.
const MAX_REPLY: usize = 256 << 10;

pub(super) struct Agent<'a>(pub(super) &'a Path);

impl Agent<'_> {
    pub(super) fn keys(&self, deadline: &Deadline) -> io::Result<Vec<Blob>> {
        let reply = self.request(LIST, &[], deadline)?;
        let mut rest = reply.get(4..).unwrap_or_default();
        // Each key is followed by its comment.
        let keys = std::iter::from_fn(|| blob::take(&mut rest)).step_by(2);
        Ok(keys.map(|key| Blob(key.to_vec())).collect())
    }

    pub(super) fn sign(
        &self,
        key: &Blob,
        algorithm: &str,
        data: &[u8],
        deadline: &Deadline,
    ) -> io::Result<Vec<u8>> {
        let flags: u32 = match algorithm {
            "rsa-sha2-256" => 2,
            "rsa-sha2-512" => 4,
            _ => 0,
        };
        let request = [&blob::join(&[&key.0, data])[..], &flags.to_be_bytes()].concat();
        let reply = self.request(SIGN, &request, deadline)?;
        let mut signed = blob::take(&mut &reply[..]).unwrap_or_default();
        match (blob::take(&mut signed), blob::take(&mut signed)) {
            (Some(name), Some(signature)) if name == algorithm.as_bytes() => Ok(signature.into()),
            _ => Err(io::Error::other(format!("it can't sign with {algorithm}"))),
        }
    }

    /// Each request has a connection of its own, so that a login holds no second descriptor.
    fn request(&self, kind: u8, body: &[u8], deadline: &Deadline) -> io::Result<Vec<u8>> {
        let mut socket = UnixStream::connect(self.0)?;
        socket.set_write_timeout(Some(deadline.left()))?;
        socket.set_read_timeout(Some(deadline.left()))?;
        socket.write_all(&blob::join(&[&[&[kind], body].concat()]))?;
        let mut length = [0; 4];
        socket.read_exact(&mut length)?;
        let mut reply = vec![0; (u32::from_be_bytes(length) as usize).min(MAX_REPLY)];
        socket.read_exact(&mut reply)?;
        match reply.split_first() {
            // A good answer's number is the request's plus one.
            Some((&answer, body)) if answer == kind + 1 => Ok(body.to_vec()),
            _ => Err(io::Error::other("it refused")),
        }
    }
}
