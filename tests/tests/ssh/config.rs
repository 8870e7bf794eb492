//! ssh_config, against `ssh -G`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use bsup_host::ErrorKind::Config;
use bsup_host::ssh::Transport::{Auto, OpenSsh, Ssh2};
use bsup_host::ssh::{Description, Destination};
use bsup_tests::{Rig, World};

use crate::*;

const HOSTS: [&str; 6] = ["web1", "WEB2", "db.example", "root@web1", "db:2200", "0::1"];

/// `ssh -G` expands tokens in `UserKnownHostsFile`, and shows those of `IdentityFile` as written.
const DEFAULTS: &str = "\nMatch all\nIdentityFile /keys/last\n";

const CONFIGS: &[&str] = &[
    "",
    "Host web1\n HostName 10.0.0.1\n User deploy\n Port 2222\nHost *\n User other\n Port 1",
    "Host web? !web1\nUser a\nHost !db\nUser b\nHost WEB*\nUser c",
    "hOsT=web1\r\n\tUSER = \"a b\" # comment\r\n  port=23  \r\n# Port 24\r\nHost db\r\nuser 'c'",
    "Host *\nHostName %h.Example.COM",
    "Host web1\nIdentityFile /a\nIdentityFile \"/b c\"\nHost *\nIdentityFile /a\nIdentityFile /d\\ e",
    "HostName real\nHostKeyAlias alias\nUserKnownHostsFile ~/%h_%n_%p_%r_%u_%i_%k %d/%L_%l_%C_%% ${HOME}/x",
    "Include one two\nUser after",
    "Host db\nInclude conf.d/*.conf\nPort 5\nHost web1\nInclude /missing ~/.ssh/two",
    "Host web1\nHostName inner\nMatch host inner\nUser matched\nMatch originalhost web*,!web1\nPort 7",
    "Match user root\nPort 8\nMatch !user root localuser operator\nPort 9",
    "Host db\nUser x\nMatch user x host d?\nHostName found",
    "Match exec \"test %h = web1\"\nUser ran\nMatch !exec false host db\nUser negated",
    "Host web1\nHostName inner\nHost inner\nUser second-pass\nMatch final host inner\nPort 10",
    "Match canonical all\nUser never\nMatch !canonical\nPort 11",
    "Host web1\nProxyJump a,me@b:2\nHost db\nProxyCommand nc here\nHost w* d*\nProxyJump c",
    "Host web1\nProxyCommand none\nHost db\nProxyJump none\nHost w* db\nProxyJump c",
    "Include sites/*/config",
    "Host web1\nGlobalKnownHostsFile /g /h\nHost *\nGlobalKnownHostsFile /i",
];

fn write_includes(world: &World) {
    let operator = world.account("operator");
    operator.write(
        ".ssh/one",
        "Host web1\nHostName from-one\nInclude two\nPort 3",
    );
    operator.write(".ssh/two", "User from-two\nHost db*\nPort 4");
    operator.write(".ssh/conf.d/b.conf", "User b\nHost *\nHostName b");
    operator.write(".ssh/conf.d/a.conf", "User a");
    operator.write(".ssh/conf.d/.hidden.conf", "User hidden");
    operator.write(".ssh/sites/eu/config", "User eu");
    operator.write(".ssh/sites/eu-west/config", "User eu-west");
    std::os::unix::fs::symlink("/missing", operator.home().join(".ssh/conf.d/c.conf")).unwrap();
    let system = "Host db.*\nUser system\nPort 12\nIdentityFile /keys/system";
    world.write("/etc/ssh/ssh_config.d/site.conf", system, 0o644);
    world.write("/etc/ssh/ssh_config", "Include ssh_config.d/*.conf", 0o644);
}

fn assert_agrees_with_ssh(base: &Client, config: &str) {
    let clients = BOTH.map(|transport| base.clone().transport(transport));
    for host in HOSTS {
        let destination: Destination = host.parse().unwrap();
        let [ours, theirs] = clients.each_ref().map(|client| {
            let described = client.describe(&destination);
            let mut described: Description = described.unwrap_or_else(|e| panic!("{config}\n{e}"));
            described.transport = Auto;
            described.reason.clear();
            described
        });
        assert_eq!(ours, theirs, "{host} with:\n{config}");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn configs_resolve_as_with_ssh() {
    Rig::real().run(|world| {
        write_includes(world);
        for config in CONFIGS {
            let path = world.ssh_config(&format!("{config}{DEFAULTS}"));
            assert_agrees_with_ssh(&Client::default(), config);
            assert_agrees_with_ssh(&Client::default().config_file(path), config);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn random_configs_resolve_as_with_ssh() {
    Rig::real().run(|world| {
        write_includes(world);
        let lines = "Host *|Host web*|Host db !web1|Host inner|Host *.example|Host !db *|Host ::1|\
            Match all|Match final|Match host inner|Match host web*,!web2|Match originalhost db*|\
            Match user a|Match !user a|Match final user b|Match canonical host *.example|\
            HostName inner|HostName %h.example|HostName WEB1|User a|User b|Port 1|Port 2|\
            IdentityFile /a|IdentityFile /b|Include one|Include two|HostKeyAlias k|\
            UserKnownHostsFile /%h-%r-%p-%k|ProxyCommand nc|ProxyCommand none";
        let lines: Vec<_> = lines.split('|').collect();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let config = [(); 12]
                .map(|()| lines[random.usize(..lines.len())])
                .join("\n");
            world.ssh_config(&format!("{config}{DEFAULTS}"));
            assert_agrees_with_ssh(&Client::default(), &config);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn an_alias_from_an_include_and_a_match_block_logs_in_without_ssh() {
    Rig::real().run(|world| {
        let port = world.sshd().start().port();
        let key = world.keygen("/tmp/app-key", &["-t", "ed25519"]);
        world
            .account("app")
            .write(".ssh/authorized_keys", public(&key));
        let hosts = format!("Host web\nHostName 127.0.0.1\nPort {port}");
        world.account("operator").write(".ssh/hosts", hosts);
        world.ssh_config("Include hosts\nMatch host 127.*\nUser app\nIdentityFile /tmp/%r-key");
        assert_eq!(log_in(&client(OpenSsh), "web").unwrap(), "app");
        world.bind("/bin/false", "/usr/bin/ssh");
        assert_eq!(log_in(&client(Auto), "web").unwrap(), "app");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn what_only_ssh_can_honour_goes_to_ssh() {
    Rig::real().run(|world| {
        let server = world.sshd().start();
        let revoked = &server.public_keys()[0];
        fs::write("revoked", format!("{revoked}\n")).unwrap();
        world.ssh_config("RevokedHostKeys /tmp/revoked");
        assert_fails(
            &client(Auto),
            &server.destination(),
            bsup_host::ErrorKind::HostKey,
        );
        let described = client(Auto).describe(&"web".parse().unwrap()).unwrap();
        assert_eq!(described.transport, OpenSsh);
        assert_says(&described.reason, "RevokedHostKeys");

        for (config, words) in [("Prot 22", "prot"), ("Port many", "many"), ("User", "user")] {
            world.ssh_config(config);
            assert_says(
                &assert_fails(&client(Auto), &server.destination(), Config),
                words,
            );
        }
        let path = world.ssh_config("");
        fs::set_permissions(path, fs::Permissions::from_mode(0o666)).unwrap();
        assert_says(
            &assert_fails(&client(Auto), &server.destination(), Config),
            "permissions",
        );
        assert_fails(&client(Ssh2), &server.destination(), Config);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn security_keys_go_to_ssh() {
    Rig::real().run(|world| {
        let key = "sk-ssh-ed25519@openssh.com AAAAGnNrLXNzaC1lZDI1NTE5QG9wZW5zc2guY29tAAAAIAABAgME\
                   BQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4fAAAABHNzaDo=";
        fs::write("token.pub", key).unwrap();
        world.ssh_config("IdentityFile /tmp/token.pub");
        let described = client(Auto).describe(&"web".parse().unwrap()).unwrap();
        assert_says(&described.reason, "security key");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn uris_are_read_as_ssh_reads_them() {
    Rig::real().run(|_| {
        let uris = "app@web:23 web web/ web: web:23/ web.example. a%40b@web a;fingerprint=x@web \
                    [web] a@b@web @web web/path web:0 a%2@web";
        for uri in uris.split(' ').map(|rest| format!("ssh://{rest}")) {
            let ssh = Command::new("ssh").args(["-G", &uri]).output().unwrap();
            let parsed = uri.parse::<Destination>();
            assert_eq!(parsed.is_ok(), ssh.status.success(), "{uri}: {parsed:?}");
            if let Ok(destination) = parsed {
                let Description {
                    user, host, port, ..
                } = client(Ssh2).describe(&destination).unwrap();
                let expected = format!("\nuser {user}\nhostname {host}\nport {port}\n");
                assert_says(&String::from_utf8(ssh.stdout).unwrap(), &expected);
            }
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_match_exec_that_hangs_is_ended_at_the_timeout() {
    Rig::real().run(|world| {
        world.ssh_config("Match exec \"sleep 100; true\"\nPort 23");
        let timeout = std::time::Duration::from_millis(200);
        let failure = run_within(&client(Auto), "localhost", "true", b"", timeout).unwrap_err();
        assert_says(&failure.message, "Match exec");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn an_included_file_that_cannot_be_read_stops_every_transport() {
    Rig::real().run(|world| {
        world.write("/etc/ssh/closed", "ProxyJump bastion", 0o600);
        world.ssh_config("Include /etc/ssh/closed");
        assert!(
            !Command::new("ssh")
                .args(["-G", "web"])
                .output()
                .unwrap()
                .status
                .success()
        );
        for transport in BOTH {
            assert_says(
                &assert_fails(&client(transport), "127.0.0.1", Config),
                "closed",
            );
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn options_resolve_as_with_ssh() {
    Rig::real().run(|world| {
        let config = "Host web1\nHostName filed\nUser filed\nPort 2\nProxyCommand nc\n\
                      Match user given\nHostKeyAlias matched\nUserKnownHostsFile /%k";
        world.ssh_config(&format!("{config}{DEFAULTS}"));
        for options in [
            &["User=given", "user other", "Port = 23", "Port=24"][..],
            &["HostName=%h.example", "ProxyJump=a,b", "", "LogLevel=ERROR"],
            &[
                "IdentityFile=\"/a b\"",
                "IdentityFile /c",
                "ProxyCommand=none",
            ],
        ] {
            let client = options
                .iter()
                .copied()
                .fold(Client::default(), Client::option);
            assert_agrees_with_ssh(&client, &options.join("\n"));
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn options_do_not_apply_to_jump_hosts() {
    Rig::real().run(|world| {
        let [jump, target] = [(); 2].map(|()| world.sshd().start());
        let key = world.keygen("/tmp/app-key", &["-t", "ed25519"]);
        let app = world.account("app");
        app.write(".ssh/authorized_keys", public(&key));
        world.ssh_config(&format!(
            "Host jump\nHostName 127.0.0.1\nPort {}",
            jump.port()
        ));
        for transport in BOTH {
            let client = client(transport)
                .option("ProxyJump=jump")
                .option(format!("Port={}", target.port()))
                .option("User=app")
                .option("IdentityFile=/tmp/app-key");
            assert_eq!(log_in(&client, "127.0.0.1").unwrap(), "app");
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_bad_option_is_named_and_one_that_only_ssh_can_honour_goes_to_ssh() {
    Rig::real().run(|_| {
        for (option, words) in [
            ("prot=22", "prot"),
            ("Port=many", "many"),
            ("user", "user"),
            ("Host web", "Host"),
            ("Include /dev/null", "Include"),
            ("Port=1\nUser=b", "Port=1"),
        ] {
            for transport in [Auto, Ssh2, OpenSsh] {
                let client = client(transport).option(option);
                assert_says(&assert_fails(&client, "127.0.0.1:1", Config), words);
            }
        }
        let client = client(Auto).option("BindAddress=127.0.0.2");
        let described = client.describe(&"web".parse().unwrap()).unwrap();
        assert_eq!(described.transport, OpenSsh);
        assert_says(&described.reason, "BindAddress");
    });
}
