//! `--retry`: the results that choose the hosts, and asking targets about those that are missing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use bsup_host::fleet::{EarlierJob, Event, Fleet, Saved, SavedResults, Work};
use bsup_host::targets::{Target, fold};
use bsup_host::{Host, Job, Outcome, Report};

use crate::console::note;
use crate::error::{Error, Result};
use crate::flags::connect::is_local;
use crate::flags::route::{self, RecordedRoute};
use crate::history::{self, HostRecord};
use crate::input;
use crate::show::wording;

const NAMES_ITS_JOB: &str = "only results that name a job are asked about";

/// What the files and jobs that `--retry` names say.
#[derive(Debug, Default)]
pub struct Retried {
    pub results: SavedResults,
    /// How a job from the history reached its hosts. A route from a file is never put here, since its
    /// `via` is a command that anybody may have written.
    pub route: RecordedRoute,
    /// The history says that the job ran on this machine, and not on a host that is named `local`.
    pub is_local: bool,
    /// Every job that the results come from.
    pub jobs: BTreeSet<String>,
}

impl Retried {
    /// Each of `sources` is a file of results, `-` for stdin, or else a job in the history.
    pub fn read(sources: &[PathBuf]) -> Result<Self> {
        let mut retried = Self::default();
        for source in sources {
            let is_file = source == Path::new("-") || source.symlink_metadata().is_ok();
            match source
                .to_str()
                .filter(|it| !is_file && Job::named(it).is_ok())
            {
                Some(job) => retried.add_job(job)?,
                None => (retried.results.read(input::lines_of(source)?))
                    .map_err(|error| Error::Usage(format!("{}: {error}", source.display())))?,
            }
        }
        if retried.results.iter().len() == 0 {
            return Err(Error::usage(
                "the results to retry are empty; were they overwritten?",
            ));
        }
        let jobs = retried
            .results
            .iter()
            .filter_map(|it| it.report.job.clone());
        retried.jobs.extend(jobs);
        Ok(retried)
    }

    fn add_job(&mut self, job: &str) -> Result<()> {
        let records = history::find_with_retries(job);
        if records.is_empty() {
            return Err(Error::Usage(format!(
                "{job}: can't read it: there is no such file, and no such job in this account's history; \
                 see `bsupctl jobs`"
            )));
        }
        history::check_all_hosts_are_listed(&records)?;
        for host in history::latest_hosts(&records) {
            self.is_local = is_local(&host.target);
            let route = route::as_in_results(&host.target, &host.route);
            self.results.push(host.report, route);
        }
        self.route = records[records.len() - 1].header.route.clone();
        self.jobs.insert(job.into());
        Ok(())
    }

    /// Those of `targets` whose job's end nobody has seen.
    pub fn unseen(&self, targets: &[Target]) -> Vec<(Target, Saved)> {
        let pairs = targets.iter().zip(self.results.of_targets(targets));
        let pairs = pairs.filter_map(|(target, saved)| Some((target, saved?)));
        let has_job = |it: &Report| it.job.as_deref().is_some_and(|job| Job::named(job).is_ok());
        pairs
            .filter(|(_, saved)| !saved.report.has_ended() && has_job(&saved.report))
            .map(|(target, saved)| (target.clone(), saved.clone()))
            .collect()
    }
}

/// Asks each target how its job stands, and says what was learned. `has_check` says that the retry
/// has a health check, and so the job probably had one.
pub fn ask(
    fleet: &Fleet,
    unseen: &[(Target, Saved)],
    host_of: impl Fn(&Target) -> Host,
    has_check: bool,
) -> Vec<Report> {
    let mut histories = HashMap::new();
    for job in unseen.iter().filter_map(|(_, it)| it.report.job.as_deref()) {
        histories.entry(job).or_insert_with(|| {
            let hosts = history::latest_hosts(&history::find(job)).into_iter();
            HashMap::<_, _>::from_iter(hosts.map(|it| (it.target.name.clone(), it)))
        });
    }
    let recorded =
        |Saved { report, .. }: &Saved| histories[report.job.as_deref()?].get(&report.host);
    let (mut waiting, mut answers) = (unseen.iter(), Vec::new());
    fleet.run(
        unseen.iter().map(|(target, _)| host_of(target)),
        |host| {
            let (_, saved) = waiting.next().expect("no host is skipped");
            question(host, saved, recorded(saved), has_check)
        },
        |event| {
            if let Event::Finished { index, mut report } = event {
                let saved = &unseen[index].1;
                recorded(saved).inspect(|host| host.settle(&report));
                report.host.clone_from(&saved.report.host);
                answers.push(*report);
            }
        },
    );
    announce(&answers);
    answers
}

fn question(host: &Host, saved: &Saved, recorded: Option<&HostRecord>, has_check: bool) -> Work {
    let job = saved
        .report
        .job
        .as_deref()
        .and_then(|it| Job::named(it).ok());
    let job = job.expect(NAMES_ITS_JOB);
    match recorded {
        Some(it) if it.is_untouched() || it.header.is_get => it.as_work(),
        Some(recorded) => Work::ask(recorded.earlier_job(host, &job)),
        None => {
            let earlier = EarlierJob::of_result(host, &saved.report).expect(NAMES_ITS_JOB);
            Work::ask(earlier.has_check(has_check))
        }
    }
}

fn announce(answers: &[Report]) {
    let mut hosts_by_answer = BTreeMap::<_, Vec<&str>>::new();
    for report in answers {
        let answer = match (report.outcome, wording::reason(report)) {
            (Outcome::Unknown, Some(reason)) => reason.into(),
            (Outcome::Skipped, _) => "its request never arrived".into(),
            _ => wording::headline(report),
        };
        hosts_by_answer
            .entry(answer)
            .or_default()
            .push(&report.host);
    }
    for (answer, hosts) in hosts_by_answer {
        note(&format!("asked about {}: {answer}", fold(hosts)));
    }
}
