//! Commands for tests to run, where a shell can't do the job.

use std::ffi::OsString;
use std::io::{self, Read, Write};

use crate::fail;

/// `subject NAME [ARGUMENT...]`
pub fn main(arguments: &[OsString]) {
    match arguments[0].to_str().unwrap() {
        "arguments" => print_arguments(&arguments[1..]),
        "echo-both" => echo_both(),
        other => fail(2, &format!("subject: there is none called {other}")),
    }
    .unwrap();
}

/// Prints each argument and a zero byte.
fn print_arguments(arguments: &[OsString]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    for argument in arguments {
        stdout.write_all(argument.as_encoded_bytes())?;
        stdout.write_all(&[0])?;
    }
    stdout.flush()
}

/// Copies its input to stdout and to stderr as it arrives.
fn echo_both() -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    while let count @ 1.. = io::stdin().read(&mut buffer)? {
        io::stdout().write_all(&buffer[..count])?;
        io::stdout().flush()?;
        io::stderr().write_all(&buffer[..count])?;
    }
    Ok(())
}
