//! Input over several channels, where the link is long and fast.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::time::Duration;

use bsup::MAX_LANES;
use bsup_host::ssh::Transport::Ssh2;
use bsup_host::{Child, Host, Identity, Timeout};
use bsup_tests::{Fault, PASSWORD, Process, Relay, Rig, Server, Sudo, World, wait_until};
use rustix::process::Signal;

use crate::client;

const MIB: u64 = 1 << 20;

/// Enough for every lane to have had several turns, and for its window to have filled.
const EVERY_LANE_FILLS: u64 = 16 * MIB;

struct Far {
    server: Server,
    relay: Relay,
    host: Host,
}

impl Far {
    fn new(world: &World, config: &str) -> Self {
        let server = world.sshd().config(config).start();
        let relay = world.relay(server.port());
        relay.delay(Duration::from_millis(150));
        let host = Host::ssh_with(&client(Ssh2), relay.destination().parse().unwrap());
        Self {
            server,
            relay,
            host,
        }
    }

    fn channels(&self) -> usize {
        self.server.log().matches("Starting session").count()
    }
}

/// A run that saves its input, and a copy of what it has been given.
struct Upload {
    child: Child,
    sent: File,
}

impl Upload {
    fn start(host: &Host, identity: Identity) -> Self {
        let mut save = host.command("sh", Timeout::NONE);
        save.args(["-c", "cat >/tmp/received"]).identity(identity);
        Self {
            child: save.spawn(),
            sent: File::create("/tmp/sent").unwrap(),
        }
    }

    fn send(&mut self, len: u64) {
        let mut bytes = Vec::new();
        let random = File::open("/dev/urandom").unwrap();
        random.take(len).read_to_end(&mut bytes).unwrap();
        self.sent.write_all(&bytes).unwrap();
        io::copy(&mut &bytes[..], self.child.stdin.as_mut().unwrap()).unwrap();
    }

    /// Sends until `condition` holds, and then enough to go round all lanes.
    fn send_past(&mut self, what: &str, condition: impl Fn() -> bool) {
        wait_until(what, || {
            self.send(4 * MIB);
            condition()
        });
        self.send(EVERY_LANE_FILLS);
    }

    fn assert_arrives_whole(mut self) {
        self.child.stdin.take().unwrap().close();
        self.child.wait().unwrap().success().unwrap();
        assert!(fs::read("/tmp/sent").unwrap() == fs::read("/tmp/received").unwrap());
    }
}

#[test]
#[ignore = "needs tests/run"]
fn lanes_share_the_login_and_survive_new_keys() {
    Rig::real().run(|world| {
        let far = Far::new(world, "RekeyLimit 7M");
        let mut upload = Upload::start(&far.host, Identity::Root);
        upload.send_past("the lanes", || far.channels() == MAX_LANES);
        upload.assert_arrives_whole();
        let mut echo = far.host.command("echo", Timeout::NONE);
        assert_eq!(echo.identity(Identity::Root).read().unwrap(), "\n");
        assert_eq!((far.server.logins(), far.channels()), (1, MAX_LANES));
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_server_that_allows_fewer_channels_is_not_logged_in_to_again() {
    Rig::real().run(|world| {
        let far = Far::new(world, "MaxSessions 3");
        let mut upload = Upload::start(&far.host, Identity::Operator);
        let refusals = || far.server.log().matches("no more sessions").count();
        upload.send_past("the refusals", || refusals() == MAX_LANES - 3);
        upload.assert_arrives_whole();
        assert_eq!((far.server.logins(), far.channels()), (1, 3));
    });
}

#[test]
#[ignore = "needs tests/run"]
fn no_byte_is_lost_with_a_lane_or_with_all_of_them() {
    Rig::real().run(|world| {
        let far = Far::new(world, "");
        let mut upload = Upload::start(&far.host, Identity::Operator);
        upload.send_past("the lanes", || far.channels() == MAX_LANES);

        // Only a lane that is in use could break the connection by its end.
        let is_shim = |process: &Process| process.name.starts_with("bsup");
        let shims = Process::all().into_iter().filter(is_shim);
        let latest = shims.max_by_key(|shim| shim.pid.as_raw_nonzero()).unwrap();
        latest.signal(Signal::KILL);
        upload.send_past("new lanes", || far.channels() == 2 * MAX_LANES);
        assert_eq!(far.server.logins(), 2);

        far.relay.cause(Fault::Cut);
        upload.send_past("a third login", || far.server.logins() == 3);
        upload.assert_arrives_whole();
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_sudo_password_is_not_sent_again_for_a_lane() {
    Rig::real().run(|world| {
        world.sudo(Sudo::Password);
        let far = Far::new(world, "");
        let host = far.host.clone().sudo_password(PASSWORD);
        let mut upload = Upload::start(&host, Identity::Root);
        upload.send(EVERY_LANE_FILLS);
        upload.assert_arrives_whole();
        assert_eq!(far.channels(), 1);
    });
}
