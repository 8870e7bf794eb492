//! How a host was reached, as results record it, so that a retry can't go somewhere else.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bsup_host::fleet::Saved;
use bsup_host::targets::Target;
use clap::ValueEnum;

use super::connect::{TransportChoice, TransportFlags};
use crate::error::{Error, Result};

/// The `route` of a result: whatever chose the way to a host, apart from its name.
pub type RecordedRoute = BTreeMap<String, String>;

/// All that the history needs to reach a job's hosts again.
pub fn for_history(inventory: Option<&Path>, flags: &TransportFlags) -> RecordedRoute {
    let absolute = |path: &Path| text(&std::path::absolute(path).unwrap_or_default());
    let transport = flags.transport.and_then(|it| it.to_possible_value());
    given([
        ("inventory", inventory.map(absolute)),
        ("via", flags.via.clone()),
        ("ssh_config", flags.ssh_config.as_deref().map(absolute)),
        ("transport", transport.map(|it| it.get_name().into())),
        ("shim_path", flags.shim_path.as_deref().map(text)),
        ("shim_dir", flags.shim_dir.as_deref().map(absolute)),
    ])
}

/// The `route` of `target`'s result, made from the fuller one that [`for_history`] gives.
pub fn as_in_results(target: &Target, recorded: &RecordedRoute) -> RecordedRoute {
    let listed = recorded.get("inventory").map(|_| &target.destination);
    let key = listed.and_then(|it| it.identity_file.as_deref());
    let copied = |key| (key, recorded.get(key).cloned());
    given([
        copied("inventory"),
        ("destination", listed.map(ToString::to_string)),
        ("identity_file", key.map(text)),
        copied("via"),
        copied("ssh_config"),
    ])
}

/// `flags`, with a route from the history for whatever they leave out.
pub fn follow(flags: &TransportFlags, recorded: &RecordedRoute) -> TransportFlags {
    let mut flags = flags.clone();
    let path = |key| recorded.get(key).map(PathBuf::from);
    if flags.via.is_none() && flags.ssh_config.is_none() && flags.transport.is_none() {
        flags.via = recorded.get("via").cloned();
    }
    if flags.via.is_none() {
        let transport = recorded
            .get("transport")
            .and_then(|it| TransportChoice::from_str(it, false).ok());
        flags.transport = flags.transport.or(transport);
        flags.ssh_config = flags.ssh_config.or(path("ssh_config"));
    }
    if flags.shim_path.is_none() && flags.shim_dir.is_none() {
        (flags.shim_path, flags.shim_dir) = (path("shim_path"), path("shim_dir"));
    }
    flags
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

fn given<const N: usize>(parts: [(&str, Option<String>); N]) -> RecordedRoute {
    let pair = |(key, value): (&str, Option<String>)| Some((key.into(), value?));
    parts.into_iter().filter_map(pair).collect()
}

/// Refuses to retry `target` by the route `now` unless that is the one in its result.
///
/// The route in a file is never followed by itself, since `via` is a command and results may come from
/// anywhere. The content of an inventory or ssh_config may have changed, and a `--via` that reached
/// nothing may be replaced.
pub fn check_retry(target: &Target, saved: &Saved, now: &RecordedRoute) -> Result<()> {
    let then = &saved.route;
    let same = |key| then.get(key) == now.get(key);
    let same_login =
        then.get("destination") == Some(&target.destination.to_string()) && same("identity_file");
    let mended_via = now.contains_key("via") && !saved.report.may_have_run();
    let flags = [
        ("inventory", same("inventory") || same_login),
        ("via", same("via") || mended_via),
        ("ssh_config", now.contains_key("ssh_config")),
    ];
    for (key, agrees) in flags {
        if let Some(value) = then.get(key).filter(|_| !agrees) {
            return Err(Error::Usage(format!(
                "{} was reached with --{} {value:?}; pass that again, or choose the hosts without --retry",
                target.name,
                key.replace('_', "-"),
            )));
        }
    }
    Ok(())
}
