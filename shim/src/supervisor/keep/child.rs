//! The steps that a run's first process takes, whether it is a command or a transfer.

use bsup::{Field, Step};
use rustix::fd::BorrowedFd;
use rustix::process::{
    Signal, chdir, chroot, getpid, set_parent_process_death_signal, setpgid, setsid,
};
use rustix::termios::tcsetpgrp;

use crate::failure::{During, Failure};
use crate::home::Home;
use crate::request_text::RequestText;
use crate::sys::{self, SharedRunState};
use crate::text::Path;

/// Starts the run's process group, and enters its root directory. The group is in the foreground of
/// the keeper's controlling `terminal` if there is one, and otherwise in a session of its own.
pub fn enter_run(
    text: RequestText,
    home: Home,
    shared: &SharedRunState,
    terminal: Option<BorrowedFd>,
) -> Result<(), Failure> {
    let leader = getpid();
    match terminal {
        Some(terminal) => setpgid(None, None).and_then(|()| tcsetpgrp(terminal, leader)),
        None => setsid().map(drop),
    }
    .during(Step::Fork)?;
    // The child records its own id, because its program could kill the keeper before that did so.
    shared.set_leader(Some(leader));
    let Some(root) = text.first(Field::Root) else {
        return Ok(());
    };
    let mut expanded = Path::new();
    let root = home.expand(root, &mut expanded)?;
    chroot(root).and_then(|()| chdir(c"/")).during(Step::Chroot)
}

/// Takes the steps that must follow any change of account.
pub fn finish_setup(text: RequestText, home: Home) -> Result<(), Failure> {
    if let Some(directory) = text.first(Field::Directory) {
        chdir(home.expand(directory, &mut Path::new())?).during(Step::Directory)?;
    }
    let _ = text.first(Field::PreferredDirectory).map(chdir);
    // This ends the child if the keeper and the guard are both killed.
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    Ok(())
}

/// Records a failure for the keeper to report, and exits.
pub fn exit_with(failure: Failure, shared: &SharedRunState) -> ! {
    shared.record_failure(failure);
    sys::exit(sys::SETUP_FAILED)
}
