//! A system call that failed, and the step of a run that it belonged to.

use bsup::{Ending, Step};
use rustix::io::Errno;

/// The step that failed, and why.
pub type Failure = (Step, Errno);

pub fn failed((step, errno): Failure) -> Ending {
    Ending::Failed(step, errno.raw_os_error() as u16)
}

/// Names the step that a system call belongs to.
pub trait During<T> {
    fn during(self, step: Step) -> Result<T, Failure>;
}

impl<T> During<T> for Result<T, Errno> {
    fn during(self, step: Step) -> Result<T, Failure> {
        self.map_err(|errno| (step, errno))
    }
}
