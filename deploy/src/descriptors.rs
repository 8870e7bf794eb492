//! Fitting the number of open connections to the limit on descriptors.

use rustix::process::{Resource, getrlimit, setrlimit};

/// The descriptors that one host may need: for two identities through the system's ssh, and two files.
const PER_HOST: u64 = 8;
const RESERVED: u64 = 32;

/// How many of `wanted` hosts can be connected at once.
///
/// The soft limit is raised only as far as needed, since programs that we start inherit it.
pub fn room_for(wanted: usize) -> usize {
    let mut limit = getrlimit(Resource::Nofile);
    let needed = (wanted as u64)
        .saturating_mul(PER_HOST)
        .saturating_add(RESERVED);
    let Some(mut allowed) = limit.current.filter(|&soft| soft < needed) else {
        return wanted;
    };
    let raised = needed.min(limit.maximum.unwrap_or(needed));
    limit.current = Some(raised);
    if setrlimit(Resource::Nofile, limit).is_ok() {
        allowed = raised;
    }
    (allowed.saturating_sub(RESERVED) / PER_HOST).max(1) as usize
}
