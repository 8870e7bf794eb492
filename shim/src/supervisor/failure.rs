//! A system call that failed, and the step of a run that it belonged to.

use bsup::Ending;
pub use bsup::replace::{During, Failure};

pub fn failed((step, errno): Failure) -> Ending {
    Ending::Failed(step, errno.raw_os_error() as u16)
}
