//! Getting to a server: addresses, proxies, jump hosts and the choice of transport.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::Duration;

use bsup_host::ErrorKind::{Config, Connect, Dropped, HostKey, Login};
use bsup_host::ssh::Transport::{Auto, OpenSsh, Ssh2};
use bsup_tests::{Fault, PASSWORD, Rig, Server, World, stdout_of, wait_until};

use crate::*;

/// A server on port 22 that every loopback address leads to.
fn target(world: &World) -> Server {
    let server = world.sshd().port(22).config("MaxStartups 100").start();
    let known = format!("127.0.1.*,::1,several {}", server.public_keys()[0]);
    world.write("/etc/ssh/ssh_known_hosts", known, 0o644);
    server
}

#[test]
#[ignore = "needs tests/run"]
fn a_port_that_is_closed_silent_or_hangs_up_is_unreachable() {
    Rig::real().run(|world| {
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let silent = silent.local_addr().unwrap().to_string();
        let full = world.sshd().config("MaxStartups 1").start();
        let occupant = TcpStream::connect(("127.0.0.1", full.port())).unwrap();
        occupant.peek(&mut [0]).unwrap();
        for transport in BOTH {
            let client = client(transport);
            let failure = run_within(&client, &silent, "true", b"", Duration::from_millis(300));
            let failure = failure.unwrap_err();
            assert_eq!(failure.kind, Connect);
            assert_says(&failure.message, "timed out");
            assert_says(&assert_fails(&client, "127.0.0.1:1", Connect), "refused");
            assert_says(
                &assert_fails(&client, "no-such.invalid", Connect),
                "resolve",
            );
            assert_fails(&client, &full.destination(), Dropped);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_server_that_is_not_ssh_or_sends_without_end_is_unreachable() {
    Rig::real().run(|_| {
        for nonsense in [
            "HTTP/1.1 400 Bad Request\r\n",
            "SSH-2.0-x\r\n\x7f\x7f\x7f\x7f\x7f",
        ] {
            let listener = TcpListener::bind("127.0.0.1:0").unwrap();
            let address = listener.local_addr().unwrap().to_string();
            let server = std::thread::spawn(move || {
                let mut stream = listener.accept().unwrap().0;
                drop(listener);
                while stream.write_all(nonsense.repeat(1000).as_bytes()).is_ok() {}
            });
            assert_fails(&client(Auto), &address, Connect);
            server.join().unwrap();
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn ipv6_and_names_with_several_addresses_work() {
    Rig::real().run(|world| {
        target(world);
        let one_address = world.sshd().config("ListenAddress 127.0.1.9").start();
        let hosts = "::1 several\n127.0.1.8 several\n127.0.1.9 several\n";
        world.write("/etc/hosts", hosts, 0o644);
        world.write("/etc/host.conf", "multi on\n", 0o644);
        let several = format!("several:{}", one_address.port());
        for transport in BOTH {
            world.ssh_config("Host several\nStrictHostKeyChecking accept-new");
            assert_logs_in(&client(transport), "[::1]:22");
            assert_logs_in(&client(transport), "0:0::1");
            assert_logs_in(&client(transport), &several);
            world.ssh_config("AddressFamily inet6");
            assert_fails(&client(transport), &several, Connect);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_proxy_command_carries_the_connection_and_explains_its_failure() {
    Rig::real().run(|world| {
        target(world);
        world.account("app").password(PASSWORD);
        let jump = world.sshd().config("PasswordAuthentication yes").start();
        world.ssh_config(&format!(
            "Host 127.0.1.1\nProxyCommand ssh -p {} -W %h:%p app@127.0.0.1\n\
             Host 127.0.1.2\nProxyCommand sh -c 'echo no route to %h >&2'",
            jump.port()
        ));
        for transport in BOTH {
            let client = client(transport).password(PASSWORD.into());
            assert_logs_in(&client, "127.0.1.1");
            assert_says(
                &assert_fails(&client, "127.0.1.2", Connect),
                "no route to 127.0.1.2",
            );
        }
        assert_eq!(jump.logins(), 2);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn one_connection_to_a_jump_host_carries_many_targets_and_is_replaced_when_lost() {
    Rig::real().run(|world| {
        let target = target(world);
        let jump = world.sshd().start();
        let relay = world.relay(jump.port());
        world.ssh_config(&format!(
            "Host 127.0.1.*\nProxyJump {}",
            relay.destination()
        ));
        let client = client(Ssh2);
        assert_all_log_in(&client, (1..=15).map(|host| format!("127.0.1.{host}")));
        assert_says(
            &assert_fails(&client, "127.0.1.1:1", Connect),
            "jump host can't reach",
        );
        assert_logs_in(&client, "127.0.1.1");
        assert_eq!((jump.logins(), target.logins()), (1, 16));

        relay.cause(Fault::Cut);
        assert_logs_in(&client, "127.0.1.1");
        assert_eq!(jump.logins(), 2);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_dead_target_does_not_hold_up_others_behind_the_jump_host() {
    Rig::real().run(|world| {
        target(world);
        let jump = world.sshd().config("LogLevel DEBUG1").start();
        world.ssh_config(&format!("Host 127.0.1.*\nProxyJump {}", jump.destination()));
        // With its backlog full, a listener lets connections hang.
        let dead = TcpListener::bind("127.0.1.1:9999").unwrap();
        rustix::net::listen(&dead, 0).unwrap();
        let _backlog = TcpStream::connect("127.0.1.1:9999").unwrap();
        let client = client(Ssh2);
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| log_in(&client, "127.0.1.1:9999"));
            wait_until("the jump host to try", || jump.log().contains("port 9999"));
            assert_logs_in(&client, "127.0.1.2");
            assert!(!waiting.is_finished());
            drop(dead);
            assert_eq!(waiting.join().unwrap().unwrap_err().kind, Connect);
        });
    });
}

#[test]
#[ignore = "needs tests/run"]
fn jump_hosts_chain_and_each_is_verified() {
    Rig::real().run(|world| {
        target(world);
        let (first, second) = (world.sshd().start(), world.dropbear(&[]));
        let stranger = world.sshd().untrusted().start();
        let through = |last: &str| {
            let first = first.destination();
            world.ssh_config(&format!("Host 127.0.1.1\nProxyJump {first},{last}"));
        };
        for transport in BOTH {
            through(&second.destination());
            assert_logs_in(&client(transport), "127.0.1.1");
            through(&stranger.destination());
            assert_fails(&client(transport), "127.0.1.1", HostKey);
            through(&format!("app@127.0.0.1:{}", second.port()));
            assert_fails(&client(transport), "127.0.1.1", Login);
        }
        assert_eq!((second.logins(), stranger.logins()), (2, 0));
        world.ssh_config("ProxyJump 127.0.1.2");
        assert_says(&assert_fails(&client(Auto), "127.0.1.1", Config), "loop");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn auto_turns_to_ssh_for_an_algorithm_that_libssh2_lacks() {
    Rig::real().run(|world| {
        let post_quantum = "KexAlgorithms sntrup761x25519-sha512@openssh.com";
        let demanding = world.sshd().config(post_quantum).start();
        assert_logs_in(&client(Auto), &demanding.destination());
        assert_fails(&client(Ssh2), &demanding.destination(), Config);

        let classical = world
            .sshd()
            .config("KexAlgorithms curve25519-sha256")
            .start();
        world.ssh_config(post_quantum);
        assert_logs_in(&client(Auto), &demanding.destination());
        assert_fails(&client(Auto), &classical.destination(), Config);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn algorithm_lists_choose_what_ssh_would() {
    Rig::real().run(|world| {
        let server = world.sshd().config("LogLevel DEBUG1").start();
        for config in [
            "KexAlgorithms -sntrup*,mlkem*,curve*\nCiphers -chacha*\nMACs -umac*",
            "KexAlgorithms ^ecdh-sha2-nistp521\nCiphers ^aes256-gcm@openssh.com",
            "KexAlgorithms diffie-hellman-group14-sha256\nCiphers aes192-ctr\nMACs hmac-sha2-512",
        ] {
            world.ssh_config(config);
            let [ours, theirs] = BOTH.map(|transport| {
                let before = server.log().len();
                assert_logs_in(&client(transport), &server.destination());
                let log = server.log();
                let chosen = log[before..].lines().filter(|line| line.contains("kex: "));
                chosen.map(String::from).collect::<Vec<_>>()
            });
            assert!(ours.len() >= 4, "{ours:?}");
            assert_eq!(ours, theirs);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn auto_uses_a_control_master_that_is_running() {
    Rig::real().run(|world| {
        let server = target(world);
        world.ssh_config("ControlMaster auto\nControlPath /tmp/master-%C\nControlPersist 60");
        assert_logs_in(&client(OpenSsh), "localhost");
        let chosen = || {
            client(Auto)
                .describe(&"localhost".parse().unwrap())
                .unwrap()
                .transport
        };
        assert_eq!(chosen(), Ssh2);
        let mut master = Command::new("ssh");
        master.args(["-N", "-oControlPersist=no", "localhost"]);
        let mut master = master.stdin(Stdio::null()).spawn().unwrap();
        wait_until("the master", || chosen() == OpenSsh);
        assert_logs_in(&client(Auto), "localhost");
        assert_eq!(server.logins(), 2);
        master.kill().unwrap();
        master.wait().unwrap();
    });
}

#[test]
#[ignore = "needs tests/run"]
fn an_account_that_runs_no_commands_is_refused_and_not_unreachable() {
    Rig::real().run(|world| {
        for config in ["ForceCommand /bin/false", "MaxSessions 0"] {
            let server = world.sshd().config(config).start();
            for transport in BOTH {
                assert_fails(&client(transport), &server.destination(), Login);
            }
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_jump_host_connection_that_has_gone_silent_is_replaced_and_keeps_its_tunnels() {
    Rig::real().run(|world| {
        target(world);
        let jump = world.sshd().start();
        world.ssh_config(&format!("Host 127.0.1.*\nProxyJump {}", jump.destination()));
        let client = client(Ssh2);
        let open = Host::ssh_with(&client, "127.0.1.1".parse().unwrap());
        let run = || {
            open.command("true", Timeout::after(PATIENCE))
                .run()
                .unwrap()
        };
        assert!(run().ok());

        let log = jump.log();
        let pid = log.split("User child is on pid ").nth(1).unwrap();
        let pid = pid.lines().next().unwrap().trim();
        let signal = |name| stdout_of(Command::new("kill").args([name, pid]));
        signal("-STOP");
        assert_logs_in(&client, "127.0.1.1");
        assert_logs_in(&client, "127.0.1.2");
        signal("-CONT");
        assert!(run().ok());
        assert_eq!(jump.logins(), 2);
    });
}
