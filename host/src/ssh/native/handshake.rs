//! The greeting and the key exchange.

use ssh2::{ErrorCode, MethodType};

use super::blob::Blob;
use super::config::{HostConfig, List};
use super::connection::Connection;
use super::obstacle::{Obstacle, broken};
use crate::ssh::deadline::Deadline;

/// Exchanges keys, and returns the host key that the server has proved to hold.
pub(super) async fn handshake(
    connection: &mut Connection,
    config: &HostConfig,
    host_keys: &List,
    deadline: &Deadline,
) -> Result<Blob, Obstacle> {
    let algorithms = &config.algorithms;
    connection.session.set_compress(config.compression);
    for (kind, names) in [
        (MethodType::Kex, &algorithms.kex),
        (MethodType::HostKey, host_keys),
        (MethodType::CryptCs, &algorithms.ciphers),
        (MethodType::CryptSc, &algorithms.ciphers),
        (MethodType::MacCs, &algorithms.macs),
        (MethodType::MacSc, &algorithms.macs),
        // What a server compressed could take a thousand times the memory that we count for it.
        (MethodType::CompSc, &vec!["none"]),
    ] {
        let preference = connection.session.method_pref(kind, &names.join(","));
        preference.map_err(broken)?;
    }
    let awaited = "the server's greeting and key exchange";
    let exchange = connection.complete(deadline, awaited, ssh2::Session::handshake);
    if let Err(error) = exchange.await? {
        let disagreed = error.code() == ErrorCode::Session(libssh2_sys::LIBSSH2_ERROR_KEX_FAILURE);
        return Err(match &connection.wire.goodbye {
            _ if disagreed => {
                Obstacle::NeedsSsh("libssh2 and the server agree on no algorithms".into())
            }
            Some(words) => broken(format!("the server ended it, saying {words}")).into(),
            None => broken(error.message()).into(),
        });
    }
    let session = &connection.session;
    let [kex, cipher] = [MethodType::Kex, MethodType::CryptCs].map(|kind| session.methods(kind));
    tracing::debug!(host = config.host, kex, cipher, "exchanged keys");
    let (key, _) = session.host_key().ok_or_else(|| broken("no host key"))?;
    Ok(Blob(key.to_vec()))
}
