//! Choosing hosts: by name, from files, or by their earlier results.

mod only;
pub mod retry;

use std::cell::{Ref, RefCell};
use std::collections::HashSet;
use std::fs::Metadata;
use std::path::PathBuf;

use bsup_host::fleet::{LeftOut, Saved};
use bsup_host::ssh::Destination;
use bsup_host::targets::{Inventory, Selection, Target, fold};
use bsup_host::{Outcome, Report};
use clap::Args;

use crate::console::note;
use crate::error::{Error, Result};
use crate::flags::connect::{LOCAL, TransportFlags, local_target};
use crate::flags::route::{self, RecordedRoute};
use only::Only;
use retry::Retried;

#[derive(Args, Debug)]
#[command(next_help_heading = "Targets")]
pub struct TargetFlags {
    /// This machine, without SSH
    #[arg(long, conflicts_with_all = ["hosts", "exclude", "hostfile", "inventory", "limit"])]
    pub local: bool,

    /// Hosts, as `[user@]host[:port]`, with commas and ranges: `web[01-20,25]`
    #[arg(short = 'w', long, value_name = "LIST")]
    hosts: Vec<String>,

    /// Leave out these hosts, or these groups of the inventory
    #[arg(short = 'x', long, value_name = "LIST")]
    exclude: Vec<String>,

    /// The hosts in a file kept for pssh, pdsh or clush
    #[arg(long, value_name = "FILE", value_parser = crate::input::stdin::or_file())]
    hostfile: Vec<PathBuf>,

    /// An Ansible inventory (INI, YAML or JSON); all of it, unless other flags choose
    #[arg(long, value_name = "FILE", value_parser = crate::input::stdin::or_file())]
    inventory: Option<PathBuf>,

    /// The hosts of this group of the inventory, with its children
    #[arg(
        long,
        value_name = "NAME",
        requires = "inventory",
        value_delimiter = ','
    )]
    group: Vec<String>,

    /// Only the chosen hosts that match this Ansible pattern: web:&eu:!web03, web0*
    #[arg(long, value_name = "PATTERN")]
    limit: Vec<String>,

    /// Only the hosts that are not ok in this job, or in these saved --json results
    #[arg(long, value_name = "JOB|FILE", value_parser = crate::input::stdin::or_file())]
    retry: Vec<PathBuf>,

    /// With --retry, also hosts whose outcome stays unknown, which may have run
    #[arg(long, requires = "retry")]
    retry_unknown: bool,

    /// Choose hosts by what happened in this job, or in these saved --json results
    #[arg(long = "from", value_name = "JOB|FILE", value_parser = crate::input::stdin::or_file())]
    #[arg(requires = "only", conflicts_with = "retry")]
    from_results: Vec<PathBuf>,

    /// With --from, the hosts to choose
    #[arg(long, value_name = "WHICH", requires = "from_results")]
    only: Option<Only>,

    /// What --retry or --from names, once that has been read.
    #[arg(skip)]
    retried: RefCell<Retried>,

    /// The selection that chose the hosts. It is kept so that a step's `host` can be looked up in its
    /// inventory.
    #[arg(skip)]
    known_hosts: RefCell<Selection>,
}

/// Asks each target for the outcome of a job whose end no controller saw, and gives the answers.
pub type Ask<'a> = &'a dyn Fn(&[(Target, Saved)]) -> Result<Vec<Report>>;

impl TargetFlags {
    fn names_hosts(&self) -> bool {
        !(self.hosts.is_empty() && self.hostfile.is_empty() && self.group.is_empty())
    }

    fn results(&self) -> &[PathBuf] {
        if self.only.is_some() {
            &self.from_results
        } else {
            &self.retry
        }
    }

    /// A host that a step names, whether or not the flags would choose it.
    pub fn look_up(&self, name: &str) -> Result<Target> {
        Ok(self.known_hosts.borrow().look_up_any(name)?)
    }

    pub fn are_given(&self) -> bool {
        let narrows =
            !(self.results().is_empty() && self.exclude.is_empty() && self.limit.is_empty());
        self.local || self.names_hosts() || self.inventory.is_some() || narrows
    }

    /// For `doctor` and `sandbox`, which are about this machine unless a flag points elsewhere.
    pub fn select_or_local(&self, transport: &TransportFlags) -> Result<Vec<Target>> {
        let targets = match self.are_given() || transport.via.is_some() {
            true => self.select()?,
            false => vec![local_target()],
        };
        transport.check_used(&targets)?;
        self.check_retried_routes(&targets, transport)?;
        Ok(targets)
    }

    /// The inventory that was named, or else that of a job which is retried.
    pub fn inventory(&self) -> Option<PathBuf> {
        let recorded = || self.retried().route.get("inventory").map(PathBuf::from);
        self.inventory.clone().or_else(recorded)
    }

    pub fn route_of(&self, target: &Target, transport: &TransportFlags) -> RecordedRoute {
        let whole = route::for_history(self.inventory().as_deref(), transport);
        route::as_in_results(target, &whole)
    }

    /// The results that `--retry` or `--from` names. They are empty until hosts have been selected.
    pub fn retried(&self) -> Ref<'_, Retried> {
        self.retried.borrow()
    }

    pub fn retried_files(&self) -> Vec<Metadata> {
        self.results()
            .iter()
            .filter_map(|it| it.metadata().ok())
            .collect()
    }

    /// Refuses a retry that would reach a host by another route than its result records.
    pub fn check_retried_routes(
        &self,
        targets: &[Target],
        transport: &TransportFlags,
    ) -> Result<()> {
        let retried = self.retried();
        for (saved, target) in retried.results.of_targets(targets).into_iter().zip(targets) {
            if let Some(saved) = saved {
                route::check_retry(target, saved, &self.route_of(target, transport))?;
            }
        }
        Ok(())
    }

    /// Whether the flags can only ever mean one host, whatever any file holds.
    pub fn name_one_host(&self) -> bool {
        let one_name =
            matches!(&self.hosts[..], [name] if name.trim().parse::<Destination>().is_ok());
        self.local || (one_name && self.hostfile.is_empty() && self.group.is_empty())
    }

    /// The chosen hosts, of which there is at least one.
    pub fn select(&self) -> Result<Vec<Target>> {
        self.select_asking(&|_| Ok(Vec::new()))
    }

    /// [`select`](Self::select), for a subcommand that can reach the targets.
    pub fn select_asking(&self, ask: Ask) -> Result<Vec<Target>> {
        let mut selection = self.selection()?;
        let targets = self.select_from(&mut selection, ask);
        self.known_hosts.replace(selection);
        targets
    }

    /// The chosen hosts, if any, and a selection in which to look up others.
    pub fn select_if_given(&self) -> Result<(Selection, Vec<Target>)> {
        let mut selection = self.selection()?;
        let targets = self
            .are_given()
            .then(|| self.select_from(&mut selection, &|_| Ok(Vec::new())))
            .transpose()?;
        Ok((selection, targets.unwrap_or_default()))
    }

    fn select_from(&self, selection: &mut Selection, ask: Ask) -> Result<Vec<Target>> {
        if self.results().is_empty() {
            return self.gather(selection, None);
        }
        let mut targets = self.gather(selection, Some(&self.retried()))?;
        if let Some(only) = self.only {
            // `--from` starts new work, so the history must not record it as a retry of those jobs.
            self.retried.borrow_mut().jobs.clear();
            return only.choose(targets, &self.retried().results);
        }
        let unseen = self.retried().unseen(&targets);
        let answers = (!unseen.is_empty()).then(|| ask(&unseen)).transpose()?;
        let mut running = Vec::new();
        for answer in answers.into_iter().flatten() {
            running.extend((answer.outcome == Outcome::Running).then(|| answer.host.clone()));
            self.retried.borrow_mut().results.correct(answer);
        }
        let still_running: HashSet<_> = running.iter().collect();
        targets.retain(|target| !still_running.contains(&target.name));
        let left_out = (self.retried().results).keep_for_retry(&mut targets, self.retry_unknown);
        for (hosts, why) in [
            (
                &running,
                "it is still running there; attach to its job, or cancel it",
            ),
            (
                &left_out.unknown,
                "it may have run there; check, then add --retry-unknown",
            ),
            (&left_out.absent, "the file has no result for it"),
        ] {
            if !hosts.is_empty() {
                note(&format!(
                    "not retrying {}: {why}",
                    fold(hosts.iter().map(String::as_str))
                ));
            }
        }
        match targets.is_empty() {
            true if left_out == LeftOut::default() && running.is_empty() => {
                Err(Error::NothingToRetry)
            }
            true => Err(Error::usage("there is nothing else to retry")),
            false => Ok(targets),
        }
    }

    fn gather(&self, selection: &mut Selection, retried: Option<&Retried>) -> Result<Vec<Target>> {
        if self.local {
            return Ok(vec![local_target()]);
        }
        match retried {
            _ if self.names_hosts() => {
                (self.hosts.iter()).try_for_each(|list| selection.add_list(list))?;
                (self.hostfile.iter()).try_for_each(|path| selection.add_host_file(path))?;
                (self.group.iter()).try_for_each(|group| selection.add_group(group.trim()))?;
            }
            Some(it) if it.is_local && it.results.iter().len() == 1 => {
                return Ok(vec![local_target()]);
            }
            Some(Retried { results, .. }) if results.get(LOCAL).is_some() => {
                return Err(Error::usage(
                    "the results are for `local`; add --local, or -w local for a host of that name",
                ));
            }
            Some(Retried { results, .. }) => results
                .iter()
                .try_for_each(|it| selection.add_name(&it.report.host))?,
            None if self.inventory.is_some() => selection.add_group("all")?,
            None => {
                return Err(Error::usage(
                    "no target; choose -w, --hostfile or --inventory, or --local for this machine",
                ));
            }
        }
        self.exclude
            .iter()
            .try_for_each(|list| selection.exclude_list(list))?;
        self.limit.iter().try_for_each(|it| selection.limit(it))?;
        selection.notes().iter().for_each(|text| note(text));
        let targets = Some(selection.targets()?).filter(|targets| !targets.is_empty());
        targets.ok_or_else(|| Error::usage("-x leaves no host; exclude fewer"))
    }

    /// A selection of no hosts yet, which knows the inventory.
    fn selection(&self) -> Result<Selection> {
        if !self.results().is_empty() {
            self.retried.replace(Retried::read(self.results())?);
        }
        Ok(match self.inventory() {
            Some(path) => Selection::from_inventory(Inventory::read(&path)?),
            None => Selection::new(),
        })
    }
}
