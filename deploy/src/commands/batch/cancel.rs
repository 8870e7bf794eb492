//! Finding the requests that a line asks to cancel.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bsup_host::Canceller;

use crate::request::Id;

/// The canceller of each id that has requests which are not yet answered. Those keep it alive.
#[derive(Default)]
pub struct Cancellers(HashMap<String, Weak<Canceller>>);

impl Cancellers {
    /// The canceller of a new request. One without an id has none.
    pub fn enrol(&mut self, id: &Id) -> Option<Arc<Canceller>> {
        let id = id.text()?;
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, it| it.strong_count() > 0);
            // Room for as many again keeps the sweeps rare.
            self.0.reserve(self.0.len());
        }
        let entry = self.0.entry(id).or_default();
        let canceller = entry.upgrade().unwrap_or_default();
        *entry = Arc::downgrade(&canceller);
        Some(canceller)
    }

    /// Whether there was anything to cancel. The id is then free for later requests.
    pub fn cancel(&mut self, id: &Id) -> bool {
        let canceller = id.text().and_then(|id| self.0.remove(&id)?.upgrade());
        canceller.inspect(|it| it.cancel()).is_some()
    }
}
