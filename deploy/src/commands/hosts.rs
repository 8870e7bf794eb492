//! `hosts`: showing the selection.

use bsup_host::targets::{Target, fold};
use clap::Args;

use crate::error::Result;
use crate::flags::targets::TargetFlags;
use crate::show::Console;

#[derive(Args)]
pub struct Hosts {
    /// Print one list with ranges, such as web[01-17,19]
    #[arg(long, conflicts_with = "json")]
    fold: bool,

    /// Print a line of JSON for each, with its address, user, port and key
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    targets: TargetFlags,
}

impl Hosts {
    pub fn run(self) -> Result<u8> {
        let targets = self.targets.select()?;
        let names = targets.iter().map(|target| target.name.as_str());
        let text = match (self.fold, self.json) {
            (true, _) => fold(names) + "\n",
            (_, true) => targets.iter().map(json_line).collect(),
            _ => names.flat_map(|name| [name, "\n"]).collect(),
        };
        Console::stdout().write(text).map(|()| 0)
    }
}

fn json_line(Target { name, destination }: &Target) -> String {
    let line = serde_json::json!({
        "host": name,
        "address": destination.host,
        "user": destination.user,
        "port": destination.port,
        "identity_file": destination.identity_file.as_ref().map(|path| path.to_string_lossy()),
    });
    format!("{line}\n")
}
