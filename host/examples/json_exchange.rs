//! Sends a JSON request to a program that runs as a service account, and reads its reply.
//!
//! `cargo run -p bsup-host --example json_exchange -- deploy@web01 app /opt/app/bin/recover`

use std::error::Error;
use std::time::Duration;

use bsup_host::{Capture, Host, Identity};
use serde_json::{Value, json};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [host, account, program] = &arguments[..] else {
        return Err("usage: json_exchange [USER@]HOST ACCOUNT PROGRAM".into());
    };
    let reply = Host::ssh(host)?
        .command(program, Duration::from_secs(30))
        .identity(Identity::account(account))
        .input(json!({ "action": "status" }).to_string())
        .stdout(Capture::limit(1 << 20))
        .stderr(Capture::tail(16 * 1024))
        .read()?;
    println!("{:#}", serde_json::from_str::<Value>(&reply)?);
    Ok(())
}
