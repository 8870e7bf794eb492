//! Taking one host through its steps: which run, which are skipped, and over which login.

use std::collections::VecDeque;
use std::time::Duration;

use super::chain::placed;
use super::check::check;
use super::connect::{Login, logged_out};
use super::reboot::Reboot;
use super::step::{Kind, Label, Step, Task, TaskContext};
use super::{Chain, Event, may_go_on, skipped};
use crate::driver::AFTER_FAILURE;
use crate::{Canceller, Command, Host, Identity, Outcome, OutputStream, Report, When};

/// What can stop a host's work.
#[derive(Clone, Debug, Default)]
pub(super) struct Cancellers {
    pub(super) of_work: Vec<Canceller>,
    /// Each of these is among the others too.
    pub(super) of_cleanup: Vec<Canceller>,
}

/// One host's results so far, and who is told of them.
pub(super) struct Log<'a, Tell> {
    pub(super) host: &'a Host,
    pub(super) index: usize,
    pub(super) job: Option<String>,
    pub(super) tell: &'a Tell,
    pub(super) reports: Vec<Report>,
}

impl<'a, Tell: Fn(Event<'_>)> Log<'a, Tell> {
    pub(super) fn output(&self) -> impl Fn(OutputStream, &[u8]) + use<'a, Tell> {
        let (index, tell) = (self.index, self.tell);
        move |stream, bytes| {
            tell(Event::Output {
                index,
                stream,
                bytes,
            })
        }
    }

    pub(super) fn record(&mut self, mut report: Report) {
        report.job = report.job.or_else(|| self.job.clone());
        (self.tell)(Event::StepEnded {
            index: self.index,
            step: self.reports.len(),
            report: &report,
        });
        self.reports.push(report);
    }
}

/// One host's steps, under way.
pub(super) struct Release<'a, Tell> {
    log: Log<'a, Tell>,
    chain: Chain,
    cancellers: &'a Cancellers,
    waiting: VecDeque<Step>,
    has_failed: bool,
    /// A step may still be running, so no other may start.
    is_unsettled: bool,
    /// Logins that were refused. Trying one again could lock its account.
    refusals: Vec<(Login, Report)>,
}

impl<'a, Tell: Fn(Event<'_>)> Release<'a, Tell> {
    /// Goes on from whatever `log` already holds.
    pub(super) fn new(log: Log<'a, Tell>, chain: Chain, cancellers: &'a Cancellers) -> Self {
        Self {
            has_failed: !log.reports.iter().all(Report::work_succeeded),
            is_unsettled: !log.reports.iter().all(Report::has_ended),
            log,
            chain,
            cancellers,
            waiting: VecDeque::new(),
            refusals: Vec::new(),
        }
    }

    /// Runs `steps`, with `host_check` after the last that is not cleanup. Returns every step's
    /// report, and the check's if it ran.
    pub(super) async fn run(
        mut self,
        steps: Vec<Step>,
        mut host_check: Option<Box<Step>>,
    ) -> (Vec<Report>, Option<Report>) {
        let trailing = steps
            .iter()
            .rev()
            .take_while(|it| it.label.when.is_some())
            .count();
        self.waiting = steps.into();
        while self.waiting.len() > trailing {
            self.advance().await;
        }
        let mut verdict = None;
        if let Some(step) = host_check.take_if(|_| !self.has_failed && !self.is_unsettled) {
            (self.log.tell)(Event::Checking {
                index: self.log.index,
            });
            self.has_failed = !verdict.insert(Box::pin(self.run_alone(*step)).await).ok();
        }
        while !self.waiting.is_empty() {
            self.advance().await;
        }
        (self.log.reports, verdict)
    }

    /// Settles the next step, and any that can be sent ahead with it.
    async fn advance(&mut self) {
        let mut sent = Vec::new();
        while !self.has_failed
            && let Some(step) = self.waiting.pop_front_if(|it| it.can_be_sent_ahead())
            && let Kind::Once(command) = step.kind
        {
            sent.push((step.label, Login::of(&command)));
            self.chain.push(command, sent.len() > 1);
        }
        if !sent.is_empty() {
            self.prepare_chain(None);
            for (label, login) in sent {
                let report = self.next_report().await;
                self.note_refusal(login, &report);
                self.record(report, label);
            }
        } else if let Some(step) = self.waiting.pop_front() {
            let label = step.label.clone();
            let report = match (self.reason_to_skip(label.when), step.command()) {
                (Some(reason), Some(it)) => placed(skipped(it.host.name(), reason), it),
                (Some(reason), None) => skipped(self.log.host.name(), reason),
                (None, _) => Box::pin(self.run_alone(step)).await,
            };
            self.record(report, label);
        }
    }

    fn reason_to_skip(&self, when: Option<When>) -> Option<&'static str> {
        let is_aborted = self
            .cancellers
            .of_cleanup
            .iter()
            .any(Canceller::is_cancelled);
        match when {
            None => self.has_failed.then_some(AFTER_FAILURE),
            Some(When::Failed) if !self.has_failed => Some("not needed, because nothing failed"),
            Some(_) if self.is_unsettled => Some(
                "not attempted, because an earlier step may still be running; find out how that \
                 ended, and then do this one",
            ),
            Some(_) if is_aborted => Some("not attempted, because the run was interrupted again"),
            Some(_) => None,
        }
    }

    /// Runs a step that nothing is ahead of or behind. Its future is large, so callers box it.
    async fn run_alone(&mut self, step: Step) -> Report {
        self.prepare_chain(step.label.when);
        let cancellers = self.chain.cancellers.clone();
        let login = step.command().map(Login::of).unwrap_or_else(|| Login {
            host: self.log.host.clone(),
            identity: Identity::Operator,
        });
        if let Some(obstacle) = self.obstacle(login, step.host_timeout).await {
            return obstacle;
        }
        match step.kind {
            Kind::Task(Task(start)) => start(TaskContext { cancellers }).await,
            Kind::Once(command) => self.run_once(command, step.fresh).await,
            Kind::Check(mut command, patience) => {
                self.chain.note_account(&command);
                command.cancellers.extend(cancellers);
                check(command, patience, step.fresh).await
            }
            Kind::Reboot(mut command, timeout) => {
                command.cancellers.extend(cancellers);
                self.reboot(command, timeout).await
            }
        }
    }

    /// Waits for the host if `timeout` says so. The report says why there will be no login.
    async fn obstacle(&mut self, login: Login, timeout: Option<Duration>) -> Option<Report> {
        if let Some((_, refusal)) = self.refusals.iter().find(|(refused, _)| *refused == login) {
            return Some(refusal.clone());
        }
        let report = login.wait(timeout?, &self.chain.cancellers).await?;
        self.note_refusal(login, &report);
        Some(report)
    }

    async fn run_once(&mut self, mut command: Command, fresh: bool) -> Report {
        let old_host = command.host.clone();
        if fresh {
            command.host = logged_out(&old_host);
        }
        let login = Login::of(&command);
        self.chain.push(command, false);
        let report = self.next_report().await;
        // If the step has locked us out, only the old connection can run the steps that undo it.
        if fresh && report.may_have_run() {
            self.move_steps(&old_host, &login.host);
        }
        self.note_refusal(login, &report);
        report
    }

    async fn reboot(&mut self, mut command: Command, timeout: Duration) -> Report {
        let old_host = command.host.clone();
        let reboot = match Reboot::prepare(&mut command, timeout).await {
            Ok(reboot) => reboot,
            Err(report) => return *report,
        };
        let report = reboot.complete(self.run_once(command, false).await).await;
        if report.work_succeeded() {
            // The reboot has killed the old connections, which may not have noticed, so later steps
            // get new ones.
            self.move_steps(&old_host, &logged_out(&old_host));
        }
        report
    }

    async fn next_report(&mut self) -> Report {
        let report = self.chain.next_report_async(self.log.output()).await;
        report.expect("a command was pushed for each report")
    }

    /// Tells the chain what can stop its next commands, and which shims later steps will need.
    fn prepare_chain(&mut self, when: Option<When>) {
        self.chain.cancellers.clone_from(match when {
            None => &self.cancellers.of_work,
            Some(_) => &self.cancellers.of_cleanup,
        });
        let logins = self.waiting.iter().filter_map(Step::command).map(Login::of);
        self.chain.needed_later = logins.filter(Login::is_account).collect();
    }

    fn move_steps(&mut self, from: &Host, to: &Host) {
        let commands = self.waiting.iter_mut().filter_map(Step::command_mut);
        for command in commands.filter(|command| command.host == *from) {
            command.host = to.clone();
        }
    }

    fn note_refusal(&mut self, login: Login, report: &Report) {
        if report.outcome == Outcome::Refused {
            self.refusals.push((login, report.clone()));
        }
    }

    fn record(&mut self, mut report: Report, label: Label) {
        (report.name, report.when) = (label.name, label.when);
        if label.is_outside_job {
            (report.job, report.receipt) = (None, None);
        }
        self.has_failed |= !may_go_on(&report) && label.when != Some(When::Failed);
        self.is_unsettled |= !report.has_ended() || report.survivors.is_some_and(|count| count > 0);
        self.log.record(report);
    }
}
