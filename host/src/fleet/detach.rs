//! Which work a target can finish by itself.

use bsup::MAX_RUNS;

use crate::request::{Action, invalid};
use crate::{Failure, Identity, OnDisconnect, Request};

/// Finds what would keep one host's steps from being [detached](super::Work::detach) together.
pub fn check_detachable<'a>(steps: impl IntoIterator<Item = &'a Request>) -> Result<(), Failure> {
    let steps: Vec<_> = steps.into_iter().collect();
    let any = |test: &dyn Fn(&Request) -> bool| steps.iter().any(|step| test(step));
    let reason = if steps.len() > MAX_RUNS {
        format!("a target holds {MAX_RUNS} steps at most; join some into one script")
    } else if any(&|step| step.receipt_owner() != steps[0].receipt_owner()) {
        "only the controller can go from one identity's step to another's; use one identity".into()
    } else if any(&|step| !matches!(step.action, Action::Execute(_) | Action::Put(_))) {
        "only programs and puts can do without the controller".into()
    } else if any(&|step| step.on_disconnect == Some(OnDisconnect::Stop)) {
        "it is to stop when the controller leaves; choose another rule for a disconnect".into()
    } else {
        return Ok(());
    };
    Err(invalid(format!("the work can't be detached: {reason}")))
}

impl Request {
    /// The identity that keeps its receipt. That is root for an account's command in a chroot.
    pub fn receipt_owner(&self) -> &Identity {
        self.identities().0
    }
}
