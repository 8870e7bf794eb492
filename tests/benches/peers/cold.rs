//! The first command under sudo, on a new connection.

use bsup_tests::stdout_of;

use crate::Stage;
use crate::race::{Partner, Race, timed, words};

pub fn run(stage: &Stage) {
    for (network, port) in stage.networks() {
        let bsupctl = format!("bsupctl run -w 127.0.0.1:{port} --sudo");
        let mut race = Race::default();
        let mut first = words(&format!("{bsupctl} -- /bin/true"));
        race.enter_timed("`bsupctl`, host never seen", move || {
            stdout_of(&mut words("sudo rm -rf /root/.cache/bsup"));
            timed(|| assert_eq!(stdout_of(&mut first), "")).1
        });
        race.enter_process(
            "`bsupctl`, shim cached",
            words(&format!("{bsupctl} -- /bin/true")),
            "",
        );
        let openssh = words(&format!("{bsupctl} --transport openssh -- /bin/true"));
        race.enter_process("`bsupctl`, system `ssh`", openssh, "");
        race.enter_process(
            "`ssh host sudo true`",
            words(&format!("ssh -p {port} 127.0.0.1 sudo true")),
            "",
        );
        race.enter_timed(
            "Mitogen",
            Partner::peer(&["mitogen_cold", &port.to_string()]),
        );
        let work = &format!("First command under sudo, {network}");
        let (ours, theirs) = ("`bsupctl`, shim cached", "`ssh host sudo true`");
        race.run(work, 11, 1).compare(work, ours, theirs, "ssh");
    }
}
