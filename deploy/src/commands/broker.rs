//! `broker`: showing and ending the process that `--persist` starts, and that process's entry point.

use std::time::Duration;

use bsup_host::broker::{self, Status};
use clap::{Args, Subcommand};

use crate::console::{Console, escape, note};
use crate::error::{Error, Result};
use crate::flags::connect::BROKER_ARGUMENT;

#[derive(Args)]
pub struct BrokerFlags {
    #[command(subcommand)]
    action: BrokerAction,
}

#[derive(Subcommand)]
enum BrokerAction {
    /// List the connections that are kept; exit with 1 if no broker is running
    Status {
        /// Print a line of JSON for each broker
        #[arg(long)]
        json: bool,
    },
    /// Close them all and end the broker; commands in progress go on
    Stop,
}

/// Runs the broker until it ends, if this process was started as one.
pub fn serve_if_asked() -> Option<Result<u8>> {
    let failed = |error| Error::Local(format!("only --persist can start a broker: {error}"));
    let is_asked = std::env::args_os().skip(1).eq([BROKER_ARGUMENT]);
    is_asked.then(|| broker::serve().map(|()| 0).map_err(failed))
}

impl BrokerFlags {
    pub fn run(self) -> Result<u8> {
        let local = |failure: bsup_host::Failure| Error::Local(failure.message);
        match self.action {
            BrokerAction::Status { json } => {
                let brokers = broker::status().map_err(local)?;
                let describe = if json { json_line } else { listing };
                Console::stdout().write(brokers.iter().map(describe).collect::<String>())?;
                if brokers.is_empty() {
                    note("no broker is running");
                }
                Ok(brokers.is_empty().into())
            }
            BrokerAction::Stop => {
                let stopped = broker::stop().map_err(local)?;
                for busy in stopped.iter().filter(|it| it.in_use > 0) {
                    let (pid, count) = (busy.pid, busy.in_use);
                    note(&format!(
                        "broker {pid} will exit with its last connection in use, of {count}"
                    ));
                }
                Ok(0)
            }
        }
    }
}

fn listing(broker: &Status) -> String {
    let (pid, version) = (broker.pid, escape::one_line(&broker.version));
    let (idle, in_use) = (broker.kept.len(), broker.in_use);
    let mut text = format!("broker {pid}, version {version}: {idle} idle, {in_use} in use\n");
    for kept in &broker.kept {
        let left = humantime::format_duration(Duration::from_secs(kept.time_left.as_secs()));
        let line = format!("  {}, as {}: {left} left", kept.host, kept.identity);
        text += &(escape::one_line(&line) + "\n");
    }
    text
}

fn json_line(broker: &Status) -> String {
    let kept = broker.kept.iter().map(|kept| {
        let left_ms = kept.time_left.as_millis() as u64;
        serde_json::json!({"host": kept.host, "identity": kept.identity, "left_ms": left_ms})
    });
    let line = serde_json::json!({
        "pid": broker.pid,
        "version": broker.version,
        "in_use": broker.in_use,
        "kept": Vec::from_iter(kept),
    });
    format!("{line}\n")
}
