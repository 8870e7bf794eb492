//! The programs that the rig needs inside a world, chosen by name or by first argument.

mod init;
mod login;
mod ssh;
mod subject;
mod sudo;

use std::ffi::OsString;
use std::path::Path;
use std::process::{ExitStatus, exit};

fn main() {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    if Path::new(&words[0]).ends_with("rig") {
        words.remove(0);
    }
    let (name, arguments) = words.split_first().expect("name a program");
    match Path::new(name).file_name().and_then(|name| name.to_str()) {
        Some("init") => init::main(arguments),
        Some("ssh") => ssh::client(arguments),
        Some("sshd") => ssh::server(arguments),
        Some("subject") => subject::main(arguments),
        Some("sudo") => sudo::main(arguments),
        _ => fail(2, &format!("rig: no program is called {name:?}")),
    }
}

fn fail(code: i32, message: &str) -> ! {
    eprintln!("{message}");
    exit(code)
}

fn number<T: std::str::FromStr>(word: &OsString) -> T {
    let parsed = word.to_str().and_then(|text| text.parse().ok());
    parsed.unwrap_or_else(|| fail(2, &format!("rig: {word:?} is not a number")))
}

/// The exit code that a shell would give.
fn shell_code(status: ExitStatus) -> i32 {
    use std::os::unix::process::ExitStatusExt;
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap())
}
