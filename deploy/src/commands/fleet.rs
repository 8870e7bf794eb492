//! What `run`, `put`, `get` and `push` have in common: doing some work on the chosen hosts.

use bsup_host::fleet::{Event, Fleet, Plan, Work};
use bsup_host::targets::{Target, fold};
use bsup_host::{Canceller, Host};
use clap::Args;

use crate::error::{Error, Result};
use crate::flags::connect::{PasswordFlags, TransportFlags};
use crate::flags::pace::PaceFlags;
use crate::flags::targets::TargetFlags;
use crate::interrupt;
use crate::request::Step;
use crate::show::{Console, Presenter, ShowFlags, progress};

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
        work: impl Fn(&Host) -> Work + Sync,
    ) -> Result<u8> {
        self.transport.check_used(targets)?;
        self.transport.check_reaches(targets)?;
        let plan = self.pace.plan(targets.len());
        if self.pace.dry_run {
            return Console::stdout()
                .write(self.stages(plan, targets))
                .map(|()| 0);
        }
        let single = self.targets.name_one_host();
        let step_ids = steps.iter().filter_map(|step| step.id.clone()).collect();
        let mut presenter = Presenter::new(&self.show, targets, single, step_ids)?;
        let connector = self.transport.connector(&self.passwords.obtain()?)?;
        let canceller = Canceller::new();
        interrupt::watch(&canceller, || ())?;
        if !single {
            progress::start(targets.len());
        }
        let fleet = Fleet::new(plan)
            .live(presenter.is_live())
            .cancel_on(&canceller);
        let mut shown = Ok(());
        fleet.run(
            targets.iter().map(|target| connector.host(target)),
            work,
            |event| {
                if let Event::Finished { report, .. } = &event {
                    let inputs = steps.iter().filter_map(|step| step.input.as_ref());
                    inputs.for_each(|input| input.release(&report.host));
                }
                if matches!(shown, Err(Error::OutputClosed)) {
                    return;
                }
                // After any other failure, results are still counted for the summary.
                if let (Err(error), Ok(())) = (presenter.show(event), &shown) {
                    interrupt::for_lost_output(&canceller, &error);
                    shown = Err(error);
                }
            },
        );
        progress::finish();
        if let Err(Error::OutputClosed) = shown {
            return Err(Error::OutputClosed);
        }
        let code = shown.and(presenter.finish())?;
        Ok(interrupt::exit_code(code, &canceller))
    }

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
