//! A real tree of about 10,000 files, beside `rsync -a`. Each time includes the login.

use std::process::Command;

use bsup_tests::stdout_of;

use crate::Stage;
use crate::race::{Race, timed};

fn sh(line: &str) {
    stdout_of(Command::new("bash").args(["-ec", line]));
}

pub fn run(stage: &Stage) {
    sh("mkdir /mnt/tree; cd /usr; find include share lib -type f -size -200k -readable 2>/dev/null |
        head -10000 | xargs -d '\\n' cp --parents -t /mnt/tree; find /mnt/tree -type f >/mnt/names");
    let edit = "awk 'NR % 100 == 0' /mnt/names | while read -r name; do chmod u+w \"$name\"; echo >>\"$name\"; done";
    let mut race = Race::default();
    for (network, port) in stage.networks() {
        for (name, copy) in [
            (
                "`rsync -a`",
                format!("rsync -a -e 'ssh -p {port}' /mnt/tree/ 127.0.0.1:/mnt/copy"),
            ),
            (
                "`bsupctl sync`",
                format!("bsupctl sync -w 127.0.0.1:{port} /mnt/tree /mnt/copy 2>&1"),
            ),
        ] {
            for (work, preparation) in [
                ("first copy", "rm -rf /mnt/copy".into()),
                ("no change", copy.clone()),
                ("1% changed", format!("{copy}; {edit}")),
            ] {
                let copy = copy.clone();
                race.enter_timed(format!("{work}, {network}, {name}"), move || {
                    sh(&preparation);
                    let ((), time) = timed(|| sh(&copy));
                    sh("diff -r /mnt/tree /mnt/copy");
                    time
                });
            }
        }
    }
    race.run("A tree of 10,000 files", 5, 1);
    sh("rm -rf /mnt/tree /mnt/copy /mnt/names");
}
