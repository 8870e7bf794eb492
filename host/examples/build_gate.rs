//! Runs a build for at most ten minutes, and shows the end of its log only if it fails.
//!
//! `cargo run -p bsup-host --example build_gate -- make test`

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use bsup_host::{Capture, Error, Host, Leftovers, Timeout};

fn main() -> std::io::Result<ExitCode> {
    let mut words = std::env::args_os().skip(1);
    let program = words.next().unwrap_or_else(|| "make".into());
    let report = Host::local()
        .command(program, Timeout::after(Duration::from_secs(600)))
        .args(words)
        .env_inherit()
        .merge_stderr(true)
        .stdout(Capture::tail(16 * 1024))
        .leftovers(Leftovers::Kill)
        .run()
        .unwrap_or_else(Error::into_report);
    if !report.ok() {
        eprintln!(
            "{}; the log's first {} bytes are left out",
            report.outcome, report.stdout_dropped
        );
        std::io::stderr().write_all(&report.stdout)?;
        report.error.iter().for_each(|error| eprintln!("{error}"));
    }
    Ok(report.exit_code().into())
}
