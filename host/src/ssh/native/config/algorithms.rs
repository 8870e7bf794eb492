//! Algorithm lists: OpenSSH's defaults, edited by ssh_config, cut down to what libssh2 has.

use std::sync::LazyLock;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use ssh2::MethodType;

use super::resolve::Values;
use crate::ssh::native::blob::CERTIFICATE;
use crate::ssh::native::pattern;

const KEX: &str = "mlkem768x25519-sha256,sntrup761x25519-sha512,\
    sntrup761x25519-sha512@openssh.com,curve25519-sha256,curve25519-sha256@libssh.org,\
    ecdh-sha2-nistp256,ecdh-sha2-nistp384,ecdh-sha2-nistp521,\
    diffie-hellman-group-exchange-sha256,diffie-hellman-group16-sha512,\
    diffie-hellman-group18-sha512,diffie-hellman-group14-sha256";
const CIPHERS: &str = "chacha20-poly1305@openssh.com,aes128-ctr,aes192-ctr,aes256-ctr,\
    aes128-gcm@openssh.com,aes256-gcm@openssh.com";
const MACS: &str = "hmac-sha2-256-etm@openssh.com,hmac-sha2-512-etm@openssh.com,\
    hmac-sha1-etm@openssh.com,hmac-sha2-256,hmac-sha2-512,hmac-sha1";
const SIGNATURES: &str = "ssh-ed25519-cert-v01@openssh.com,\
    ecdsa-sha2-nistp256-cert-v01@openssh.com,ecdsa-sha2-nistp384-cert-v01@openssh.com,\
    ecdsa-sha2-nistp521-cert-v01@openssh.com,rsa-sha2-512-cert-v01@openssh.com,\
    rsa-sha2-256-cert-v01@openssh.com,ssh-ed25519,ecdsa-sha2-nistp256,ecdsa-sha2-nistp384,\
    ecdsa-sha2-nistp521,rsa-sha2-512,rsa-sha2-256";

/// The post-quantum key exchanges that OpenSSH has.
const POST_QUANTUM: [&str; 5] = [
    "mlkem768x25519-sha256",
    "mlkem768nistp256-sha256",
    "mlkem1024nistp384-sha384",
    "sntrup761x25519-sha512",
    "sntrup761x25519-sha512@openssh.com",
];

/// In FIPS mode a distribution's ssh narrows its lists by rules of its own.
static FIPS_MODE: LazyLock<bool> = LazyLock::new(|| {
    std::fs::read("/proc/sys/crypto/fips_enabled").is_ok_and(|flag| flag.starts_with(b"1"))
});

pub(in crate::ssh::native) type List = Vec<&'static str>;

/// What this build of libssh2 has: key exchanges, ciphers, MACs and signatures.
static SUPPORTED: LazyLock<[List; 4]> = LazyLock::new(|| {
    use MethodType::{CryptCs, HostKey, Kex, MacCs};
    let session = ssh2::Session::new().ok();
    [Kex, CryptCs, MacCs, HostKey].map(|kind| {
        let names = session.as_ref().and_then(|s| s.supported_algs(kind).ok());
        let mut names = names.unwrap_or_default();
        // These two announce extensions, and libssh2 adds them to any list.
        names.retain(|name| !name.starts_with("ext-info") && !name.starts_with("kex-strict"));
        names
    })
});

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::ssh::native) struct Algorithms {
    #[serde(deserialize_with = "supported_names")]
    pub kex: List,
    #[serde(deserialize_with = "supported_names")]
    pub ciphers: List,
    #[serde(deserialize_with = "supported_names")]
    pub macs: List,
    #[serde(deserialize_with = "supported_names")]
    pub host_keys: List,
    /// The user fixed the order of `host_keys`, so known_hosts has no say in it.
    pub host_keys_ordered: bool,
    #[serde(deserialize_with = "supported_names")]
    pub user_keys: List,
    /// `PubkeyAcceptedAlgorithms` asks for RSA with SHA-1, which only ssh can sign with.
    pub wants_sha1: bool,
    /// What the site has asked for, and only ssh is sure to give.
    #[serde(skip)]
    pub unmet_policy: Option<&'static str>,
    /// How our key exchange may be weaker than the one that ssh would agree on.
    #[serde(skip)]
    pub post_quantum_shortfall: Option<&'static str>,
}

impl Algorithms {
    pub(super) fn new(values: &Values, crypto_policy: bool) -> Result<Self, String> {
        let [kex, ciphers, macs, signatures] = &*SUPPORTED;
        let list = |keyword: &str, defaults, supported| {
            let names = assemble(values.one(keyword), defaults, supported);
            let plain = |name: &&str| !name.ends_with(CERTIFICATE);
            if names.is_empty() || keyword == "HostKeyAlgorithms" && !names.iter().any(plain) {
                return Err(format!("libssh2 has none of the {keyword}"));
            }
            Ok(names)
        };
        let host_keys = values.one("HostKeyAlgorithms");
        let user_keys = values.one("PubkeyAcceptedAlgorithms");
        let user_list = list("PubkeyAcceptedAlgorithms", SIGNATURES, signatures)?;
        let mut host_list = list("HostKeyAlgorithms", SIGNATURES, signatures)?;
        // Red Hat's policies name no HostKeyAlgorithms, since its ssh applies this list to both.
        let is_banned = |name: &str| crypto_policy && !user_list.contains(&name);
        let mut plain = host_list.iter().filter(|name| !name.ends_with(CERTIFICATE));
        let limits_host_keys = plain.any(|name| is_banned(name));
        host_list.retain(|name| !is_banned(name));
        if host_list.iter().all(|name| name.ends_with(CERTIFICATE)) {
            return Err("the crypto policy allows none of libssh2's HostKeyAlgorithms".into());
        }
        let named_kex = values.one("KexAlgorithms");
        let puts_first = named_kex.is_some_and(|list| !list.starts_with(['+', '-']));
        let unmet_policy = if *FIPS_MODE {
            Some("this machine is in FIPS mode")
        } else if limits_host_keys {
            Some("the crypto policy limits the types of host key")
        } else if puts_first && misses_post_quantum(named_kex, "", kex) {
            Some("KexAlgorithms puts first a post-quantum key exchange that libssh2 lacks")
        } else {
            None
        };
        let kex_list = list("KexAlgorithms", KEX, kex)?;
        let shortfall = match POST_QUANTUM.contains(&kex_list[0]) {
            true => "its key exchange, unlike ssh's, is post-quantum only if the server has ML-KEM",
            false => "it has no post-quantum key exchange, which OpenSSH 9.0 and later prefer",
        };
        Ok(Self {
            unmet_policy,
            post_quantum_shortfall: misses_post_quantum(named_kex, KEX, kex).then_some(shortfall),
            wants_sha1: !assemble(user_keys, "", &vec!["ssh-rsa"]).is_empty(),
            kex: kex_list,
            ciphers: list("Ciphers", CIPHERS, ciphers)?,
            macs: list("MACs", MACS, macs)?,
            host_keys: host_list,
            host_keys_ordered: host_keys.is_some_and(|list| !list.starts_with(['+', '-'])),
            user_keys: user_list,
        })
    }
}

fn supported_names<'de, D: Deserializer<'de>>(names: D) -> Result<List, D::Error> {
    known_names(names, &SUPPORTED.concat())
}

/// Reads a list that another process wrote. That may be a build with names that this one lacks.
pub(super) fn known_names<'de, D: Deserializer<'de>>(
    names: D,
    known: &[&'static str],
) -> Result<List, D::Error> {
    let find = |name: String| {
        let found = known.iter().copied().find(|it| *it == name);
        found.ok_or_else(|| D::Error::custom(format!("this build has no {name}")))
    };
    Vec::deserialize(names)?.into_iter().map(find).collect()
}

/// Whether ssh would prefer a post-quantum key exchange that libssh2 lacks to any classical one.
fn misses_post_quantum(configured: Option<&str>, defaults: &str, supported: &List) -> bool {
    let known = [&POST_QUANTUM[..], supported].concat();
    let ranked = assemble(configured, defaults, &known);
    let mut best = ranked.iter().take_while(|name| POST_QUANTUM.contains(name));
    best.any(|name| !supported.contains(name))
}

/// A list replaces the defaults, or with `+`, `^` or `-` is appended, prepended or taken away.
fn assemble(configured: Option<&str>, defaults: &str, supported: &List) -> List {
    let (patterns, removed) = match configured.map(|list| (list, list.split_at_checked(1))) {
        None => ([defaults, ""], ""),
        Some((_, Some(("+", list)))) => ([defaults, list], ""),
        Some((_, Some(("^", list)))) => ([list, defaults], ""),
        Some((_, Some(("-", list)))) => ([defaults, ""], list),
        Some((list, _)) => ([list, ""], ""),
    };
    let mut names = List::new();
    for wanted in patterns.iter().flat_map(|list| list.split(',')) {
        for name in supported {
            if pattern::matches(wanted, name)
                && !names.contains(name)
                && !pattern::selects(removed.split(','), name)
            {
                names.push(name);
            }
        }
    }
    names
}
