//! No option is ignored, and a command has the state that its caller or its login has.

use bsup_host::{Capture, ErrorKind, Host, Pty};
use bsup_tests::{OPERATOR, Rig, SHARED, Target, on_pairs};
use rustix::process::{Uid, umask};

use crate::assert_invalid;

on_pairs!(two: an_option_that_does_not_fit_is_refused);
on_pairs!([] [real_ssh2_operator real_openssh_operator]:
    a_remote_command_has_its_logins_environment,
    a_variable_that_only_the_caller_has_is_never_silently_empty,
);

fn an_option_that_does_not_fit_is_refused(target: &Target) {
    let put = || {
        target
            .host
            .put(format!("{SHARED}/f"), None)
            .input("x")
            .clone()
    };
    let get = || target.host.get("/etc/passwd", None);
    assert_invalid(put().max_procs(1).run(), "a limit on processes");
    assert_invalid(put().pty(Pty::Output).run(), "a terminal");
    assert_invalid(put().arg("x").run(), "an argument");
    assert_invalid(put().env("A", "b").run(), "a variable");
    assert_invalid(put().save_as("/tmp/saved").run(), "no output");
    assert_invalid(get().mode(0o600).run(), "a mode");
    assert_invalid(get().input("x").run(), "takes input");
    assert_invalid(target.command("true").owner("app").run(), "an owner");
    let mut merged = target.command("true");
    assert_invalid(
        merged.merge_stderr(true).stderr(Capture::tail(9)).run(),
        "merged",
    );
    for part in [Capture::head(5), Capture::tail(5)] {
        assert_invalid(
            get().stdout(part).save_as("/tmp/saved").run(),
            "as if it were whole",
        );
    }
    let over = get().stdout(Capture::limit(5)).save_as("/tmp/saved").run();
    assert_eq!(over.unwrap_err().kind(), ErrorKind::Limit);
    assert_eq!(
        (target.shared("f"), target.world.read("/tmp/saved")),
        (None, None)
    );
}

fn a_remote_command_has_its_logins_environment(target: &Target) {
    let world = target.world;
    world.ssh_config("SetEnv STAGE=prod\n");
    world
        .account(OPERATOR)
        .shell("/bin/bash")
        .write(".bashrc", "export https_proxy=p:3128\n");
    let server = world
        .sshd()
        .config("AcceptEnv STAGE\nSetEnv SITE=dc1")
        .start();
    let mut echo = target.sh("echo $STAGE,$SITE,$https_proxy");
    echo.host(&target.host_at(server.port()));
    assert_eq!(echo.read().unwrap(), "prod,dc1,p:3128\n");
    assert_eq!(echo.env_basic().env_pass("SITE").read().unwrap(), ",dc1,\n");
}

fn a_variable_that_only_the_caller_has_is_never_silently_empty(target: &Target) {
    let name = "BSUP_TEST_RELEASE";
    // SAFETY: the test has a process to itself, and no other thread of it reads the environment.
    #[allow(unsafe_code)]
    unsafe {
        std::env::set_var(name, "r2")
    };
    let error = target.sh("touch ran").env_pass(name).run().unwrap_err();
    assert!(
        error.to_string().contains(name) && !error.may_have_run(),
        "{error}"
    );
    assert_eq!(target.shared("ran"), None);
}

#[test]
#[ignore = "needs tests/run"]
fn a_local_host_follows_its_callers_present_state() {
    Rig::real().root().run(|world| {
        let host = Host::local();
        let state = || {
            host.command("sh", None)
                .args(["-c", "id -un; umask; echo $PATH"])
                .read()
                .unwrap()
        };
        assert!(state().starts_with("root\n0022\n"));
        umask(0o077.into());
        assert!(state().starts_with("root\n0077\n"));
        // SAFETY: the test has a process to itself, and no other thread of it reads the environment.
        #[allow(unsafe_code)]
        unsafe {
            std::env::set_var("PATH", "/usr/bin:/new")
        };
        assert_eq!(state(), "root\n0077\n/usr/bin:/new\n");

        let id = Uid::from_raw(world.account(OPERATOR).id());
        let as_operator = || rustix::thread::set_thread_res_uid(id, id, id).map(|()| state());
        let seen = std::thread::scope(|scope| scope.spawn(as_operator).join().unwrap());
        assert!(seen.unwrap().starts_with("operator\n"));
    });
}
