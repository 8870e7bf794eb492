//! What `run`, `put`, `get` and `push` have in common: doing some work on the chosen hosts.

use bsup_host::fleet::{Event, Fleet, Plan, Work};
use bsup_host::targets::{Target, fold};
use bsup_host::{Canceller, Host, Identity};
use clap::Args;

use crate::error::Result;
use crate::flags::connect::{PasswordFlags, TransportFlags};
use crate::flags::pace::PaceFlags;
use crate::flags::targets::{TargetFlags, is_local};
use crate::interrupt;
use crate::request::Step;
use crate::show::{Console, Invocation, Presenter, ShowFlags};

#[derive(Args)]
pub struct FleetFlags {
    #[command(flatten)]
    pub targets: TargetFlags,
    #[command(flatten)]
    transport: TransportFlags,
    #[command(flatten)]
    passwords: PasswordFlags,
    #[command(flatten)]
    show: ShowFlags,
    #[command(flatten)]
    pub pace: PaceFlags,
}

impl FleetFlags {
    /// Does `work` on each of `targets`, shows the results, and gives the exit code.
    ///
    /// `steps` are those that `work` makes its commands from, in order.
    pub fn perform(
        &self,
        targets: &[Target],
        steps: Vec<&Step>,
        work: impl Fn(&Host) -> Work,
    ) -> Result<u8> {
        self.transport.check_used(targets)?;
        self.transport.check_reaches(targets)?;
        self.targets
            .check_retried_routes(targets, &self.transport)?;
        if !steps.is_empty() {
            let uses_sudo = |step: &&Step| step.request.identity != Identity::Operator;
            self.check_passwords(targets, steps.iter().any(uses_sudo))?;
        }
        let plan = self.pace.plan(targets.len());
        if self.pace.dry_run {
            return Console::stdout()
                .write(self.stages(plan, targets))
                .map(|()| 0);
        }
        self.show.prepare(targets, &steps)?;
        let connector = self.transport.connector(&self.passwords.obtain()?)?;
        let canceller = Canceller::new();
        interrupt::watch(&canceller, || ())?;
        let fleet = Fleet::new(plan).live(true).cancel_on(&canceller);
        let invocation = Invocation {
            targets,
            steps: &steps,
            single: self.targets.name_one_host(),
            route_of: &|target| self.targets.route_of(target, &self.transport),
            fleet: &fleet,
            canceller: &canceller,
        };
        let mut presenter = Presenter::new(&self.show, invocation);
        let hosts = targets.iter().map(|target| connector.host(target));
        fleet.run(hosts, work, |event| {
            if let Event::Finished { report, .. } = &event {
                for input in steps.iter().filter_map(|step| step.input.as_ref()) {
                    input.release(&report.host);
                    if input.has_failed() {
                        fleet.halt("the input broke off");
                    }
                }
            }
            presenter.show(event);
        });
        Ok(interrupt::exit_code(presenter.finish()?, &canceller))
    }

    /// Refuses a password that nothing would use.
    pub fn check_passwords(&self, targets: &[Target], uses_sudo: bool) -> Result<()> {
        let uses_ssh = self.transport.via.is_none() && !targets.iter().all(is_local);
        self.passwords.check_used(uses_sudo, uses_ssh)
    }

    /// What `--dry-run` prints.
    fn stages(&self, plan: Plan, mut targets: &[Target]) -> String {
        let mut text = String::new();
        for (size, wave) in plan
            .stages(targets.len())
            .zip(usize::from(plan.canary == 0)..)
        {
            let stage = targets.split_off(..size).unwrap_or_default();
            let names = stage.iter().map(|target| target.name.as_str());
            let title = if wave == 0 {
                "canary".into()
            } else {
                format!("wave {wave}")
            };
            if self.show.json {
                let line =
                    |host| format!("{}\n", serde_json::json!({"host": host, "stage": title}));
                text.extend(names.map(line));
            } else {
                text += &format!("{title}: {}\n", fold(names));
            }
        }
        text
    }
}
