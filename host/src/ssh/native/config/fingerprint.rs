//! What ssh_config adds to a host's fingerprint. It is found without starting libssh2 or OpenSSL,
//! which would take longer than all the rest of a call that finds its connection open.

use super::host::{self, Proxy};
use super::resolve::Values;
use crate::ssh::deadline::Deadline;
use crate::ssh::native::agent::Agent;
use crate::transport::Fingerprint;

/// Adds one hop, and returns how that is reached. An error names what only ssh can judge.
pub(super) fn add_hop(
    fingerprint: &mut Fingerprint,
    values: &Values,
    deadline: &Deadline,
) -> Result<Proxy, String> {
    host::check_understood(values)?;
    let (trust, login, proxy) = (
        host::trust(values)?,
        host::login(values)?,
        host::proxy(values)?,
    );
    fingerprint.add((values.user(), values.host()?, values.port()?));
    fingerprint.add((values.sorted(), host::environment(values)));
    fingerprint.add(std::env::var_os("KRB5CCNAME"));
    for path in trust.user_files.iter().chain(&trust.global_files) {
        fingerprint.add_known_hosts(path);
    }
    for path in login.identity_files.iter().chain(&login.certificate_files) {
        fingerprint.add_identity_file(path);
    }
    if let Some(path) = &login.agent {
        Agent(path).add_to(fingerprint, deadline);
    }
    if let Proxy::Command(command) = &proxy {
        fingerprint.add_command(command);
    }
    Ok(proxy)
}
