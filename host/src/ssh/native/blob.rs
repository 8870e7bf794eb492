//! Public keys and certificates in SSH's wire encoding.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use ssh_key::public::KeyData;

pub(super) const CERTIFICATE: &str = "-cert-v01@openssh.com";

/// Splits a length-prefixed string off the front of `bytes`.
pub(super) fn take<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = bytes.split_first_chunk()?;
    let (string, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *bytes = rest;
    Some(string)
}

/// Joins strings, each behind its length.
pub(super) fn join(strings: &[&[u8]]) -> Vec<u8> {
    let framed = |string: &&[u8]| [&(string.len() as u32).to_be_bytes(), *string].concat();
    strings.iter().flat_map(framed).collect()
}

/// The type of key that makes signatures of the given algorithm.
pub(super) fn key_type(algorithm: &str) -> &str {
    match algorithm {
        "rsa-sha2-256" | "rsa-sha2-512" => "ssh-rsa",
        "rsa-sha2-256-cert-v01@openssh.com" | "rsa-sha2-512-cert-v01@openssh.com" => {
            "ssh-rsa-cert-v01@openssh.com"
        }
        other => other,
    }
}

pub(super) fn is_supported(kind: &str) -> bool {
    let kind = key_type(kind).trim_end_matches(CERTIFICATE);
    matches!(kind, "ssh-ed25519" | "ssh-rsa") || kind.starts_with("ecdsa-sha2-nistp")
}

/// A public key or a certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Blob(pub(super) Vec<u8>);

impl Blob {
    /// Decodes the two fields that a `.pub` file or a known_hosts line gives to a key.
    ///
    /// Of a type that only ssh knows, nothing but the name is checked.
    pub(super) fn from_fields(kind: &str, base64: &str) -> Option<Self> {
        let blob = Self(BASE64_STANDARD.decode(base64).ok()?);
        let is_sound = !blob.is_supported() || blob.plain().data().is_some();
        (blob.kind() == key_type(kind) && is_sound).then_some(blob)
    }

    /// Whether libssh2 can sign and verify with this type of key.
    pub(super) fn is_supported(&self) -> bool {
        is_supported(self.kind())
    }

    pub(super) fn base64(&self) -> String {
        BASE64_STANDARD.encode(&self.0)
    }

    /// The type's name, such as `ssh-ed25519`.
    pub(super) fn kind(&self) -> &str {
        let name = take(&mut &self.0[..]).unwrap_or_default();
        str::from_utf8(name).unwrap_or_default()
    }

    pub(super) fn is_certificate(&self) -> bool {
        self.kind().ends_with(CERTIFICATE)
    }

    /// The key that a certificate is for, or the key itself.
    pub(super) fn plain(&self) -> Self {
        let certified = || {
            let kind = self.kind().strip_suffix(CERTIFICATE)?;
            let mut rest = &self.0[..];
            // The key's own fields follow the type and a nonce.
            let mut fields = std::iter::from_fn(|| take(&mut rest)).skip(2);
            let mut key = vec![kind.as_bytes(), fields.next()?];
            if kind != "ssh-ed25519" {
                key.push(fields.next()?);
            }
            Some(Self(join(&key)))
        };
        certified().unwrap_or_else(|| self.clone())
    }

    fn data(&self) -> Option<KeyData> {
        let key = ssh_key::PublicKey::from_bytes(&self.0).ok()?;
        Some(KeyData::from(key)).filter(|data| !data.is_other())
    }

    /// Whether this is an RSA key of fewer than `bits` bits.
    pub(super) fn is_rsa_below(&self, bits: usize) -> bool {
        let Some(KeyData::Rsa(key)) = self.plain().data() else {
            return false;
        };
        let modulus = key.n.as_positive_bytes().unwrap_or_default();
        let unused = modulus.first().map_or(0, |byte| byte.leading_zeros());
        modulus.len() * 8 - (unused as usize) < bits
    }

    /// The type and the hash, as `ssh-keygen -l` shows it.
    pub(super) fn fingerprint(&self) -> String {
        let hash = BASE64_STANDARD_NO_PAD.encode(openssl::sha::sha256(&self.0));
        format!("{} SHA256:{hash}", self.kind().escape_debug())
    }
}
