//! A tool call in an async program: shell text in, one bounded JSON result out.
//!
//! `cargo run -p bsup-host --example async_tool -- 'uname -a' 'sleep 60'`

use std::time::Duration;

use bsup_host::{Capture, Error, Host, Leftovers, Report};

/// If this future is dropped, the whole process tree is stopped.
async fn call(host: Host, script: String) -> Report {
    let run = host
        .command("/bin/sh", Duration::from_secs(2))
        .args(["-c", &script])
        .stdout(Capture::head(8 * 1024))
        .stderr(Capture::tail(8 * 1024))
        .leftovers(Leftovers::Kill)
        .run_async();
    run.await.unwrap_or_else(Error::into_report)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let host = Host::local();
    let start = |script| tokio::spawn(call(host.clone(), script));
    for call in std::env::args().skip(1).map(start).collect::<Vec<_>>() {
        println!("{}", serde_json::to_string(&call.await?)?);
    }
    Ok(())
}
