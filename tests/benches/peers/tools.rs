//! The tools that drive an ssh, with OpenSSH's and with ours. Each time includes a login,
//! except that Ansible's own ControlPersist keeps one.

use std::process::Command;

use bsup_tests::stdout_of;

use crate::Stage;
use crate::race::{Race, timed};

const PLAYBOOK: &str = "[{hosts: all, gather_facts: false, \
                        tasks: [{command: /bin/true, with_sequence: count=10}]}]";

fn sh(line: &str) {
    stdout_of(Command::new("bash").args(["-ec", line]));
}

pub fn run(stage: &Stage) {
    let link = "ln -s \"$(command -v bsupctl)\" /usr/local/bin/bsup-ssh";
    stage.world.as_root(|| sh(link));
    sh(&format!(
        "cd /mnt; mkdir source; head -c 64M /dev/urandom >large; echo '{PLAYBOOK}' >site.yml
        find /usr/include -type f | head -1000 | xargs -d '\\n' cp --parents -t source
        cp -a source repository; cd repository; git init -q; git add .
        git -c user.name=operator -c user.email=operator@localhost commit -qm All; git gc -q"
    ));
    let ansible = "LC_ALL=C.UTF-8 ANSIBLE_SSH_EXECUTABLE=$ssh ANSIBLE_PIPELINING=1 \
                   /usr/bin/ansible-playbook -i web, -e ansible_python_interpreter=/usr/bin/python3 \
                   /mnt/site.yml";
    let works = [
        ("`true`", "$ssh web true", "true"),
        (
            "rsync, 1,000 new files",
            "rsync -a -e $ssh /mnt/source/ web:/mnt/copy",
            "diff -r /mnt/source /mnt/copy",
        ),
        (
            "rsync, 64 MiB up",
            "rsync -e $ssh /mnt/large web:/mnt/copy",
            "cmp /mnt/large /mnt/copy",
        ),
        (
            "rsync, 64 MiB down",
            "rsync -e $ssh web:/mnt/large /mnt/copy",
            "cmp /mnt/large /mnt/copy",
        ),
        (
            "git clone, 1,000 files",
            "GIT_SSH_COMMAND=$ssh git clone -q web:/mnt/repository /mnt/copy",
            "diff -r -x .git /mnt/source /mnt/copy",
        ),
        ("Ansible, 10 commands", ansible, "true"),
    ];
    for (network, port) in stage.networks() {
        let config = format!("Host web\nHostName 127.0.0.1\nPort {port}");
        stage.world.ssh_config(&config);
        let mut race = Race::default();
        for (work, line, check) in works {
            for ssh in ["ssh", "bsup-ssh"] {
                race.enter_timed(format!("{work}, `{ssh}`"), move || {
                    let ((), time) = timed(|| sh(&format!("ssh={ssh}; {line}")));
                    sh(&format!("{check}; rm -rf /mnt/copy"));
                    time
                });
            }
        }
        race.run(&format!("Tools, {network}"), 5, 1);
        sh(
            "bsupctl broker stop; for master in ~/.ansible/cp/*; do ssh -q -S $master -O exit web; done",
        );
    }
    stage.world.ssh_config("");
    sh("cd /mnt; rm -rf source large site.yml repository");
}
