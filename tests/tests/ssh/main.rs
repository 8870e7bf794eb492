//! SSH against real servers, through both transports, with the real `ssh` as the judge.

mod config;
mod credentials;
mod flags;
mod lanes;
mod logins;
mod penalties;
mod policy;
mod refusals;
mod routes;
mod sharing;
mod streams;
#[path = "../cli/support.rs"]
mod support;
mod trust;

use std::fs;
use std::path::Path;
use std::time::Duration;

use bsup_host::ssh::{Client, Transport};
use bsup_host::{Error, ErrorKind, Failure, Host, Timeout};
use bsup_tests::PATIENCE;

const BOTH: [Transport; 2] = [Transport::Ssh2, Transport::OpenSsh];

fn client(transport: Transport) -> Client {
    Client::default().transport(transport)
}

/// Runs `script` on a new connection, and returns what it printed.
fn run_within(
    client: &Client,
    destination: &str,
    script: &str,
    input: &[u8],
    connect_timeout: Duration,
) -> Result<Vec<u8>, Failure> {
    let host = Host::ssh_with(client, destination.parse()?).connect_timeout(connect_timeout);
    let mut command = host.command("sh", Timeout::after(PATIENCE));
    let report = command.args(["-c", script]).input(input).run();
    let report = report.unwrap_or_else(Error::into_report);
    report.error.map_or(Ok(report.stdout), Err)
}

/// Logs in and runs a command, which proves it by naming the account.
fn log_in(client: &Client, destination: &str) -> Result<String, Failure> {
    let name = run_within(client, destination, "id -un", b"", PATIENCE)?;
    Ok(String::from_utf8(name).unwrap().trim().into())
}

#[track_caller]
fn assert_logs_in(client: &Client, destination: &str) {
    let name = log_in(client, destination);
    assert_eq!(name, Ok("operator".into()), "{client:?} to {destination}");
}

/// Returns the message.
#[track_caller]
fn assert_fails(client: &Client, destination: &str, kind: ErrorKind) -> String {
    let failure = log_in(client, destination).expect_err(&format!("{client:?} got in"));
    assert_eq!(failure.kind, kind, "{client:?}: {failure}");
    failure.message
}

#[track_caller]
fn assert_says(message: &str, words: &str) {
    assert!(message.contains(words), "no {words:?} in: {message}");
}

/// Logs in to all of `destinations` at once.
fn assert_all_log_in(client: &Client, destinations: impl IntoIterator<Item = String>) {
    std::thread::scope(|scope| {
        for destination in destinations {
            scope.spawn(move || assert_logs_in(client, &destination));
        }
    });
}

/// The type and the key from the `.pub` file beside `key`.
fn public(key: &Path) -> String {
    let text = fs::read_to_string(key.with_added_extension("pub"));
    text.unwrap().trim().into()
}
