//! ssh's flags and options.

use crate::*;

#[test]
#[ignore = "needs tests/run"]
fn the_user_and_port_are_chosen_as_ssh_chooses_them() {
    with_server(|_, _| {
        for words in [
            "web",
            "-l a b@web",
            "b@web -l a",
            "-la -lb -p1 -p2 web",
            "-o User=a -l b -p 1 -oPort=2 web",
            "-o 'User=\"a\"' -o 'port 3' -p 4 b@web",
            "-4xTp 23 web -o HostName=other",
            "-p 1 ssh://a@web:2",
            "ssh://a@web:2 -p 1",
            "-- web -l a",
            "web -- -l a",
            "web true -l a",
            "-F /dev/zero -F none web",
        ] {
            let chosen = |ssh| {
                sh(&format!(
                    "{ssh} -G {words} | grep -E '^(user|hostname|port) '"
                ))
            };
            chosen("bsup-ssh").prints(&chosen("ssh").exits(0).stdout);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn flags_reach_the_login_on_both_transports() {
    with_server(|world, relay| {
        let key = world.keygen("/tmp/a \"key\"", &["-t", "ed25519"]);
        let public = std::fs::read(key.with_added_extension("pub")).unwrap();
        world.account("app").write(".ssh/authorized_keys", public);
        let port = relay.port();
        for transport in ["ssh2", "openssh"] {
            let ssh = format!("bsup-ssh --transport {transport}");
            let login = format!("-p {port} -l app -i missing -i 'a \"key\"' 127.0.0.1");
            let before = relay.connections();
            sh(&format!("{ssh} -6 -4 -J web {login} id -un"))
                .prints("app\n")
                .says("leaving out the key missing");
            assert_eq!(relay.connections(), before + 2);
            sh(&format!("{ssh} -4 -6 -o AddressFamily=inet web true")).exits(255);
            let sent =
                "-o SendEnv=GIT_PROTOCOL -o SendEnv=UNWANTED web 'echo $GIT_PROTOCOL$UNWANTED'";
            sh(&format!("GIT_PROTOCOL=a UNWANTED=b {ssh} {sent}")).prints("a\n");
        }
    });
}

#[test]
fn what_cannot_be_honoured_is_named_and_nothing_runs() {
    in_world(|_| {
        let ssh = format!("bsupctl ssh {PRETEND}");
        for words in [
            "-L 1:a:2",
            "-R 1:a:2",
            "-D 1",
            "-W a:2",
            "-N",
            "-f",
            "-X",
            "-M",
            "-E log",
            "-Z",
            "-p 0",
            "-4",
            "--json",
            "-o LocalForward=1",
            "-o ControlMaster=yes",
            "-o RemoteCommand=date",
            "-o SessionType=none",
            "-o RequestTTY=maybe",
            "-o PermitLocalCommand=yes",
        ] {
            sh(&format!("{ssh} -q {words} web touch /tmp/ran"))
                .exits(255)
                .says(words);
        }
        sh(&format!("{ssh} -s web netconf"))
            .exits(255)
            .says("netconf");
        sh(&format!("{ssh} --sudo-password-file x web true"))
            .exits(255)
            .says("add --sudo");
        sh("bsupctl -v ssh").exits(255).says("HOST");
        sh("bsupctl ssh -l '$(touch ran)' web true")
            .exits(255)
            .says("is not a host");
        sh("bsupctl ssh --transport ssh2 -o Prot=1 web true")
            .exits(255)
            .says("Prot");
        assert!(!std::fs::exists("/tmp/ran").unwrap());
        sh(&format!("{ssh} -x -oForwardX11=yes -T web echo '$LC_HOST'")).prints("web\n");
        sh("bsupctl ssh -V").exits(0);
    });
}

#[test]
fn an_interactive_session_is_refused() {
    in_world(|_| {
        let at_terminal = |words| {
            let ran = sh(&format!(
                "script -qec \"bsupctl ssh {PRETEND} {words}\" /dev/null"
            ));
            (
                ran.code.unwrap(),
                ran.stdout.contains("no interactive sessions"),
            )
        };
        assert_eq!(at_terminal("web"), (255, true));
        assert_eq!(at_terminal("-t web true"), (255, true));
        assert_eq!(at_terminal("-ttn web test -t 1"), (0, false));
        assert_eq!(at_terminal("web test -t 1"), (1, false));
    });
}

#[test]
#[ignore = "needs tests/run"]
fn control_persist_keeps_a_login_until_it_is_stopped_but_no_sudo() {
    with_server(|_, relay| {
        let ssh = "bsup-ssh -o ControlMaster=auto -o ControlPersist=1M -S /tmp/master";
        sh(&format!("{ssh} -O check web")).exits(255);
        sh(&format!(
            "{ssh} web true && {ssh} web true && {ssh} -O check web"
        ))
        .exits(0);
        assert_eq!(relay.connections(), 1);
        sh(&format!("{ssh} -O exit web && {ssh} web true")).exits(0);
        assert_eq!(relay.connections(), 2);
        sh("bsup-ssh -O check web && bsup-ssh -O stop web").exits(0);
        for flags in [SUDO, "--persist 0"] {
            sh(&format!("{ssh} {flags} web true")).exits(0);
            sh(&format!("{ssh} -O check web")).exits(255);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn every_call_gives_its_connection_back() {
    with_server(|_, relay| {
        sh("for _ in $(seq 40); do bsup-ssh --persist 1m web echo || exit; done").exits(0);
        assert_eq!(relay.connections(), 1);
    });
}
