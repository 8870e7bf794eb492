//! git, which probes its ssh before it trusts it with a port.

use crate::*;

fn make_repositories() {
    sh(
        "git config --global user.name operator && git config --global user.email operator@web &&
        git init -q --bare -b main ~/app.git && git init -q -b main work",
    )
    .exits(0);
    write_noise("work/noise");
    sh("cd work && git add noise && git commit -qm 'Add noise'").exits(0);
}

#[test]
#[ignore = "needs tests/run"]
fn git_pushes_and_clones_across_cuts() {
    with_server(|_, relay| {
        make_repositories();
        let git = "GIT_SSH_COMMAND='bsup-ssh --timeout 1m' git";
        let url = format!("ssh://{}/~/app.git", relay.destination());
        across_a_cut(
            relay,
            Direction::Up,
            &format!("{git} -C work push {url} main"),
        );
        let clone = format!("GIT_TRACE_PACKET=1 {git} clone {url} copy");
        across_a_cut(relay, Direction::Down, &clone).says("< version 2");
        sh("cmp work/noise copy/noise && git -C copy fsck").exits(0);
        sh("GIT_SSH=bsup-ssh git ls-remote web:missing.git")
            .exits(128)
            .says("does not appear to be a git repository");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn a_git_hook_that_hangs_is_stopped_at_the_deadline() {
    with_server(|_, _| {
        make_repositories();
        sh("cd ~/app.git/hooks && printf '#!/bin/sh\nsleep 1000' >update && chmod +x update")
            .exits(0);
        assert_stopped("GIT_SSH_COMMAND='bsup-ssh --timeout 1s' git -C work push web:app.git main");
        sh("git -C ~/app.git show-ref").exits(1);
    });
}
