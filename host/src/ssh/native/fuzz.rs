//! The parsers, for fuzzing. They read no file and start no process.

use super::config::{Config, Hop};

/// Parses `bytes` as ssh_config, and gives the user, real name and port for `host`.
pub fn ssh_config(bytes: &[u8], host: &str) -> Option<(String, String, u16)> {
    let config = Config::from_bytes(bytes).ok()?;
    let config = config
        .resolve(&host.parse().ok()?, Hop::Target, None)
        .ok()?;
    Some((config.user, config.host, config.port))
}

/// Parses `bytes` as known_hosts, and counts the sound entries for `name`.
pub fn known_hosts(bytes: &[u8], name: &str) -> usize {
    super::trust::count_entries(bytes, name)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    /// Text made of `pieces`, which are separated by `~`.
    fn soup(pieces: &'static str) -> impl Strategy<Value = String> {
        let piece = select(pieces.split('~').collect::<Vec<_>>());
        prop::collection::vec(piece, 0..30).prop_map(|pieces| pieces.concat())
    }

    const KEY: &str =
        "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAABAgMEBQYHCAkKCwwNDg8QERITFBUWFxgZGhscHR4f";

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn nothing_later_in_ssh_config_overrules_the_first_value(rest in soup(
            "\nHost ~\nMatch ~\nPort ~\nHostName ~\nIdentityFile ~\nCiphers ~\nConnectTimeout ~\
             \nProxyJump ~final ~exec ~host ~ ~*~!~\"~\\~%~%h~${~}~=~,~+~#~é~7~web"
        )) {
            let resolved = ssh_config(format!("Port 23\n{rest}").as_bytes(), "app@web");
            prop_assert!(resolved.is_none_or(|(_, _, port)| port == 23));
        }

        #[test]
        fn no_junk_in_known_hosts_hides_a_good_line(junk in soup(
            "\n~\r~ ~web~*~!~,~|1|~|~@revoked ~@~#~ssh-ed25519 ~ssh-rsa ~AAAA~=~é~\0"
        )) {
            let text = format!("{junk}\nweb {KEY}\n{junk}");
            prop_assert_eq!(known_hosts(text.as_bytes(), "web"), 1);
        }
    }
}
