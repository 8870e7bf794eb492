//! What the presenter and its parts know of the work whose events they show.

use std::sync::Arc;

use bsup_host::Canceller;
use bsup_host::fleet::Fleet;
use bsup_host::targets::Target;

use super::collected::{self, Policies};
use crate::flags::route::RecordedRoute;
use crate::request::{Id, PreparedStep};

pub struct Invocation<'a> {
    pub targets: &'a [Target],
    pub steps: &'a [&'a PreparedStep],
    pub step_ids: Arc<[Id]>,
    /// There is one named host, so no labels, no progress bar and no summary.
    pub single: bool,
    pub route_of: &'a dyn Fn(&Target) -> RecordedRoute,
    pub fanout: usize,
    /// The presenter halts this fleet when output is lost.
    pub fleet: &'a Fleet,
    /// The presenter fires this canceller when the reader of our output has gone.
    pub canceller: &'a Canceller,
}

impl Invocation<'_> {
    pub fn policies(&self) -> Vec<Policies> {
        Vec::from_iter(self.steps.iter().map(|it| collected::policies(&it.request)))
    }
}
