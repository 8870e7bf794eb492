//! Hosts that are not among the chosen, such as a load balancer that a step names.

use super::{Result, Selection, Target};

impl Selection {
    /// Like [`look_up`](Self::look_up), whatever has been excluded or limited.
    pub fn look_up_any(&self, name: &str) -> Result<Target> {
        self.target(&self.lists.read_name(name)?)
    }
}
