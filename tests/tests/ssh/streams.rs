//! The bytes that a connection carries.

use bsup_host::ssh::Transport::Ssh2;
use bsup_tests::{Direction, Rig, wait_until};

use crate::*;

#[track_caller]
fn assert_echoes(client: &Client, destination: &str, size: usize) {
    let mut input = vec![0; size];
    fastrand::fill(&mut input);
    let output = run_within(client, destination, "cat", &input, PATIENCE).unwrap();
    let same = std::iter::zip(&input, &output)
        .take_while(|(a, b)| a == b)
        .count();
    assert_eq!((output.len(), same), (size, size), "{client:?}");
}

#[test]
#[ignore = "needs tests/run"]
fn bulk_survives_new_keys_compression_dropbear_and_a_jump_host() {
    Rig::real().run(|world| {
        let rekeying = world.sshd().config("RekeyLimit 256K").start();
        let dropbear = world.dropbear(&[]);
        for config in [
            String::new(),
            "Ciphers aes128-ctr\nCompression yes".into(),
            format!("Host 127.0.0.1\nProxyJump localhost:{}", rekeying.port()),
        ] {
            println!("{config}");
            world.ssh_config(&config);
            let client = client(Ssh2);
            std::thread::scope(|scope| {
                scope.spawn(|| assert_echoes(&client, &rekeying.destination(), 5 << 20));
                assert_echoes(&client, &dropbear.destination(), 5 << 20);
            });
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn compression_works_both_ways_unless_ssh2_is_insisted_on() {
    Rig::real().run(|world| {
        let relay = world.relay(world.sshd().start().port());
        world.ssh_config("Compression yes");
        let zeros = vec![0; 4 << 20];
        for (transport, expected) in [(Transport::Auto, [true, true]), (Ssh2, [true, false])] {
            let (client, host) = (client(transport), relay.destination());
            assert!(run_within(&client, &host, "cat", &zeros, PATIENCE).unwrap() == zeros);
            let carried = [Direction::Up, Direction::Down].map(|way| relay.carried(way));
            assert_eq!(carried.map(|bytes| bytes < 1 << 20), expected);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn packets_may_arrive_a_byte_at_a_time() {
    Rig::real().run(|world| {
        let server = world.sshd().start();
        assert_logs_in(&client(Ssh2), &server.destination());
        let relay = world.relay(server.port());
        relay.split();
        assert_echoes(&client(Ssh2), &relay.destination(), 1000);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn settings_for_interactive_logins_leave_the_pipe_alone() {
    Rig::real().run(|world| {
        world.write("/etc/banner", "Authorised use only\n", 0o644);
        let server = world.sshd().config("Banner /etc/banner").start();
        world.ssh_config(&format!(
            "RequestTTY force\nRemoteCommand tmux attach\nSessionType none\nStdinNull yes\n\
             ForkAfterAuthentication yes\nPermitLocalCommand yes\nLocalCommand echo hello\n\
             LocalForward 127.0.0.1:{} localhost:1\nExitOnForwardFailure yes\nLogLevel QUIET",
            server.port()
        ));
        for transport in BOTH {
            assert_echoes(&client(transport), &server.destination(), 100_000);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn variables_reach_a_server_that_accepts_them() {
    Rig::real().run(|world| {
        let server = world.sshd().config("AcceptEnv LC_*").start();
        world.ssh_config("SetEnv LC_A=\"one two\" UNWELCOME=1 LC_B=3 ALSO_UNWELCOME=1");
        for transport in BOTH {
            let (client, script) = (client(transport), "echo $LC_A $LC_B");
            let output = run_within(&client, &server.destination(), script, b"", PATIENCE);
            assert_eq!(output.unwrap(), b"one two 3\n");
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn the_server_logs_an_orderly_end() {
    Rig::real().run(|world| {
        let (jump, server) = (world.sshd().start(), world.sshd().start());
        world.ssh_config(&format!(
            "Host 127.0.0.1\nProxyJump localhost:{}",
            jump.port()
        ));
        assert_logs_in(&client(Ssh2), &server.destination());
        for server in [jump, server] {
            wait_until("the goodbye", || server.log().contains(":11: done"));
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_window_that_has_been_widened_survives_new_keys() {
    Rig::real().run(|world| {
        let relay = world.relay(world.sshd().config("RekeyLimit 1500K").start().port());
        relay.delay(Duration::from_millis(40));
        let (client, script) = (client(Ssh2), "head -c 16M /dev/zero");
        let output = run_within(&client, &relay.destination(), script, b"", PATIENCE);
        assert!(output.unwrap() == vec![0; 16 << 20]);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn small_packets_and_constant_new_keys_are_not_taken_for_a_flood() {
    Rig::real().run(|world| {
        let server = world.sshd().config("RekeyLimit 16K").start();
        let script = "i=0; while [ $((i += 1)) -le 100000 ]; do echo; done; head -c 8M /dev/zero";
        let output = run_within(&client(Ssh2), &server.destination(), script, b"", PATIENCE);
        assert_eq!(output.unwrap().len(), 100_000 + (8 << 20));
    });
}
