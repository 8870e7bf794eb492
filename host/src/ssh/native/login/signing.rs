//! Signing a login request with a key file or through the agent.

use std::time::Duration;

use crate::ssh::deadline::Deadline;
use crate::ssh::native::agent::Agent;
use crate::ssh::native::blob::{self, Blob, CERTIFICATE};
use crate::ssh::native::keyring::{Candidate, Holder, Keyring};
use crate::ssh::secrets::Secrets;

/// How long a person has to confirm the use of a key in the agent.
const CONFIRMATION: Duration = Duration::from_secs(60);

/// The signature algorithm that libssh2 settled on, from the request that it wants signed.
pub(super) fn requested_algorithm(mut request: &[u8]) -> Option<&str> {
    // The session's id, a message number, user, service and method, and a flag come first.
    blob::take(&mut request)?;
    request = request.get(1..)?;
    (0..3).try_for_each(|_| blob::take(&mut request).map(drop))?;
    let name = str::from_utf8(blob::take(&mut request.get(1..)?)?).ok()?;
    Some(name.trim_end_matches(CERTIFICATE))
}

/// Where there can be no signature, `keyring` gets a note that says why.
pub(super) fn sign(
    key: &Candidate,
    public: &Blob,
    algorithm: Option<&str>,
    data: &[u8],
    keyring: &mut Keyring,
    secrets: &Secrets,
    deadline: &Deadline,
) -> Option<Vec<u8>> {
    let note = match (algorithm, &key.holder) {
        (None, _) => "PubkeyAcceptedAlgorithms has none of the server's signatures for".into(),
        (Some(algorithm), Holder::File(path, file)) => {
            let signature = file
                .unlock(path, secrets)
                .and_then(|key| key.sign(algorithm, data));
            return signature.map_err(|defect| keyring.note(path, defect)).ok();
        }
        (Some(algorithm), Holder::Agent(path, held)) => {
            // The agent may be asking the user to confirm.
            let sign = |deadline: &_| Agent(path).sign(held, algorithm, data, deadline);
            let signature = match secrets.is_attended() {
                true => deadline.paused(|| sign(&Deadline::after(CONFIRMATION))),
                false => sign(deadline),
            };
            match signature {
                Ok(signature) => return Some(signature),
                Err(error) => format!("the agent gave no signature ({error}) for"),
            }
        }
    };
    keyring
        .notes
        .push(format!("{note} {}", public.fingerprint()));
    None
}
