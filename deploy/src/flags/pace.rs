//! The flags that pace work over a fleet.

use std::num::NonZeroUsize;
use std::time::Duration;

use bsup_host::fleet::{Amount, Plan};
use clap::Args;

use super::units;
use crate::console::note;
use crate::descriptors;

#[derive(Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Fleet")]
pub struct Fanout {
    /// The most hosts at work at once
    #[arg(short, long, value_name = "N", default_value_t = Plan::default().fanout)]
    fanout: NonZeroUsize,
}

impl Fanout {
    /// The fan-out for this many hosts, lowered if there are too few descriptors for it.
    pub fn fitted(self, hosts: usize) -> NonZeroUsize {
        let wanted = self.fanout.get().min(hosts);
        let room = descriptors::room_for(wanted);
        if room < wanted {
            note(&format!(
                "the limit on open files allows a fan-out of {room}; raise ulimit -n"
            ));
        }
        NonZeroUsize::new(room).unwrap_or(NonZeroUsize::MIN)
    }
}

#[derive(Args, Debug)]
#[command(next_help_heading = "Fleet")]
pub struct PaceFlags {
    #[command(flatten)]
    fanout: Fanout,

    /// Do this many hosts first, and stop unless all are ok
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    canary: usize,

    /// Do the rest in waves of this size, each after the last has ended
    #[arg(long, value_name = "N|N%", value_parser = wave)]
    wave: Option<Amount>,

    /// Start no host once more than this many have failed [default: 0 with --canary or --wave]
    #[arg(long, value_name = "N|N%")]
    max_failures: Option<Amount>,

    /// Ask on the terminal before each stage
    #[arg(long)]
    pub confirm: bool,

    /// Wait this long for a host that is still starting
    #[arg(long, value_name = "DURATION", value_parser = units::positive_duration)]
    pub wait_for_host: Option<Duration>,

    /// Show the chosen hosts, their stages and what templates give, and connect to none
    #[arg(long)]
    pub dry_run: bool,
}

fn wave(text: &str) -> Result<Amount, &'static str> {
    match text.parse()? {
        Amount::Hosts(0) | Amount::Percent(0) => Err("a wave holds at least one host"),
        amount => Ok(amount),
    }
}

impl PaceFlags {
    /// The first of these flags that waits for hosts' results, which only a controller can do.
    pub fn needs_results(&self) -> Option<&'static str> {
        (self.canary > 0)
            .then_some("--canary")
            .or(self.wave.map(|_| "--wave"))
            .or(self.max_failures.map(|_| "--max-failures"))
    }

    pub fn plan(&self, hosts: usize) -> Plan {
        let Self {
            canary,
            wave,
            max_failures,
            ..
        } = *self;
        Plan {
            fanout: self.fanout.fitted(hosts),
            canary,
            wave,
            max_failures,
        }
    }
}
