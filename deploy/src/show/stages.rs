//! A rollout's stages, as `--dry-run` and `--confirm` show them.

use std::fmt;

use bsup_host::fleet::Plan;
use bsup_host::targets::{Target, fold};
use serde_json::{Value, json};

use crate::console::{Console, escape};
use crate::error::Result;

/// A step's keys, as a file of steps names them, in the order in which they are shown.
pub type StepDescription = Vec<(&'static str, Value)>;

/// Gives one host's steps.
pub type Describe<'a> = &'a dyn Fn(&Target) -> Vec<StepDescription>;

pub struct Stage<'a> {
    title: String,
    targets: &'a [Target],
}

impl fmt::Display for Stage<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = fold(self.targets.iter().map(|it| &*it.name));
        write!(f, "{}: {hosts}", self.title)
    }
}

pub fn of(plan: Plan, mut targets: &[Target]) -> impl Iterator<Item = Stage<'_>> {
    let sizes = Vec::from_iter(plan.stages(targets.len()));
    let numbered = sizes.into_iter().zip(usize::from(plan.canary == 0)..);
    numbered.map(move |(size, wave)| Stage {
        title: if wave == 0 {
            "canary".into()
        } else {
            format!("wave {wave}")
        },
        targets: targets.split_off(..size).unwrap_or_default(),
    })
}

pub fn print(
    plan: Plan,
    targets: &[Target],
    describe: Option<Describe>,
    as_json: bool,
) -> Result<()> {
    let console = Console::stdout();
    for stage in of(plan, targets) {
        if !as_json {
            console.write(format!("{stage}\n"))?;
        }
        for target in stage.targets {
            let steps = describe.map(|describe| describe(target));
            if as_json {
                let mut line = json!({"host": target.name, "stage": stage.title});
                if let Some(steps) = steps {
                    line["steps"] = steps.into_iter().map(Value::from_iter).collect();
                }
                console.write(format!("{line}\n"))?;
            } else if let Some(steps) = steps {
                console.write(as_text(target, &steps))?;
            }
        }
    }
    Ok(())
}

fn as_text(target: &Target, steps: &[StepDescription]) -> String {
    let mut text = format!("  {}:\n", escape::message(&target.name));
    for (index, (key, value)) in steps.iter().flat_map(|keys| keys.iter().enumerate()) {
        let mark = if index == 0 { '-' } else { ' ' };
        text += &format!(
            "    {mark} {key}: {}\n",
            escape::message(&value.to_string())
        );
    }
    text
}
