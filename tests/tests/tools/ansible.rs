//! Ansible, with the settings in the manual.

use crate::*;

const PLAYBOOK: &str = "
- hosts: web
  gather_facts: false
  tasks:
    - copy: {src: /tmp/noise, dest: /root/noise}
      become: true
    - shell: echo once >>/tmp/log; until test -e /tmp/cut; do sleep 0.01; done
    - raw: test -t 0 && id -un >>/tmp/log
      become: true
    - meta: reset_connection
    - raw: echo anew >>/tmp/log
";

/// A command line of Ansible's, whose `rest` may hold variables.
fn ansible(program: &str, rest: &str) -> String {
    std::fs::write("ansible.cfg", documented("tools.md", "[ssh_connection]")).unwrap();
    let variables = "-e ansible_python_interpreter=/usr/bin/python3";
    format!(
        "LC_ALL=C.UTF-8 ANSIBLE_CONFIG=ansible.cfg {program} -i web, -u operator {variables} {rest}"
    )
}

#[test]
#[ignore = "needs tests/run"]
fn a_playbook_with_pipelining_and_become_survives_cuts() {
    with_server(|world, relay| {
        write_noise("noise");
        std::fs::write("site.yml", PLAYBOOK).unwrap();
        relay.cause_after(Fault::Cut, Direction::Up, 1_000_000);
        let rest = "-vvvv --become-password-file password site.yml >output 2>&1";
        let mut playbook = start(&(ansible("ansible-playbook", rest) + " || tail -n 30 output"));
        wait_until("the second task", || {
            world.read("log").is_some() || playbook.0.try_wait().unwrap().is_some()
        });
        relay.cause(Fault::Cut);
        std::fs::write("cut", "").unwrap();
        playbook.wait().prints("");
        sh("cat log").prints("once\nroot\nanew\n");
        // Its ControlPersist keeps the first login. Each cut costs two more, and the reset one.
        assert_eq!(relay.connections(), 6);
        assert!(world.read("/root/noise") == world.read("noise"));
        sh("grep '^<web> (0, .*; reconnecting' output | uniq | wc -l").prints("2\n");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_task_that_hangs_is_stopped_at_the_deadline() {
    with_server(|_, _| {
        let rest = "--ssh-extra-args='--timeout 1s' web -a 'sleep 1000'";
        assert_stopped(&ansible("ansible", rest));
    });
}
