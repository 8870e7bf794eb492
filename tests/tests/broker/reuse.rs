//! What is kept, for how long, and that a call is the same with it.

use std::fs;
use std::time::Duration;

use bsup_host::broker::{self, Broker};
use bsup_host::{Host, Identity};
use bsup_tests::{PASSWORD, PATIENCE, Process, Sudo, wait_until};

use crate::support::{in_world as in_stub_world, run_on, sh, start};
use crate::{TRANSPORTS, WHICH_SHIM, broker_process, in_world, line, run, status};

#[test]
#[ignore = "needs tests/run"]
fn later_calls_use_the_same_login_and_shim_even_an_elevated_one() {
    in_world(|world| {
        world.sudo(Sudo::Password);
        fs::write("password", PASSWORD).unwrap();
        for server in [world.sshd().start(), world.dropbear(&[])] {
            for transport in TRANSPORTS {
                let host = &format!("{} --transport {transport}", server.destination());
                let before = server.logins();
                let plain = run(host, WHICH_SHIM).exits(0).stdout;
                run(host, "--sudo -- true").exits(125).says("sudo refused");
                let flags = format!("--sudo --sudo-password-file password {WHICH_SHIM}");
                let elevated = run(host, &flags).exits(0).stdout;
                assert_ne!(plain, elevated);
                let logins = server.logins();
                for _ in 0..3 {
                    run(host, WHICH_SHIM).prints(&plain);
                    run(host, &format!("--sudo {WHICH_SHIM}")).prints(&elevated);
                }
                assert_eq!(server.logins(), logins, "{transport}");
                assert!(transport == "openssh" || logins == before + 1);
            }
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn every_subcommand_that_connects_shares_the_login_but_for_those_that_test_it() {
    in_world(|world| {
        let server = world.sshd().start();
        let script = "set -e; export BSUP_PERSIST=10m; mkdir tree; echo data >tree/file
            bsupctl put -w $H tree/file /tmp/copy; bsupctl get -w $H /tmp/copy got
            bsupctl sync -w $H tree /tmp/tree2; bsupctl ssh -p ${H##*:} ${H%:*} cat /tmp/copy
            for _ in 1 2; do echo '{\"argv\":[\"true\"]}' | bsupctl batch -w $H >/dev/null; done
            bsupctl run -n -w $H --job named -- echo named; bsupctl attach named
            bsupctl jobs -w $H >/dev/null";
        let host = server.destination();
        let ran = sh(&format!("H={host}; {script}")).exits(0);
        assert!(ran.stdout.ends_with("data\nnamed\nnamed\n"), "{ran:?}");
        // `bsupctl ssh` names the port in another way, which is another route.
        assert!(server.logins() <= 2, "{}", server.log());
        let before = server.logins();
        sh(&format!("bsupctl doctor -w {host} --persist 1m")).exits(0);
        sh(&format!("bsupctl push -w {host} --persist 1m")).exits(0);
        assert_eq!(server.logins(), before + 2);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn nothing_is_kept_or_used_unasked() {
    in_world(|world| {
        let server = world.sshd().start();
        let host = &server.destination();
        let unasked = [
            format!("bsupctl run -w {host} -- true"),
            format!("BSUP_PERSIST= bsupctl run -w {host} -- true"),
            format!("BSUP_PERSIST=1m bsupctl run -w {host} --persist 0 -- true"),
        ];
        unasked.iter().for_each(|line| _ = sh(line).exits(0));
        sh("bsupctl broker status").exits(1).prints("");
        run(host, "-- true").exits(0);
        unasked.iter().for_each(|line| _ = sh(line).exits(0));
        assert_eq!((server.logins(), status().kept.len()), (7, 1));
        sh(&format!("BSUP_PERSIST=yes bsupctl run -w {host} -- true"))
            .exits(2)
            .says("BSUP_PERSIST is \"yes\"");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn streams_exit_codes_and_signals_pass_through_a_kept_connection() {
    in_world(|world| {
        let server = world.sshd().start();
        sh("head -c 12M /dev/urandom >data").exits(0);
        for transport in TRANSPORTS {
            let host = &format!("{} --transport {transport}", server.destination());
            let shim = run(host, WHICH_SHIM).stdout;
            run(host, "-- cat <data | cmp - data").exits(0);
            run(host, "-c 'echo out; echo err >&2; exit 7'")
                .exits(7)
                .prints("out\n")
                .says("err\n");
            let running = start(&format!("exec {}", line(host, "-- sleep 100")));
            let sleep = Process::wait_for("sleep 100");
            running.signal(rustix::process::Signal::INT);
            running.wait().exits(130);
            sleep.wait_gone();
            run(host, WHICH_SHIM).prints(&shim);
        }
        assert_eq!(server.logins(), 2);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_login_that_runs_no_shell_fails_in_the_same_words() {
    in_world(|world| {
        let forced = world.sshd().config("ForceCommand echo closed >&2").start();
        let stranger = world.sshd().untrusted().start();
        for host in [
            forced.destination(),
            stranger.destination(),
            "127.0.0.1:1".into(),
        ] {
            let alone = sh(&format!("bsupctl run -w {host} -- true"));
            let brokered = run(&host, "-- true");
            assert!(alone.code > Some(0), "{alone:?}");
            assert_eq!((brokered.code, brokered.stderr), (alone.code, alone.stderr));
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn the_broker_closes_what_has_had_its_time_and_then_exits() {
    in_world(|world| {
        let host = &world.sshd().start().destination();
        run(host, "-- true").exits(0);
        let broker = broker_process();
        let listed = sh("bsupctl broker status").exits(0).stdout;
        assert!(
            listed.contains(&format!("1 idle, 0 in use\n  {host}, as the operator: 9m")),
            "{listed}"
        );
        let json = sh("bsupctl broker status --json").json().remove(0);
        assert_eq!(json["kept"][0]["host"], **host);
        // The last call says how long it is kept.
        sh(&format!("bsupctl run -w {host} --persist 100ms -- true")).exits(0);
        broker.wait_gone();
        wait_until("the shim to leave", || Process::named("bsup").is_empty());
        sh("ls /tmp/bsup-sockets-*").prints("");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn idle_hosts_take_no_thread_and_answer_their_servers_keep_alives() {
    in_world(|world| {
        let config =
            "ClientAliveInterval 1\nClientAliveCountMax 2\nLogLevel DEBUG1\nMaxStartups 99";
        let server = world.sshd().config(config).start();
        world.ssh_config("StrictHostKeyChecking accept-new");
        let hosts = &format!("'127.0.0.[1-12]:{}'", server.port());
        run(hosts, "-n -- true").exits(0);
        assert_eq!(status().kept.len(), 12);
        let broker = broker_process();
        wait_until("one thread", || broker.usage().unwrap().threads == 1);
        let answered = || server.log().matches("for keepalive").count();
        wait_until("many keep-alives", || answered() >= 4 * 12);
        run(hosts, "-n -- true").exits(0);
        assert_eq!(server.logins(), 12);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn the_library_shares_the_broker_and_keeps_to_its_maximum_age() {
    in_world(|world| {
        let server = world.sshd().start();
        let host = || {
            Host::ssh(&server.destination())
                .unwrap()
                .persist(&Broker::default(), PATIENCE)
        };
        let shim_of = |host: Host| {
            host.command("sh", PATIENCE)
                .args(["-c", "echo $PPID"])
                .read()
        };
        assert!(!host().is_persisted());
        let first = run(&server.destination(), WHICH_SHIM).stdout;
        assert_eq!(shim_of(host()).unwrap(), first);
        wait_until("it to be given back", || !status().kept.is_empty());
        assert_eq!(server.logins(), 1);

        assert_ne!(
            shim_of(host().max_age(Duration::from_millis(1))).unwrap(),
            first
        );
        assert_eq!(server.logins(), 2);
        wait_until("it to be closed", || status().in_use == 0);
        assert_eq!(status().kept.len(), 1, "what is too old is not kept");

        let closed = host();
        closed.connect_as(Identity::Root).unwrap();
        closed.close();
        assert_eq!(status().kept.len(), 1, "what is closed is not kept");
        assert!(host().forget_persisted());
        assert!(!host().is_persisted());
    });
}

#[test]
fn a_wrapper_is_kept_for_calls_with_the_same_environment_and_directory() {
    in_stub_world(|_| {
        let flags = format!("--persist 1m {WHICH_SHIM}");
        let first = run_on("a", &flags).exits(0).stdout;
        run_on("a", &flags).prints(&first);
        assert_ne!(run_on("b", &flags).exits(0).stdout, first);
        let again = format!("bsupctl run {} -w a {flags}", crate::support::PRETEND);
        for change in ["export CONTEXT=staging", "cd /"] {
            assert_ne!(sh(&format!("{change}; {again}")).exits(0).stdout, first);
        }
        sh(&format!("cd /; cd /tmp; (true; {again})")).prints(&first);
        broker::stop().unwrap();
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_local_sudo_is_kept_while_the_caller_is_the_same() {
    in_world(|world| {
        world.sudo(Sudo::Password);
        fs::write("password", PASSWORD).unwrap();
        let run = "bsupctl run --local --persist 1m --sudo";
        sh(&format!("{run} --sudo-password-file password -- id -un")).prints("root\n");
        sh(&format!("{run} -- id -un")).prints("root\n");
        sh(&format!("umask 077; {run} -- id -un")).exits(125);
    });
}
