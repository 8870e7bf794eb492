//! Where each step's result is to come from, given a job's receipts and what was known before.

use bsup::MAX_RUNS;

use crate::request::{Action, Follow};
use crate::{Identity, Receipt, Report, Request, Timeout};

/// How one step's result is to be had.
pub(super) enum ResultSource {
    Receipt(Receipt),
    /// Its result was `unknown`, and this request asks whether it ever arrived.
    Question(Request),
    Known(Report),
    Missing,
}

impl ResultSource {
    pub(super) fn is_missing(&self) -> bool {
        matches!(self, Self::Missing)
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(self, Self::Receipt(receipt) if !receipt.report.has_ended())
    }
}

/// Whether no two of `receipts`, which are in the order of their runs, are for the same step.
pub(super) fn is_one_chain(receipts: &[Receipt]) -> bool {
    receipts.is_sorted_by(|one, next| one.step < next.step)
}

/// A source for each step, and at least one. Every receipt is among them.
pub(super) fn sources(receipts: Vec<Receipt>, known: &[Report]) -> Vec<ResultSource> {
    if !is_one_chain(&receipts) || receipts.iter().any(|it| it.steps <= 1) {
        return of_separate_requests(receipts, known);
    }
    // A target may claim any length for its chain, and each missing step costs us a report.
    let claimed = receipts.iter().map(|it| it.steps).max().unwrap_or(1);
    let count = claimed.min(receipts.len() + MAX_RUNS).max(known.len());
    // A result that is `ok` and lists no steps speaks for all of them.
    let whole = known.first().filter(|it| known.len() == 1 && it.ok());
    let mut receipts = receipts.into_iter().peekable();
    let source = |step| match (
        receipts.next_if(|it| it.step == step),
        known.get(step).or(whole),
    ) {
        (Some(receipt), _) => ResultSource::Receipt(receipt),
        (None, Some(known)) if known.has_ended() => ResultSource::Known(remembered(known)),
        (None, known) => known
            .and_then(question)
            .map_or(ResultSource::Missing, ResultSource::Question),
    };
    let mut sources: Vec<_> = (0..count).map(source).collect();
    sources.extend(receipts.map(ResultSource::Receipt));
    sources
}

/// For requests that are no chain, such as a batch's. One may have been lost on its way.
fn of_separate_requests(receipts: Vec<Receipt>, known: &[Report]) -> Vec<ResultSource> {
    let is_listed = |asked: &Request| {
        let mut runs = receipts.iter().map(|it| run_number(&it.follow(false)));
        runs.any(|number| number == run_number(asked))
    };
    let lost = known
        .iter()
        .filter_map(question)
        .filter(|it| !is_listed(it));
    let lost: Vec<_> = lost.map(ResultSource::Question).collect();
    receipts
        .into_iter()
        .map(ResultSource::Receipt)
        .chain(lost)
        .collect()
}

/// A known result that stands in for a receipt.
pub(super) fn remembered(known: &Report) -> Report {
    let warning = "this is the result as it was last seen, since the target gave no receipt";
    Report {
        warning: known.may_have_run().then(|| warning.into()),
        ..known.clone()
    }
}

/// The request that asks about an `unknown` step.
fn question(known: &Report) -> Option<Request> {
    let mut request = Request::new(Follow::unknown(known)?, Timeout::NONE);
    request.identity = identity_of(known);
    Some(request)
}

pub(super) fn identity_of(report: &Report) -> Identity {
    match report.identity.as_deref() {
        None => Identity::Operator,
        Some("root") => Identity::Root,
        Some(name) => Identity::account(name),
    }
}

pub(super) fn run_number(request: &Request) -> Option<u64> {
    match &request.action {
        Action::Follow(follow) => Some(follow.run.number),
        _ => None,
    }
}
