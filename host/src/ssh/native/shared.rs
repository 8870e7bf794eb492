//! A connection that the pipes of several threads use at once, each with a channel.
//!
//! Whoever reads the socket takes in every channel's data. So it rings the bells of the others,
//! which would otherwise wait on a socket that has been emptied.

use std::sync::Mutex;

use ssh2::Channel;

use super::connection::Connection;
use super::obstacle::exhausted;
use crate::wait::{Bell, Readiness};
use crate::{Failure, lock};

pub(in crate::ssh) struct SharedConnection(Mutex<ConnectionUsers>);

struct ConnectionUsers {
    /// Dropped first. Dropping an open channel loses a packet, after which no other could be sent.
    connection: Connection,
    /// Channels whose pipes have gone, until the server has closed them too.
    closing: Vec<Channel>,
    users: Vec<User>,
    next_user: UserId,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct UserId(u64);

struct User {
    id: UserId,
    bell: Bell,
    is_rung: bool,
}

impl SharedConnection {
    pub(super) fn new(connection: Connection) -> Self {
        Self(Mutex::new(ConnectionUsers {
            connection,
            closing: Vec::new(),
            users: Vec::new(),
            next_user: UserId(0),
        }))
    }

    pub(super) fn add_user(&self) -> Result<UserId, Failure> {
        let (bell, mut state) = (Bell::new().map_err(exhausted)?, lock(&self.0));
        let id = state.next_user;
        state.next_user.0 += 1;
        state.users.push(User {
            id,
            bell,
            is_rung: false,
        });
        // A lone channel is always being read. Beside others, a whole window may wait for it.
        if let count @ 2.. = state.users.len() + state.closing.len() {
            state.connection.wire.meter.carries_channels(count);
        }
        Ok(id)
    }

    /// Ends the input of the user's command, if it had one. The other users finish the closing.
    pub(super) fn remove_user(&self, user: UserId, channel: Option<Channel>) {
        let mut state = lock(&self.0);
        state.users.retain(|other| other.id != user);
        if let Some(mut channel) = channel {
            let _ = state.connection.call(|_| channel.send_eof());
            state.closing.push(channel);
        }
        // With no user left, the connection's own drop sends what is queued.
        if !state.users.is_empty() {
            state.finish_closing();
            state.ring_all_but(user);
        }
    }

    /// Lends the connection to `work`, which must not wait.
    pub(super) fn with<T>(&self, user: UserId, work: impl FnOnce(&mut Connection) -> T) -> T {
        let mut state = lock(&self.0);
        let news =
            |state: &ConnectionUsers| (state.connection.wire.received, state.connection.wire.ended);
        let before = news(&state);
        let result = work(&mut state.connection);
        if news(&state) != before {
            state.finish_closing();
            state.ring_all_but(user);
        }
        result
    }

    /// What `of_wire` would wait for, and the user's bell. `None` if either has news already.
    pub(super) fn readiness(
        &self,
        user: UserId,
        of_wire: impl FnOnce(&mut Connection) -> Option<Readiness>,
    ) -> Option<Readiness> {
        let state = &mut *lock(&self.0);
        let user = state.users.iter_mut().find(|it| it.id == user)?;
        if std::mem::take(&mut user.is_rung) {
            user.bell.silence();
            return None;
        }
        Some(of_wire(&mut state.connection)?.or_bell(&user.bell))
    }
}

impl ConnectionUsers {
    fn ring_all_but(&mut self, user: UserId) {
        for other in self.users.iter_mut().filter(|other| other.id != user) {
            if !std::mem::replace(&mut other.is_rung, true) {
                other.bell.ring();
            }
        }
    }

    fn finish_closing(&mut self) {
        if !self.closing.is_empty() {
            self.connection.close_channels(&mut self.closing);
            let _ = self.connection.wire.flush();
        }
    }
}
