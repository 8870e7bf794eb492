//! Choosing the system's ssh earns no penalty from a server that hands them out.

use std::fs;
use std::net::TcpStream;
use std::process::Command;

use bsup_host::ErrorKind::Login;
use bsup_host::ssh::Transport::{Auto, OpenSsh, Ssh2};
use bsup_tests::{PASSWORD, Rig, Server, stdout_of, wait_until};

use crate::credentials::{Agent, authorize};
use crate::*;

/// Logs in several times, as separate programs would, and counts the server's penalties.
fn penalties_after_logins(server: &Server, client: impl Fn() -> Client) -> usize {
    let connections = || server.log().matches("Connection from").count();
    let before = (connections(), server.logins());
    for _ in 0..4 {
        assert_logs_in(&client(), &server.destination());
    }
    let wasted = connections() - before.0 - (server.logins() - before.1);
    let penalties = || server.log().matches("penalty of").count();
    wait_until("the penalties to be logged", || penalties() >= wasted);
    penalties()
}

fn transport_for(server: &Server) -> Transport {
    let destination = server.destination().parse().unwrap();
    client(Auto).describe(&destination).unwrap().transport
}

#[test]
#[ignore = "needs tests/run"]
fn a_restricted_agent_key_earns_no_penalty_from_openssh_10() {
    Rig::real().run(|world| {
        let server = world.sshd().openssh_10().port(22).start();
        let key = world.keygen("/tmp/restricted", &["-t", "ed25519"]);
        authorize(world, &public(&key));
        world.ssh_config("IdentityAgent /tmp/agent");
        let agent = Agent::holding(&["-h", "127.0.0.1", "/tmp/restricted"]);
        assert_eq!(penalties_after_logins(&server, || client(Auto)), 0);
        drop(agent);

        let _agent = Agent::holding(&[key]);
        assert_eq!(transport_for(&server), Ssh2);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_type_of_key_that_libssh2_lacks_earns_no_penalty_from_openssh_10() {
    Rig::real().run(|world| {
        world.use_openssh_10(&["ssh", "ssh-keygen"]);
        let accepted = "PubkeyAcceptedAlgorithms +ssh-mldsa44-ed25519@openssh.com";
        let server = world.sshd().openssh_10().config(accepted).start();
        world.ssh_config(accepted);
        let path = "/home/operator/.ssh/id_mldsa44_ed25519";
        let key = world.keygen(path, &["-t", "mldsa44-ed25519"]);
        authorize(world, &public(&key));
        assert_eq!(penalties_after_logins(&server, || client(Auto)), 0);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_key_exchange_that_libssh2_lacks_is_tried_once_ever_on_openssh_10() {
    Rig::real().run(|world| {
        let only = "KexAlgorithms sntrup761x25519-sha512@openssh.com";
        let server = world.sshd().openssh_10().config(only).start();
        assert_eq!(transport_for(&server), Ssh2);
        assert_eq!(penalties_after_logins(&server, || client(Auto)), 1);
        assert_eq!(transport_for(&server), OpenSsh);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn gssapi_earns_no_penalty_from_openssh_10_with_or_without_a_ticket() {
    Rig::real().run(|world| {
        world.use_openssh_10(&["kadmin.local", "kdb5_util", "kinit", "klist", "krb5kdc"]);
        let realm = "[libdefaults]\ndefault_realm = TEST\nrdns = false\n\
            dns_canonicalize_hostname = false\nignore_acceptor_hostname = true\n\
            default_keytab_name = /tmp/keytab\ndefault_ccache_name = /tmp/tickets\n\
            [realms]\nTEST = {\nkdc = 127.0.0.1:8888\nkdc_listen = 8888\nkdc_tcp_listen = 8888\n\
            database_name = /tmp/principals\nkey_stash_file = /tmp/stash\n}\n";
        world.write("/etc/krb5.conf", realm, 0o644);
        let run = |line: &str| stdout_of(Command::new("sh").args(["-ec", line]));
        run("kdb5_util create -s -P master
             for name in operator host/127.0.0.1; do
                 kadmin.local -q \"addprinc -randkey $name\"; kadmin.local -q \"ktadd $name\"
             done");
        let mut kdc = Command::new("krb5kdc").arg("-n").spawn().unwrap();
        wait_until("the KDC", || TcpStream::connect("127.0.0.1:8888").is_ok());
        let methods = "GSSAPIAuthentication yes\nGSSAPIStrictAcceptorCheck no\n\
                       PasswordAuthentication yes";
        let server = world.sshd().openssh_10().config(methods).start();
        world.account("operator").password(PASSWORD);
        authorize(world, "");
        world.ssh_config("GSSAPIAuthentication yes");

        assert_eq!(transport_for(&server), Ssh2);
        let with_password = || client(Auto).password(PASSWORD.into());
        assert_eq!(penalties_after_logins(&server, with_password), 0);

        run("kinit -k operator");
        assert_eq!(penalties_after_logins(&server, || client(Auto)), 0);
        assert_says(&server.log(), "Accepted gssapi-with-mic");

        // Without klist only the server can tell, and it is asked before any key is offered.
        world
            .as_root(|| fs::remove_file("/usr/local/bin/klist"))
            .unwrap();
        assert!(penalties_after_logins(&server, || client(Auto)) <= 1);
        assert!(!server.log().contains("penalty: failed authentication"));
        kdc.kill().unwrap();
        kdc.wait().unwrap();
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_refused_key_is_not_offered_again_by_ssh_for_gssapi_with_no_ticket() {
    Rig::real().run(|world| {
        world.ssh_config("GSSAPIAuthentication yes");
        let server = world.sshd().config("GSSAPIAuthentication yes").start();
        let relay = world.relay(server.port());
        authorize(world, "");
        assert_fails(&client(Auto), &relay.destination(), Login);
        assert_eq!(relay.connections(), 1);
    });
}
