//! Choosing the conversation for a request: a push or a fetch.

use super::conversation::converse_in;
use super::{fetch, push};
use crate::driver::{HostSettings, OpenSink, Progress, RunHandle};
use crate::request::{Action, Request};

/// What takes the stdout of `request`'s run, and writes its stdin.
pub(crate) fn sink_for(
    request: &Request,
    settings: &HostSettings,
    progress: Progress,
    handle: &RunHandle,
) -> OpenSink {
    let (action, launcher) = (request.action.clone(), &settings.launcher);
    // The caller may change directory before the run's turn comes.
    let here = std::env::current_dir().unwrap_or_default();
    let directory = request.directory.as_deref().unwrap_or_default();
    let remote_start = launcher.is_local().then(|| here.join(directory));
    let prepare = move || match &action {
        Action::Sync(sync) => push::prepare(sync, &here, remote_start.as_deref()),
        Action::Fetch(fetch) => fetch::prepare(fetch, &here),
        _ => unreachable!("only a tree's copy has a copier"),
    };
    converse_in(handle, launcher.shims.clone(), progress, prepare)
}
