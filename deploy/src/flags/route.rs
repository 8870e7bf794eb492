//! How a host was reached, as results record it, so that a retry can't go somewhere else.

use std::collections::BTreeMap;
use std::path::Path;

use bsup_host::fleet::Saved;
use bsup_host::targets::Target;

use super::connect::TransportFlags;
use crate::error::{Error, Result};

/// The `route` of a result: whatever chose the way to a host, apart from its name.
pub type Route = BTreeMap<String, String>;

pub fn of(target: &Target, inventory: Option<&Path>, transport: &TransportFlags) -> Route {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let listed = inventory.map(|_| &target.destination);
    let key = listed.and_then(|it| it.identity_file.as_deref());
    let absolute = |path: &Path| text(&std::path::absolute(path).unwrap_or_default());
    let parts = [
        ("inventory", inventory.map(absolute)),
        ("destination", listed.map(ToString::to_string)),
        ("identity_file", key.map(text)),
        ("via", transport.via.clone()),
        ("ssh_config", transport.ssh_config.as_deref().map(absolute)),
    ];
    let given = |(key, value): (&str, Option<String>)| Some((key.into(), value?));
    parts.into_iter().filter_map(given).collect()
}

/// Refuses to retry `target` by the route `now` unless that is the one in its result.
///
/// A recorded route is never followed by itself, since `via` is a command and results may come from
/// anywhere. Files may have been mended, and so may a `--via` that reached nothing.
pub fn check_retry(target: &Target, saved: &Saved, now: &Route) -> Result<()> {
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
