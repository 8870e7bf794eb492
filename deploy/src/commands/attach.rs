//! `attach` and `cancel`: going back to a job.

use std::cell::Cell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use bsup_host::fleet::{EarlierJob, Event, Fleet, Work};
use bsup_host::targets::Target;
use bsup_host::{Canceller, ErrorKind, Failure, Identity, Job, Outcome, Report};
use clap::Args;

use super::reach::ReachFlags;
use crate::console::note;
use crate::error::{Error, Result};
use crate::flags::connect::{Connector, TransportFlags};
use crate::flags::route;
use crate::history::{self, Header, HostRecord};
use crate::interrupt;
use crate::show::{Invocation, Presenter, ShowFlags};

#[derive(Args)]
pub struct JobFlags {
    /// The job's id or name
    #[arg(value_parser = Job::named)]
    job: Job,

    #[command(flatten)]
    reach: ReachFlags,
    #[command(flatten)]
    show: ShowFlags,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Attach,
    Cancel,
}

/// The hosts to go back to.
struct JobHosts {
    targets: Vec<Target>,
    /// What the history has of them, by name.
    recorded: HashMap<String, HostRecord>,
    header: Option<Header>,
}

impl JobFlags {
    pub fn run(self, purpose: Purpose) -> Result<u8> {
        let hosts = self.hosts(purpose)?;
        let (targets, header) = (&hosts.targets, hosts.header.as_ref());
        if purpose == Purpose::Cancel && self.show.outdir.is_some() {
            return Err(Error::usage(
                "cancel fetches no output for --outdir to keep; attach afterwards",
            ));
        }
        let connectors = self.connectors(&hosts)?;
        self.show.prepare(targets, &[], &[])?;
        let canceller = Canceller::new();
        match purpose {
            Purpose::Attach => interrupt::watch_saying(DETACHING, &canceller, || (), || ())?,
            Purpose::Cancel => interrupt::watch(&canceller, || ())?,
        }
        let (reach, plan) = (&self.reach, self.reach.plan(targets));
        let fleet = Fleet::new(plan)
            .live(true)
            .job(&self.job)
            .cancel_on(&canceller);
        let steps = header.map_or(&[][..], |header| &header.steps);
        let invocation = Invocation {
            targets,
            steps: &[],
            step_ids: steps
                .iter()
                .map(|it| it.id.clone().unwrap_or_default())
                .collect(),
            single: match header.filter(|_| !self.reach.targets.are_given()) {
                Some(header) => targets.len() == 1 && (header.is_single || header.is_batch),
                None => self.reach.targets.name_one_host(),
            },
            route_of: &|target| match hosts.recorded.get(&target.name) {
                Some(recorded) => route::as_in_results(target, &recorded.route),
                None => reach.targets.route_of(target, &reach.login.transport),
            },
            fanout: plan.fanout.get(),
            fleet: &fleet,
            canceller: &canceller,
        };
        let mut presenter = Presenter::new(&self.show, invocation);
        let (started, mut all_ended) = (Cell::new(0), true);
        let host_of = |it: &Target| connectors[&self.transport_of(it, &hosts)].host(it);
        let work = |host: &bsup_host::Host| {
            started.set(started.get() + 1);
            self.work(host, hosts.recorded.get(host.name()), purpose)
        };
        fleet.run(targets.iter().map(host_of), work, |mut event| {
            if let Event::Finished { index, report } = &mut event {
                // Hosts start in order, and once one is skipped, so are the rest.
                if *index >= started.get() {
                    mark_unasked(report);
                } else if let Some(recorded) = hosts.recorded.get(&report.host) {
                    recorded.settle(report);
                }
                if purpose == Purpose::Cancel && !self.show.json {
                    forget_dropped_output(report);
                }
                all_ended &= report.has_ended();
            }
            presenter.show(event);
        });
        let code = presenter.finish()?;
        Ok(match purpose {
            Purpose::Attach if canceller.is_cancelled() && !all_ended => {
                note(&format!("to come back: bsupctl attach {}", self.job));
                code.max(interrupt::EXIT_CODE)
            }
            Purpose::Cancel if all_ended => 0,
            Purpose::Cancel => Report::new("", Outcome::Unknown, None).exit_code(),
            Purpose::Attach => code,
        })
    }

    fn hosts(&self, purpose: Purpose) -> Result<JobHosts> {
        let records = history::find(self.job.name());
        let header = records.last().map(|record| Header::clone(&record.header));
        if header.as_ref().is_some_and(|it| it.is_get) && purpose == Purpose::Attach {
            return Err(Error::Usage(format!(
                "job {0} is a get, whose files only its own controller could save; get them again with --retry {0}",
                self.job
            )));
        }
        let latest = history::latest_hosts(&records);
        let mut targets = match header {
            _ if self.reach.targets.are_given() => self.reach.targets.select()?,
            Some(_) => {
                history::check_all_hosts_are_listed(&records)?;
                latest.iter().map(|it| it.target.clone()).collect()
            }
            None => {
                return Err(Error::Usage(format!(
                    "this account's history has no job {}; see `bsupctl jobs`, or name its targets, with \
                     the --sudo or --as that it had",
                    self.job
                )));
            }
        };
        let named = latest.into_iter().map(|it| (it.target.name.clone(), it));
        let recorded: HashMap<_, _> = named.collect();
        // Without an inventory, use each host's recorded address: the job's inventory may have mapped
        // the name to another one.
        if self.reach.targets.inventory().is_none() {
            for target in &mut targets {
                (recorded.get(&target.name)).inspect(|it| *target = it.target.clone());
            }
        }
        Ok(JobHosts {
            targets,
            recorded,
            header,
        })
    }

    /// The transport flags for `target`. The job's recorded route fills in those that were not given.
    fn transport_of(&self, target: &Target, hosts: &JobHosts) -> TransportFlags {
        let own = hosts.recorded.get(&target.name).map(|it| &it.route);
        let recorded = own.or(hosts.header.as_ref().map(|it| &it.route));
        let flags = &self.reach.login.transport;
        recorded.map_or(flags.clone(), |it| route::follow(flags, it))
    }

    fn connectors(&self, hosts: &JobHosts) -> Result<HashMap<TransportFlags, Connector>> {
        let login = &self.reach.login;
        login.transport.check_used(&hosts.targets)?;
        login.transport.check_reaches(&hosts.targets)?;
        let (passwords, mut connectors) = (login.passwords.obtain()?, HashMap::new());
        for target in &hosts.targets {
            if let Entry::Vacant(entry) = connectors.entry(self.transport_of(target, hosts)) {
                let connector = entry.key().connector(&passwords)?;
                entry.insert(connector);
            }
        }
        Ok(connectors)
    }

    fn work(
        &self,
        host: &bsup_host::Host,
        recorded: Option<&HostRecord>,
        purpose: Purpose,
    ) -> Work {
        let identity = self.reach.identity();
        let earlier = match recorded {
            Some(recorded) if recorded.is_untouched() => return recorded.as_work(),
            Some(recorded) => {
                let named = Some(identity).filter(|it| *it != Identity::Operator);
                let identities = recorded.identities.iter().cloned().chain(named);
                recorded.earlier_job(host, &self.job).identities(identities)
            }
            None => EarlierJob::new(host, &self.job).identity(identity),
        };
        match purpose {
            Purpose::Attach => Work::attach(earlier),
            Purpose::Cancel => Work::cancel(earlier),
        }
    }
}

const DETACHING: &str = "detaching: the job goes on";

/// Marks a host that we never asked as `unknown`. The fleet calls it `skipped`, which would claim that
/// the job never ran there.
fn mark_unasked(report: &mut Report) {
    let message = format!(
        "{}: not asked, because we stopped early; try again",
        report.host
    );
    report.outcome = Outcome::Unknown;
    report.error = Some(Failure::new(ErrorKind::Cancelled, message));
}

/// Clears the counts of dropped output. `cancel` leaves the output on the target, and a note about
/// dropped bytes would make it sound lost.
fn forget_dropped_output(report: &mut Report) {
    (report.stdout_dropped, report.stderr_dropped) = (0, 0);
    report.steps.iter_mut().for_each(forget_dropped_output);
}
