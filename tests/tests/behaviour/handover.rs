//! A new shim hands its connection to the one that has the runs, which must refuse some offers.

use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::{Child, Stdio};

use bsup::{Decoder, Hello, Nonce, Sentinel, ShimId, Slot, ToController, ToShim, Writer};
use bsup_tests::{Process, Rig, World, wait_until};
use rustix::net::{
    AddressFamily, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketType,
};
use rustix::process::Pid;

use crate::support::embedded_shim;

/// A controller's end of the streams of one shim.
struct Connection {
    shim: Child,
    nonce: Nonce,
}

/// What a shim has to say when it has no runs.
#[derive(Debug, PartialEq)]
enum Heard {
    Heartbeat,
    Welcome { resumed: bool },
    End,
}

fn hello(generation: u64, resume: Option<Nonce>) -> Hello {
    Hello {
        version: bsup::VERSION,
        generation,
        resume,
        ..Hello::default()
    }
}

impl Connection {
    fn open(command: &mut std::process::Command, hello: Hello) -> Self {
        let command = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let (mut shim, mut greeting) = (command.spawn().unwrap(), [0; Sentinel::LEN]);
        let stdout = shim.stdout.as_mut().unwrap();
        stdout.read_exact(&mut greeting).unwrap();
        let nonce = Sentinel::decode(&greeting).unwrap().nonce;
        shim.stdin.as_mut().unwrap().write_all(&nonce).unwrap();
        let mut connection = Self { shim, nonce };
        connection.send(ToShim::Hello(hello));
        connection
    }

    /// The first connection to a new shim, once that is serving.
    fn first(world: &World) -> Self {
        let mut first = Self::open(&mut embedded_shim(world), hello(1, None));
        first.assert_is_served();
        first
    }

    fn send(&mut self, message: ToShim) {
        let stdin = self.shim.stdin.as_mut().unwrap();
        message.encode(Slot::default(), &mut |header, payload| {
            stdin.write_all(&[&header, payload].concat()).unwrap();
        });
    }

    fn hear(&mut self) -> Heard {
        let (mut decoder, mut byte) = (Decoder::default(), [0]);
        while self.shim.stdout.as_mut().unwrap().read(&mut byte).unwrap() == 1 {
            if let Some(piece) = decoder.next(&mut &byte[..]).unwrap() {
                return match ToController::decode(piece).unwrap() {
                    ToController::Heartbeat => Heard::Heartbeat,
                    ToController::Welcome { resumed } => Heard::Welcome { resumed },
                    other => panic!("{other:?}"),
                };
            }
        }
        Heard::End
    }

    #[track_caller]
    fn assert_is_served(&mut self) {
        self.send(ToShim::Ping);
        assert_eq!(self.hear(), Heard::Heartbeat);
    }

    /// Ends the input, and gives the exit code of the shim that was started for it.
    fn close(mut self) -> Option<i32> {
        self.shim.wait().unwrap().code()
    }

    /// Does what a new shim does to offer its streams, and returns the socket for the answer.
    fn offer(&self, hello: Hello, streams: &[BorrowedFd]) -> OwnedFd {
        let name = format!("bsup-shim-{:016x}", ShimId::of(self.nonce).0);
        let address = SocketAddrUnix::new_abstract_name(name.as_bytes()).unwrap();
        let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::SEQPACKET, None).unwrap();
        rustix::net::connect(&socket, &address).unwrap();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        assert!(streams.is_empty() || control.push(SendAncillaryMessage::ScmRights(streams)));
        let mut message = Writer::default();
        let parts = [IoSlice::new(message.field(1, &hello).as_bytes())];
        rustix::net::sendmsg(&socket, &parts, &mut control, SendFlags::empty()).unwrap();
        socket
    }
}

/// A shim answers an offer with one byte if it takes it, and otherwise hangs up.
fn was_taken(offer: &OwnedFd) -> bool {
    rustix::io::read(offer, &mut [0]).unwrap() == 1
}

fn null() -> std::fs::File {
    std::fs::File::open("/dev/null").unwrap()
}

#[test]
fn a_late_hello_with_a_lower_count_does_not_displace_a_newer_connection() {
    Rig::stub().run(|world| {
        let mut shim = embedded_shim(world);
        let mut first = Connection::open(&mut shim, hello(1, None));
        first.assert_is_served();
        let mut third = Connection::open(&mut shim, hello(3, Some(first.nonce)));
        assert_eq!(third.hear(), Heard::Welcome { resumed: true });
        assert_eq!(first.hear(), Heard::End);

        let mut second = Connection::open(&mut shim, hello(2, Some(first.nonce)));
        assert_eq!(second.hear(), Heard::End);
        assert_eq!(second.close(), Some(1));
        third.assert_is_served();
        assert_eq!([third.close(), first.close()], [Some(0); 2]);
    });
}

#[test]
fn a_handover_that_lacks_a_stream_or_the_secret_is_refused() {
    Rig::stub().run(|world| {
        let (mut first, null) = (Connection::first(world), null());
        let (streams, rightful) = ([null.as_fd(); 3], hello(2, Some(first.nonce)));
        for count in 0..3 {
            assert!(!was_taken(&first.offer(rightful, &streams[..count])));
            first.assert_is_served();
        }
        // The socket's name gives away a part of the nonce.
        let mut guess = first.nonce;
        guess[15] ^= 1;
        assert!(!was_taken(&first.offer(hello(2, Some(guess)), &streams)));
        first.assert_is_served();

        assert!(was_taken(&first.offer(rightful, &streams)));
        assert_eq!(first.hear(), Heard::End);
        first.close();
    });
}

#[test]
fn a_handover_waits_without_spinning_until_there_are_descriptors_for_it() {
    Rig::stub().run(|world| {
        let (mut first, null) = (Connection::first(world), null());
        let pid = Pid::from_child(&first.shim);
        let shim = || Process::with_id(pid).unwrap();
        let offer = shim().with_descriptor_limit(4, || {
            let offer = first.offer(hello(2, Some(first.nonce)), &[null.as_fd(); 3]);
            first.assert_is_served();
            // The offer keeps the socket readable, so a shim that kept polling it would never sleep.
            wait_until("the shim to sleep", || shim().state == 'S');
            offer
        });
        assert!(was_taken(&offer));
        first.close();
    });
}
