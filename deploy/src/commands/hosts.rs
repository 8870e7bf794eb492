//! `hosts`: showing the selection.

use bsup_host::targets::{Target, fold};
use clap::Args;

use crate::console::Console;
use crate::error::Result;
use crate::targets::TargetFlags;

/// Lines are printed in batches, since every host may repeat many variables.
const BATCH_BYTES: usize = 64 << 10;

#[derive(Args)]
pub struct Hosts {
    /// Print one list with ranges, such as web[01-17,19]
    #[arg(long, conflicts_with = "json")]
    fold: bool,

    /// Print a line of JSON for each, with its address, user, port and key
    #[arg(long)]
    json: bool,

    /// With --json, add each host's inventory variables, which may hold passwords
    #[arg(long, requires = "json")]
    vars: bool,

    #[command(flatten)]
    targets: TargetFlags,
}

impl Hosts {
    pub fn run(self) -> Result<u8> {
        let targets = self.targets.select()?;
        let names = targets.iter().map(|target| target.name.as_str());
        let mut text = String::new();
        if self.json {
            for target in &targets {
                text += &self.json_line(target)?;
                if text.len() > BATCH_BYTES {
                    Console::stdout().write(std::mem::take(&mut text))?;
                }
            }
        } else if self.fold {
            text = fold(names) + "\n";
        } else {
            text.extend(names.flat_map(|name| [name, "\n"]));
        }
        Console::stdout().write(text).map(|()| 0)
    }

    fn json_line(&self, target: &Target) -> Result<String> {
        let destination = &target.destination;
        let mut line = serde_json::json!({
            "host": target.name,
            "address": destination.host,
            "user": destination.user,
            "port": destination.port,
            "identity_file": destination.identity_file.as_ref().map(|path| path.to_string_lossy()),
        });
        if self.vars {
            line["vars"] = target.variables()?.into();
        }
        Ok(format!("{line}\n"))
    }
}
