//! The requests that a login makes of ssh-agent.
//!
//! libssh2's own client can't be given a deadline, and can't sign for an RSA certificate.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::blob::{self, Blob};
use super::key_file::Key;
use crate::ssh::deadline::Deadline;
use crate::transport::Fingerprint;

/// The numbers of a request and of its good answer.
type Exchange = (u8, u8);
const LIST: Exchange = (11, 12);
const SIGN: Exchange = (13, 14);
const EXTENSION: Exchange = (27, 6);
/// OpenSSH's limit on a reply.
const MAX_REPLY: usize = 256 << 10;

pub(in crate::ssh) struct Agent<'a>(pub(in crate::ssh) &'a Path);

impl Agent<'_> {
    /// A key that is taken out of the agent then opens nothing that it opened before.
    pub(in crate::ssh) fn add_to(&self, fingerprint: &mut Fingerprint, deadline: &Deadline) {
        fingerprint.add(self.0);
        for key in self.keys(deadline).unwrap_or_default() {
            fingerprint.add(key.0);
        }
    }

    pub(super) fn keys(&self, deadline: &Deadline) -> io::Result<Vec<Blob>> {
        list(&self.connect(deadline)?)
    }

    /// The keys that the agent would use for any host. It signs with the others, which
    /// `ssh-add -h` restricted, only for ssh, since libssh2 can't prove which host it has reached.
    ///
    /// The agent leaves those out once it is told that a connection is for a host that they don't
    /// name. An agent that can't be told so has no restricted keys, and this fails.
    pub(super) fn unrestricted_keys(&self, deadline: &Deadline) -> io::Result<Vec<Blob>> {
        let host_key = Key::generate().map_err(io::Error::other)?;
        let (algorithm, session) = (host_key.public.kind(), [0; 32]);
        let signature = host_key
            .sign(algorithm, &session)
            .map_err(io::Error::other)?;
        let signature = blob::join(&[algorithm.as_bytes(), &signature]);
        let name = b"session-bind@openssh.com";
        let mut binding = blob::join(&[name, &host_key.public.0, &session, &signature]);
        let is_forwarding = false;
        binding.push(is_forwarding.into());
        let socket = self.connect(deadline)?;
        request(&socket, EXTENSION, &binding)?;
        list(&socket)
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
        let body = [&blob::join(&[&key.0, data])[..], &flags.to_be_bytes()].concat();
        let reply = request(&self.connect(deadline)?, SIGN, &body)?;
        let mut signed = blob::take(&mut &reply[..]).unwrap_or_default();
        match (blob::take(&mut signed), blob::take(&mut signed)) {
            (Some(name), Some(signature)) if name == algorithm.as_bytes() => Ok(signature.into()),
            _ => Err(io::Error::other(format!("it can't sign with {algorithm}"))),
        }
    }

    /// Each request has a connection of its own, so that a login holds no second descriptor.
    fn connect(&self, deadline: &Deadline) -> io::Result<UnixStream> {
        let socket = UnixStream::connect(self.0)?;
        socket.set_write_timeout(Some(deadline.left()))?;
        socket.set_read_timeout(Some(deadline.left()))?;
        Ok(socket)
    }
}

fn list(socket: &UnixStream) -> io::Result<Vec<Blob>> {
    let reply = request(socket, LIST, &[])?;
    let mut rest = reply.get(4..).unwrap_or_default();
    // Each key is followed by its comment.
    let keys = std::iter::from_fn(|| blob::take(&mut rest)).step_by(2);
    Ok(keys.map(|key| Blob(key.to_vec())).collect())
}

fn request(mut socket: &UnixStream, (kind, good): Exchange, body: &[u8]) -> io::Result<Vec<u8>> {
    socket.write_all(&blob::join(&[&[&[kind], body].concat()]))?;
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut reply = vec![0; (u32::from_be_bytes(length) as usize).min(MAX_REPLY)];
    socket.read_exact(&mut reply)?;
    match reply.split_first() {
        Some((&answer, body)) if answer == good => Ok(body.to_vec()),
        _ => Err(io::Error::other("it refused")),
    }
}
