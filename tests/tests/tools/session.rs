//! The shell, the streams and the exit code.

use rustix::process::Signal;

use crate::*;

#[test]
#[ignore = "needs tests/run"]
fn a_command_has_the_output_and_exit_code_that_ssh_gives_it() {
    with_server(|world, _| {
        let operator = world.account("operator").shell("/bin/bash");
        operator.write(".bashrc", "greet() { echo hello $1; }");
        operator.write(".profile", "GREETING=profile");
        let lines = [
            "$ssh web echo 'a  b' '\"c  d\"' -n -- '$USER ~ {1,2}' $'\\xff' | od -c",
            "$ssh web 'greet you; pwd; umask; echo $SHELL $SHLVL $GREETING; env | cut -d= -f1 | sort'",
            "$ssh web 'echo out; echo err >&2; exit 3' 2>&1 >/dev/null",
            "$ssh web no-such-program",
            "$ssh web 'kill -9 $$'",
            "$ssh web '(sleep 1.3; echo late) & echo early'",
            "$ssh web 'head -c 20000000 /dev/zero' | wc -c",
            "$ssh web yes | head -n 1",
            "printf 'a\\0b' | $ssh web od -c",
            "yes | $ssh web head -n 1",
            "echo kept | { $ssh -n web cat; echo then; cat; }",
            "echo 'echo $GREETING' | $ssh -T web",
            "$ssh -qt web 'test -t 0' 2>&1",
            "$ssh -tt web 'test -t 0 -a -t 1 && printf err >&2'",
            "$ssh -tt -T web 'test -t 0'",
            "$ssh -q -p 1 web true 2>&1",
            "$ssh nobody@web true",
        ];
        for line in lines {
            let [ours, theirs] =
                ["bsup-ssh", "ssh"].map(|ssh| start(&format!("ssh={ssh}; {line}")));
            let (ours, theirs) = (ours.wait(), theirs.wait());
            assert_eq!(
                (ours.code, &ours.stdout),
                (theirs.code, &theirs.stdout),
                "{line}: {ours:#?}"
            );
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn under_sudo_the_shell_is_that_accounts_own_if_it_has_one() {
    with_server(|world, _| {
        let line = "bsup-ssh --as app --sudo-password-file password web 'id -un; echo $0'";
        world.account("app").shell("/bin/bash");
        sh(line).prints("app\n/bin/bash\n");
        world.account("app").shell("/usr/sbin/nologin");
        sh(line).prints("app\n/bin/sh\n");
    });
}

#[test]
fn whatever_is_not_the_commands_own_code_is_255_with_its_cause() {
    in_world(|_| {
        let ssh = format!("bsupctl ssh {PRETEND}");
        for (words, cause) in [
            ("--timeout 100ms web sleep 1000", "deadline"),
            ("--timeout 100ms web 'sleep 1000 &'", "held"),
            ("--max-stdout 1 web yes", "limit"),
            ("--cwd /missing web true", "/missing"),
            ("web 'kill $$'", "signal 15"),
            ("web echo lost >/dev/full", "No space"),
            ("dead true", "no route"),
        ] {
            sh(&format!("{ssh} {words}")).exits(255).says(cause);
        }
        assert_eq!(Process::running("sleep 1000"), []);
        assert_eq!(sh(&format!("{ssh} web exit 255")).exits(255).stderr, "");
        let closed = sh(&format!("set -o pipefail; {ssh} web yes | head -n 1"));
        assert_eq!(closed.exits(255).stderr, "");
    });
}

#[test]
fn a_signal_stops_the_command() {
    in_world(|_| {
        for signal in [Signal::INT, Signal::TERM, Signal::USR1] {
            let line = format!("exec bsupctl ssh {PRETEND} web --on-disconnect finish sleep 1000");
            let ssh = start(&line);
            Process::wait_for("sleep 1000");
            rustix::process::kill_process(rustix::process::Pid::from_child(&ssh.0), signal)
                .unwrap();
            ssh.wait().exits(255);
            assert_eq!(Process::running("sleep 1000"), []);
        }
    });
}
