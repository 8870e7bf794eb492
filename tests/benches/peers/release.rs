//! The manual's release, beside the same playbook in Ansible.

use std::fs;

use bsup_tests::stdout_of;

use crate::Stage;
use crate::race::{PEERS, Race, timed, words};

const HOSTS: usize = 7;

/// Ansible's masters stay from one round to the next, and `bsupctl` logs in anew each time.
const ANSIBLE_CONFIG: &str = "[defaults]\ninterpreter_python = /usr/bin/python3\nhost_key_checking = true\n\
    [ssh_connection]\npipelining = true\n\
    ssh_args = -F ssh_config -o ControlMaster=auto -o ControlPersist=300 -o ControlPath=/tmp/master-%n\n";

pub fn run(stage: &Stage) {
    let page = include_str!("../../../docs/releases.md");
    let steps = page
        .split("```")
        .find_map(|it| it.strip_prefix("yaml\n"))
        .unwrap();
    // All hosts are one machine, so each gets a folder of its own.
    let apart = |text: &str| text.replace("/srv/app", "/mnt/release/{{ inventory_hostname }}");
    let hosts = Vec::from_iter((1..=HOSTS).map(|number| format!("web{number:02}")));
    let route = format!("HostName 127.0.0.1\nPort {}\n", stage.distant.port());
    for (name, text) in [
        ("release.yml", apart(steps)),
        ("playbook.yml", apart(include_str!("release.yml"))),
        ("hosts.ini", format!("lb01\n[web]\n{}\n", hosts.join("\n"))),
        ("ansible.cfg", ANSIBLE_CONFIG.into()),
        ("ssh_config", route),
    ] {
        fs::write(name, text).unwrap();
    }
    // The application and the load balancer take no time, so that only the tools are timed.
    stage.world.script("socat", "cat >>/mnt/release/balancer");
    stage.world.script("service", "");
    stage.world.script("wget", "");
    fs::create_dir("app-2").unwrap();
    fs::write("app-2/data", crate::race::lines(10_000)).unwrap();

    let release = |line: String| {
        let hosts = &hosts;
        move || {
            stdout_of(&mut words("sudo rm -rf /mnt/release"));
            (hosts.iter()).for_each(|it| fs::create_dir_all(format!("/mnt/release/{it}")).unwrap());
            let (_, time) = timed(|| stdout_of(&mut words(&line)));
            for host in hosts {
                assert!(fs::exists(format!("/mnt/release/{host}/good/data")).unwrap());
            }
            let orders = fs::read_to_string("/mnt/release/balancer").unwrap();
            assert_eq!(orders.lines().count(), 2 * HOSTS);
            time
        }
    };
    let bsupctl = "bsupctl run -F ssh_config --inventory hosts.ini --group web --sudo --steps release.yml \
                   --template --var version=2 --canary 1 --wave 3";
    let ansible = format!(
        "env ANSIBLE_CONFIG=ansible.cfg {PEERS}/ansible-playbook -i hosts.ini -e version=2 playbook.yml"
    );
    let mut race = Race::default();
    race.enter_timed("`bsupctl`", release(bsupctl.into()));
    let theirs = "Ansible, with pipelining and ControlPersist";
    race.enter_timed(theirs, release(ansible));
    let work = &format!("A release to {HOSTS} hosts, 20 ms");
    (race.run(work, 3, 1)).compare(work, "`bsupctl`", theirs, "Ansible");

    for host in hosts.iter().map(String::as_str).chain(["lb01"]) {
        stdout_of(&mut words(&format!(
            "ssh -S /tmp/master-{host} -O exit {host}"
        )));
    }
    stdout_of(&mut words(
        "sudo rm /usr/local/bin/socat /usr/local/bin/service /usr/local/bin/wget",
    ));
}
