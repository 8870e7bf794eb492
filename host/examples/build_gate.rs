//! Runs a build for at most ten minutes, and shows the end of its log only if it fails.
//!
//! `cargo run -p bsup-host --example build_gate -- make test`

use std::io::Write;
use std::process::ExitCode;
use std::time::Duration;

use bsup_host::{Capture, Host, Leftovers};

/// What a build may see beyond the basic variables. The caller's tokens and keys are not among them.
const ALLOWED: [&str; 5] = ["CARGO_HOME", "RUSTUP_HOME", "CC", "CFLAGS", "MAKEFLAGS"];

fn main() -> std::io::Result<ExitCode> {
    let mut words = std::env::args_os().skip(1);
    let program = words.next().unwrap_or_else(|| "make".into());
    let mut build = Host::local().command(program, Duration::from_secs(600));
    for name in ALLOWED {
        build.env_pass(name);
    }
    build
        .args(words)
        .merge_stderr(true)
        .stdout(Capture::tail(16 * 1024))
        .leftovers(Leftovers::Kill);
    let Err(error) = build.run().and_then(|report| report.success()) else {
        return Ok(ExitCode::SUCCESS);
    };
    eprintln!("{error}");
    let report = error.into_report();
    if report.stdout_dropped > 0 {
        eprintln!(
            "[the log's first {} bytes are left out]",
            report.stdout_dropped
        );
    }
    std::io::stderr().write_all(&report.stdout)?;
    Ok(report.exit_code().into())
}
