//! The steps that a run's first process takes, whether it is a command or a transfer.

use bsup::{Field, Step};
use rustix::process::{Signal, chdir, chroot, set_parent_process_death_signal, setsid};

use crate::failure::{During, Failure};
use crate::request_text::RequestText;
use crate::sys::{self, SharedRunState};

/// Starts the run's session, and enters its root directory.
pub fn enter_run(text: RequestText, shared: &SharedRunState) -> Result<(), Failure> {
    // The child records its own id, because its program could kill the keeper before that did so.
    shared.set_leader(Some(setsid().during(Step::Fork)?));
    let Some(root) = text.first(Field::Root) else {
        return Ok(());
    };
    chroot(root).and_then(|()| chdir(c"/")).during(Step::Chroot)
}

/// Takes the steps that must follow any change of account.
pub fn finish_setup(text: RequestText) -> Result<(), Failure> {
    if let Some(directory) = text.first(Field::Directory) {
        chdir(directory).during(Step::Directory)?;
    }
    let _ = text.first(Field::PreferredDirectory).map(chdir);
    // This ends the child if the keeper and the guard are both killed.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    sys::unblock_signals();
    Ok(())
}

/// Records a failure for the keeper to report, and exits.
pub fn exit_with(failure: Failure, shared: &SharedRunState) -> ! {
    shared.record_failure(failure);
    sys::exit(sys::SETUP_FAILED)
}
