//! Going back to a job on one host: finding its steps by their receipts, and reporting on each.

mod sources;

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::connect::{Login, unless_cancelled};
use super::{Chain, skipped};
use crate::driver::AFTER_FAILURE;
use crate::report::without_host;
use crate::request::Action;
use crate::wait::sleep;
use crate::{
    Canceller, Capture, Check, Error, ErrorKind, Failure, Host, Identity, Job, Outcome,
    OutputStream, Receipt, Report, Request,
};
use sources::{ResultSource, identity_of, is_one_chain, remembered, run_number, sources};

/// After a step that was followed to its end, the job's controller is given this long to send the next.
const NEXT_STEP_WAIT: Duration = Duration::from_secs(2);
const NEXT_STEP_PAUSE: Duration = Duration::from_millis(200);

/// A job that was started on a host, for [`Work::attach`](super::Work::attach),
/// [`cancel`](super::Work::cancel) and [`ask`](super::Work::ask).
///
/// The outcome is `unknown` if the host can't be asked or has no receipt, unless a
/// [known](Self::known) result settles it. It is `partial` if later steps never reached the target,
/// which can be told only with all of the job's [identities](Self::identities).
///
/// ```no_run
/// use bsup_host::fleet::{EarlierJob, Fleet, Work};
/// use bsup_host::{Host, Job, Timeout};
///
/// let (job, hosts) = (Job::new(), || [Host::local()]);
/// let steps = |host: &Host| ["true", "false"].map(|it| host.command(it, Timeout::NONE));
/// let fleet = Fleet::default().job(&job);
/// let started = fleet.run(hosts(), |host| Work::steps(steps(host)).detach(true), |_| ());
/// assert_eq!(started.running, 1);
///
/// let ended = fleet.run(hosts(), |host| Work::attach(EarlierJob::new(host, &job)), |_| ());
/// assert_eq!(ended.exit_code(), 1);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct EarlierJob {
    host: Host,
    pub(super) job: Job,
    identities: Vec<Identity>,
    /// We look under every identity that a step ran as, so a step with no receipt never arrived.
    has_every_identity: bool,
    known: Option<Box<Report>>,
    under_any_name: bool,
    has_controller: bool,
    has_check: bool,
    needed_controller: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Attach,
    Cancel,
    Ask,
}

impl EarlierJob {
    /// `job` as the operator ran it on `host`.
    pub fn new(host: &Host, job: &Job) -> Self {
        Self {
            host: host.clone(),
            job: job.clone(),
            identities: vec![Identity::Operator],
            has_every_identity: false,
            known: None,
            under_any_name: true,
            has_controller: false,
            has_check: false,
            needed_controller: false,
        }
    }

    /// The job that `report` is the result of, as its identities ran it under this host's name.
    pub fn of_result(host: &Host, report: &Report) -> Option<Self> {
        let job = Job::named(report.job.as_ref()?).ok()?;
        let earlier = Self::new(host, &job).known(report.clone());
        let own_steps = earlier
            .known_steps()
            .iter()
            .filter(|it| it.host == report.host);
        let identities: Vec<_> = own_steps.map(identity_of).collect();
        Some(Self {
            has_every_identity: !report.steps.is_empty(),
            ..earlier.identities(identities).under_any_name(false)
        })
    }

    /// Looks only at this identity's receipts. A step that is not among them is `unknown`, since it
    /// may have run as another.
    pub fn identity(mut self, identity: Identity) -> Self {
        (self.identities, self.has_every_identity) = (vec![identity], false);
        self
    }

    /// Every [identity](Request::receipt_owner) that its steps had.
    pub fn identities(mut self, identities: impl IntoIterator<Item = Identity>) -> Self {
        let mut seen = HashSet::new();
        self.identities = identities.into_iter().collect();
        self.identities.retain(|it| seen.insert(it.clone()));
        self.has_every_identity = true;
        self
    }

    /// The host's result as it was last seen. It stands in for receipts that are gone, and lets the
    /// target prove that the request behind an `unknown` step never arrived.
    pub fn known(mut self, report: Report) -> Self {
        self.known = Some(report.into());
        self
    }

    /// Whether receipts count that were made under another name for this machine, where there are
    /// none under the host's own. They do by default. Say no if the job may have had both names as
    /// hosts of its own.
    pub fn under_any_name(mut self, any: bool) -> Self {
        self.under_any_name = any;
        self
    }

    /// Says that the controller which started it is still at work, and may yet send missing steps.
    pub fn has_controller(mut self, has: bool) -> Self {
        self.has_controller = has;
        self
    }

    /// Says that it had a health check. The host is then `ok` only if that is known to have passed.
    pub fn has_check(mut self, has: bool) -> Self {
        self.has_check = has;
        self
    }

    /// Says that it had [steps](super::Step) that leave no receipt here, such as one on another host.
    /// A step that has neither a receipt nor a known result is then `unknown`.
    pub fn needed_controller(mut self, needed: bool) -> Self {
        self.needed_controller = needed;
        self
    }

    /// Gives `ended` a report for each step, in order. There is at least one.
    pub(super) async fn revisit(
        &self,
        purpose: Purpose,
        chain: &mut Chain,
        mut output: impl FnMut(OutputStream, &[u8]),
        mut ended: impl FnMut(Report),
    ) {
        let listed = unless_cancelled(&chain.cancellers, self.sources()).await;
        let mut sources = match listed.unwrap_or_else(|| Err("that was interrupted".into())) {
            Ok(sources) => sources,
            Err(cause) => return self.without_target(&cause).into_iter().for_each(ended),
        };
        if purpose == Purpose::Cancel {
            self.stop_waiting_steps(&sources).await;
        }
        let (mut has_failed, mut is_list_stale) = (false, false);
        for index in 0..sources.len() {
            if sources[index].is_missing() && !has_failed && std::mem::take(&mut is_list_stale) {
                let arrival = self.wait_for_step(index, sources.len());
                let later = unless_cancelled(&chain.cancellers, arrival).await;
                sources = later.flatten().unwrap_or(sources);
            }
            let source = std::mem::replace(&mut sources[index], ResultSource::Missing);
            is_list_stale |= purpose != Purpose::Ask && source.is_running();
            let has_let_go = chain.cancellers.iter().any(Canceller::is_cancelled);
            let mut report = match source {
                ResultSource::Receipt(it) if purpose == Purpose::Ask || has_let_go => it.report,
                ResultSource::Receipt(it) => {
                    let request = it.follow(false);
                    self.follow(request, purpose, chain, &mut output).await
                }
                ResultSource::Question(request) => {
                    self.follow(request, purpose, chain, &mut output).await
                }
                ResultSource::Known(report) => report,
                ResultSource::Missing if has_failed && !self.needed_controller => {
                    skipped(self.host.name(), AFTER_FAILURE)
                }
                ResultSource::Missing => {
                    self.missing(index > 0 && sources[index..].iter().all(ResultSource::is_missing))
                }
            };
            if let Some(known) = self.known.as_ref().and_then(|it| it.steps.get(index)) {
                (report.name, report.when) = (known.name.clone(), known.when);
            }
            has_failed |= report.has_ended() && !report.work_succeeded();
            ended(report);
        }
    }

    async fn sources(&self) -> Result<Vec<ResultSource>, String> {
        Ok(sources(self.receipts().await?, self.known_steps()))
    }

    /// The sources of all `count` steps, if step `index` soon has a receipt.
    async fn wait_for_step(&self, index: usize, count: usize) -> Option<Vec<ResultSource>> {
        let started = Instant::now();
        loop {
            sleep(NEXT_STEP_PAUSE).await;
            let sources = self.sources().await.ok().filter(|it| it.len() == count)?;
            if !sources[index].is_missing() {
                return Some(sources);
            } else if started.elapsed() >= NEXT_STEP_WAIT {
                return None;
            }
        }
    }

    /// The job's receipts that are this host's, in the order of their runs.
    async fn receipts(&self) -> Result<Vec<Receipt>, String> {
        let cause = |error: Error| self.without_name(&error.to_string());
        let mut receipts = Vec::new();
        for identity in self.identities.iter().cloned() {
            let host = self.host.clone();
            let login = Login { host, identity };
            login.open().await.map_err(cause)?;
            let listed = self.host.receipts_async(login.identity, Some(&self.job));
            receipts.extend(listed.await.map_err(cause)?);
        }
        receipts.sort_by_cached_key(|it| run_number(&it.follow(false)));
        // Root and the operator have the same receipts where root logs in.
        receipts.dedup_by_key(|it| (run_number(&it.follow(false)), it.started_at));
        let is_ours = |receipt: &Receipt| receipt.host == self.host.name();
        if !self.under_any_name || !is_one_chain(&receipts) && receipts.iter().any(is_ours) {
            receipts.retain(is_ours);
        }
        Ok(receipts)
    }

    fn known_steps(&self) -> &[Report] {
        match self.known.as_deref() {
            Some(known) if known.steps.is_empty() => std::slice::from_ref(known),
            known => known.map_or(&[], |known| &known.steps),
        }
    }

    /// Stops the steps that wait for their turn, the last first, so that none starts as another stops.
    async fn stop_waiting_steps(&self, sources: &[ResultSource]) {
        for source in sources.iter().rev() {
            if let ResultSource::Receipt(receipt) = source
                && !receipt.report.has_ended()
                && receipt.started_at.is_none()
            {
                // Its report is fetched again in its turn.
                let request = adapted(receipt.follow(true), Purpose::Cancel);
                _ = self.host.request(request).run_async().await;
            }
        }
    }

    async fn follow(
        &self,
        request: Request,
        purpose: Purpose,
        chain: &mut Chain,
        output: impl FnMut(OutputStream, &[u8]),
    ) -> Report {
        let mut command = self.host.request(adapted(request, purpose));
        command.job(&self.job);
        chain.push(command, false);
        let report = chain.next_report_async(output).await;
        let mut report = report.expect("a command was pushed");
        let has_let_go = chain.cancellers.iter().any(Canceller::is_cancelled);
        match report.outcome {
            // These are about our own request, and say nothing of the run that it was to follow.
            Outcome::Unreachable | Outcome::Refused => {
                let cause = report.error.take().map(|it| self.without_name(&it.message));
                self.could_not_ask(&cause.unwrap_or_default())
            }
            Outcome::Cancelled if has_let_go && report.wall.is_none() => Report {
                outcome: Outcome::Running,
                error: None,
                ..report
            },
            _ => report,
        }
    }

    /// The result of a step that has no receipt. `is_after_the_rest` says that earlier steps have one.
    fn missing(&self, is_after_the_rest: bool) -> Report {
        let job = &self.job;
        if self.has_controller {
            self.unknown(&format!(
                "the controller of job {job} is still at work, and may yet send this; wait for it, or stop it"
            ))
        } else if self.needed_controller {
            self.unknown(&format!(
                "only the controller of job {job} could tell how this step went; check the host, and \
                 any that its other steps ran on"
            ))
        } else if is_after_the_rest && self.has_every_identity {
            let reason = "it never reached the target; run the work again from there";
            skipped(self.host.name(), reason)
        } else {
            let owners: Vec<_> = self.identities.iter().map(Identity::to_string).collect();
            self.unknown(&format!(
                "no receipt of job {job} is kept here for {}; it may have run as another identity, or too long ago, or \
                 left none, so check the host",
                owners.join(" or ")
            ))
        }
    }

    /// The steps' results where the target has said nothing.
    fn without_target(&self, cause: &str) -> Vec<Report> {
        let recalled = |known: &Report| match known.has_ended() {
            true => remembered(known),
            false => Report {
                receipt: known.receipt.clone(),
                identity: known.identity.clone(),
                ..self.could_not_ask(cause)
            },
        };
        match self.known_steps() {
            [] => vec![self.could_not_ask(cause)],
            known => known.iter().map(recalled).collect(),
        }
    }

    fn could_not_ask(&self, cause: &str) -> Report {
        self.unknown(&format!("can't ask how job {} stands: {cause}", self.job))
    }

    fn unknown(&self, reason: &str) -> Report {
        let message = format!("{}: {reason}", self.host.name());
        let failure = Failure::new(ErrorKind::ConnectionLost, message);
        Report::new(self.host.name(), Outcome::Unknown, Some(failure))
    }

    fn without_name(&self, message: &str) -> String {
        without_host(message, self.host.name()).into()
    }

    /// Corrects the sum of the steps' reports.
    pub(super) fn amend(&self, report: &mut Report) {
        let is_running = |step: &Report| step.outcome == Outcome::Running;
        if report.outcome == Outcome::Partial && report.steps.iter().any(is_running) {
            (report.outcome, report.error) = (Outcome::Running, None);
        }
        self.add_verdict_of_check(report);
    }

    /// A health check leaves no receipt in the job, so only a known result can vouch for it.
    fn add_verdict_of_check(&self, report: &mut Report) {
        let verdict = self.known.as_ref().and_then(|known| known.check);
        if !report.work_succeeded() || !self.has_check && verdict.is_none() {
            return;
        }
        report.check = verdict;
        let (kind, problem) = match verdict {
            Some(Check::Passed) => return,
            Some(Check::Failed) => (ErrorKind::Check, "did not pass"),
            None => (ErrorKind::Cancelled, "has not been seen to pass"),
        };
        let message = format!(
            "{}: its work is done, and its health check {problem}",
            report.host
        );
        report.error = Some(Failure::new(kind, message));
    }
}

impl Report {
    /// Whether somebody has seen how it ended: neither it nor a step is `unknown` or `running`.
    pub fn has_ended(&self) -> bool {
        !matches!(self.outcome, Outcome::Unknown | Outcome::Running)
            && self.steps.iter().all(Self::has_ended)
    }
}

fn adapted(mut request: Request, purpose: Purpose) -> Request {
    if let Action::Follow(follow) = &mut request.action {
        follow.stop = purpose == Purpose::Cancel;
        follow.capture = (purpose != Purpose::Attach).then_some(Capture::tail(0));
    }
    request
}
