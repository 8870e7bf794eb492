//! A connection is used again only where a new one would lead to the same place and be let in.

use std::fs;

use bsup_tests::{Process, Server};
use rustix::process::Signal;

use crate::support::sh;
use crate::{in_world, line, run};

/// Each way to resolve a host and to reach it: flags, and a line of ssh_config. Only the system's
/// ssh understands the last one.
const WAYS: [(&str, &str); 3] = [
    ("--transport ssh2", ""),
    ("--transport openssh", ""),
    ("", "BindAddress 127.0.0.1"),
];

fn each_way(test: impl Fn(&bsup_tests::World, &Server, &str, &str)) {
    in_world(|world| {
        for (flags, config) in WAYS {
            let server = world.sshd().config("AcceptEnv STAGE").start();
            world.ssh_config(config);
            test(
                world,
                &server,
                &format!("{} {flags}", server.destination()),
                config,
            );
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_changed_ssh_config_or_sent_variable_is_obeyed_on_the_next_call() {
    each_way(|world, server, host, config| {
        let stage = |before: &str| sh(&format!("{before} {}", line(host, "-c 'echo $STAGE'")));
        for value in ["test", "live", "test"] {
            world.ssh_config(&format!("{config}\nSetEnv STAGE={value}"));
            stage("").prints(&format!("{value}\n"));
        }
        assert_eq!(server.logins(), 2, "{host}");
        world.ssh_config(&format!("{config}\nSendEnv STAGE"));
        stage("STAGE=one").prints("one\n");
        stage("STAGE=two").prints("two\n");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_host_key_that_is_revoked_or_removed_is_refused_on_the_next_call() {
    each_way(|_, server, host, _| {
        let key = &server.public_keys()[0];
        let changes = [
            format!("echo '@revoked * {key}' >>~/.ssh/known_hosts"),
            format!("ssh-keygen -R '[127.0.0.1]:{}'", server.port()),
        ];
        sh("cp ~/.ssh/known_hosts saved").exits(0);
        for change in changes {
            run(host, "-- true").exits(0);
            let logins = server.logins();
            sh(&format!("echo 'elsewhere {key}' >>~/.ssh/known_hosts"));
            run(host, "-- true").exits(0);
            assert_eq!(
                server.logins(),
                logins,
                "another host's key changes nothing"
            );
            sh(&change).exits(0);
            run(host, "-- true").exits(125).says("key");
            sh("cp saved ~/.ssh/known_hosts").exits(0);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_list_of_revoked_host_keys_is_obeyed_on_the_next_call() {
    in_world(|world| {
        let server = world.sshd().start();
        fs::write("revoked", "").unwrap();
        world.ssh_config("RevokedHostKeys /tmp/revoked");
        (0..2).for_each(|_| _ = run(&server.destination(), "-- true").exits(0));
        assert_eq!(server.logins(), 1);
        fs::write("revoked", &server.public_keys()[0]).unwrap();
        run(&server.destination(), "-- true").exits(125);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_key_that_the_caller_no_longer_has_opens_nothing() {
    each_way(|_, server, host, _| {
        run(host, "-- true").exits(0);
        sh("mv ~/.ssh/id_ed25519 key").exits(0);
        run(host, "-- true").exits(125);

        sh("ssh-agent -a agent >/dev/null 2>&1; SSH_AUTH_SOCK=agent ssh-add key").exits(0);
        let with_agent = format!("SSH_AUTH_SOCK=agent {}", line(host, "-- true"));
        (0..2).for_each(|_| _ = sh(&with_agent).exits(0));
        assert_eq!(server.logins(), 2, "{host}");
        run(host, "-- true").exits(125);
        sh("SSH_AUTH_SOCK=agent ssh-add -D").exits(0);
        sh(&with_agent).exits(125);

        let agent = Process::wait_for("ssh-agent -a agent");
        agent.signal(Signal::TERM);
        agent.wait_gone();
        sh("rm -f agent; mv key ~/.ssh/id_ed25519").exits(0);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn each_call_has_its_own_directory_and_its_own_proxy() {
    in_world(|world| {
        let servers = [world.sshd().start(), world.sshd().start()];
        let keys = servers
            .each_ref()
            .map(|it| format!("web {}\n", it.public_keys()[0]));
        let config = "IdentityFile key\nUserKnownHostsFile known\n\
                      ProxyCommand socat - TCP:127.0.0.1:$PORT";
        // The broker starts elsewhere, and with neither the key nor the variable.
        run(&servers[0].destination(), "-- true").exits(0);
        sh("mkdir with without; mv ~/.ssh/id_ed25519 with/key").exits(0);
        for folder in ["with", "without"] {
            fs::write(format!("{folder}/config"), config).unwrap();
            fs::write(format!("{folder}/known"), keys.concat()).unwrap();
        }
        let call = |folder, server: &Server| {
            let line = line(
                "web",
                "-F config --transport ssh2 -c 'echo ${SSH_CONNECTION##* }'",
            );
            sh(&format!("cd {folder}; PORT={} {line}", server.port()))
        };
        for server in servers.iter().chain(&servers) {
            call("with", server).prints(&format!("{}\n", server.port()));
        }
        call("without", &servers[0]).exits(125);
        assert_eq!(servers.map(|server| server.logins()), [2, 1]);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_call_logs_in_to_its_jump_host_once_and_that_hosts_key_can_be_revoked() {
    in_world(|world| {
        let (jump, target) = (world.sshd().start(), world.sshd().start());
        let config = "StrictHostKeyChecking accept-new\nProxyJump";
        world.ssh_config(&format!("Host 127.0.1.*\n{config} {}", jump.destination()));
        let hosts = &format!("'127.0.1.[1-3]:{}' -n -f 1", target.port());
        (0..2).for_each(|_| _ = run(hosts, "-- true").exits(0));
        assert_eq!((jump.logins(), target.logins()), (1, 3));
        let key = &jump.public_keys()[0];
        sh(&format!("echo '@revoked * {key}' >>~/.ssh/known_hosts"));
        run(hosts, "-- true").exits(125).says("jump host");
    });
}
