//! rsync, scp and sftp.

use crate::*;

#[test]
#[ignore = "needs tests/run"]
fn rsync_copies_both_ways_across_cuts_also_under_sudo() {
    with_server(|world, relay| {
        sh("mkdir -p 'site/a b' && seq 9 >'site/a b/c'").exits(0);
        write_noise("site/noise");
        for (flags, there) in [("", "/home/operator/site"), (SUDO, "/root/site")] {
            let rsync = format!("rsync -a -e 'bsup-ssh --timeout 1m {flags}'");
            across_a_cut(
                relay,
                Direction::Up,
                &format!("{rsync} site/ operator@web:{there}"),
            );
            assert!(world.read(format!("{there}/noise")) == world.read("site/noise"));
            across_a_cut(
                relay,
                Direction::Down,
                &format!("{rsync} web:{there}/ back"),
            );
            sh("diff -r site back && rm -r back").exits(0);
        }
    });
}

#[test]
#[ignore = "needs tests/run"]
fn rsync_leaves_nothing_running_at_a_deadline_or_when_it_gives_up() {
    with_server(|_, _| {
        let stuck = "--rsync-path 'sleep 1000; rsync' password web:";
        assert_stopped(&format!(
            "rsync -e 'bsupctl ssh --timeout 200ms {SUDO}' {stuck}"
        ));
        let rsync = start(&format!("exec rsync -e bsup-ssh {stuck}"));
        let sleep = Process::wait_for("sleep 1000");
        let pid = rustix::process::Pid::from_child(&rsync.0);
        rustix::process::kill_process(pid, rustix::process::Signal::TERM).unwrap();
        sleep.wait_gone();
        rsync.wait().exits(20);
    });
}

#[test]
#[ignore = "needs tests/run"]
fn scp_and_sftp_copy_across_cuts() {
    with_server(|_, relay| {
        write_noise("noise");
        across_a_cut(relay, Direction::Up, "scp -S bsup-ssh noise web:one");
        across_a_cut(relay, Direction::Up, "scp -O -S bsup-ssh noise web:two");
        across_a_cut(
            relay,
            Direction::Down,
            "echo get one | sftp -b - -S bsup-ssh web",
        );
        sh("cmp noise one && cmp noise ~/two").exits(0);
    });
}
