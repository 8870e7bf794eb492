//! How a connection passes from a new shim to the server that has the runs, seen from both sides.

use bsup::{Hello, ShimId, ToController};
use rustix::event::PollFlags;
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::Errno;

use super::controller::Controller;
use super::door::{self, Visit};
use super::lanes::Lanes;
use super::{Server, Wakeup, reap};
use crate::poll::PollSet;
use crate::sys::{self, Instant, Streams, stdin};
use crate::{keep, packets};

impl Server {
    /// Gives our connection to `shim`, and exits when that is done with it. Returns if it has gone.
    pub(super) fn hand_over(&mut self, shim: ShimId, hello: &Hello) {
        // A shim that was just exiting drops one visit, and is not there for the next.
        for _ in 0..2 {
            match door::offer_connection(shim, hello) {
                Ok(socket) if self.wait_for_byte(&socket) => {
                    self.door = None;
                    self.services.pool.dismiss();
                    self.wait_for_byte(&socket);
                    self.dismiss_workers();
                    sys::exit(0);
                }
                Ok(_) | Err(Errno::AGAIN | Errno::PIPE | Errno::CONNRESET) => {}
                Err(_) => return,
            }
        }
        // The old server is alive and has not answered. Only it can give its runs their input, so we
        // exit, and the controller logs in again.
        sys::exit(1);
    }

    /// Returns false if the socket is closed instead. A signal to end is obeyed meanwhile, and so is
    /// the end of a connection that is still ours.
    fn wait_for_byte(&self, socket: &OwnedFd) -> bool {
        loop {
            let mut set = PollSet::<Wakeup, 3>::new();
            set.add(socket.as_fd(), PollFlags::IN, Wakeup::Door);
            set.add(self.signals.as_fd(), PollFlags::IN, Wakeup::Signals);
            if self.door.is_some() {
                set.add(stdin(), PollFlags::RDHUP, Wakeup::Controller);
            }
            match set.wait(Instant::NEVER).first() {
                Some((Wakeup::Controller, _)) => sys::exit(0),
                Some((Wakeup::Door, _)) => {
                    return !packets::receive(socket.as_fd(), &mut [0]).bytes.is_empty();
                }
                _ if self.signals.next().is_some_and(keep::asks_to_stop) => sys::exit(0),
                _ => _ = reap(),
            }
        }
    }

    #[inline(never)]
    pub(super) fn answer_door(&mut self) {
        let generation = self.controller.hello.map_or(0, |hello| hello.generation);
        match self.door.as_mut().and_then(|door| door.answer(self.nonce)) {
            Some(Visit::Watch { id, cancel }) => self.slots.watch(id, cancel),
            Some(Visit::Handover {
                hello,
                streams,
                messenger,
            }) => {
                let is_wanted = hello.lane == 0 || self.controller.listening;
                if hello.generation < generation
                    || !is_wanted
                    || packets::send(messenger.as_fd(), b".", &[]).is_err()
                {
                    return;
                }
                match hello.lane {
                    0 => self.take_over(hello, streams, messenger),
                    lane => self.lanes.add(lane, streams, messenger),
                }
            }
            None => {}
        }
    }

    /// The old connection is closed here, so nothing that was still on its way can start.
    fn take_over(&mut self, hello: Hello, streams: Streams<OwnedFd>, messenger: OwnedFd) {
        if streams.install().is_err() {
            return;
        }
        self.lanes = Lanes::default();
        self.controller = Controller::new(Some(hello), Some(messenger));
        (self.decoder, self.closing_announced) = Default::default();
        self.leave_at = Instant::NEVER;
        self.slots.detach_all();
        self.services.store.vouch();
        self.services.outbox.start_over();
        self.services
            .outbox
            .announce(ToController::Welcome { resumed: true });
    }
}
