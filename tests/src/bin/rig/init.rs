//! A world's first process. When it exits, the kernel kills all the others.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus, exit};
use std::thread;
use std::time::Duration;

use bsup_tests::Process;
use rustix::process::{Pid, WaitOptions, setsid, wait};

use crate::{fail, number, shell_code};

/// `init MILLISECONDS PROGRAM [ARGUMENT...]`
pub fn main(arguments: &[OsString]) {
    // A process group reaches across namespaces, and there is no terminal to prompt on here.
    setsid().unwrap();
    #[expect(
        clippy::zombie_processes,
        reason = "it is reaped below, with the orphans"
    )]
    let test = Command::new(&arguments[1])
        .args(&arguments[2..])
        .spawn()
        .unwrap();
    let limit = Duration::from_millis(number(&arguments[0]));
    thread::spawn(move || {
        thread::sleep(limit);
        fail(
            124,
            &format!(
                "the test passed its time limit of {limit:?}: {:#?}",
                Process::all()
            ),
        );
    });
    loop {
        if let Ok(Some((pid, status))) = wait(WaitOptions::empty())
            && pid == Pid::from_child(&test)
        {
            exit(shell_code(ExitStatus::from_raw(status.as_raw())));
        }
    }
}
