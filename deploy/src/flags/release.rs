//! The flags of per-host values, checks and reboots.

use std::time::Duration;

use clap::Args;

use super::units;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Templates")]
pub struct TemplateFlags {
    /// Fill in {{ host }}, the inventory's variables and each --var, for every host
    #[arg(long)]
    pub template: bool,

    /// A value for templates, which overrides the inventory's
    #[arg(long, value_name = "K=V", value_parser = variable)]
    pub var: Vec<(String, String)>,
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match name {
        "host" | "inventory_hostname" => Err("that is always the host's name; choose another"),
        _ if !is_name => Err("a name has letters, digits and _, and starts with no digit"),
        _ => Ok((name.into(), value.into())),
    }
}

// How long checks and reboots may take. In a file of steps they are the defaults of their keys.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Fleet")]
pub struct PatienceFlags {
    /// How long a host has to pass its check [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    pub check_timeout: Option<Duration>,

    /// A check that has passed must go on passing for this long
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    pub soak: Option<Duration>,

    /// How long a host has to come back from a reboot [default: 10m]
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    pub reboot_timeout: Option<Duration>,
}
