//! A key file, parsed once and unlocked at most once.

mod openssh;

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;

use openssl::bn::{BigNumContext, BigNumRef};
use openssl::ec::PointConversionForm;
use openssl::ecdsa::EcdsaSig;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Private};
use openssl::sign::Signer;
use secrecy::ExposeSecret;
use secrecy::zeroize::Zeroizing;

use crate::ssh::blob::{self, Blob};
use crate::ssh::files;
use crate::ssh::secrets::Secrets;

const MAX_FILE: u64 = 1 << 20;
const CURVES: [(&str, Nid); 3] = [
    ("nistp256", Nid::X9_62_PRIME256V1),
    ("nistp384", Nid::SECP384R1),
    ("nistp521", Nid::SECP521R1),
];

pub(super) struct KeyFile {
    /// Unknown while a key in one of OpenSSL's formats is locked.
    pub(super) public: Option<Blob>,
    locked: Option<Locked>,
    key: OnceLock<Result<Key, Unusable>>,
}

enum Locked {
    OpenSsh(openssh::Envelope),
    Pem(Zeroizing<String>),
}

/// Why a file gives no signature.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(super) enum Unusable {
    #[error("holds no private key")]
    PublicOnly,
    #[error("is open to other accounts, so `chmod 600` it")]
    Exposed,
    #[error("needs a passphrase, so add it to ssh-agent or run on a terminal")]
    Locked,
    #[error("does not open with that passphrase")]
    WrongPassphrase,
    #[error("is a security key, or in a format that only ssh may know")]
    Foreign,
}

impl From<ErrorStack> for Unusable {
    fn from(_: ErrorStack) -> Self {
        Self::Foreign
    }
}

pub(super) struct Key {
    private: PKey<Private>,
    pub(super) public: Blob,
}

impl KeyFile {
    /// Reads a private key, a public key or a certificate.
    pub(super) fn read(file: &File) -> io::Result<Self> {
        let bytes = Zeroizing::new(files::read(file, MAX_FILE)?);
        let text = files::text(&bytes);
        let text = text.trim();
        let mut words = text.split_ascii_whitespace();
        let fields = words.next().zip(words.next());
        if let Some(public) = fields.and_then(|(kind, key)| Blob::from_fields(kind, key)) {
            return Ok(Self::settled(Some(public), Err(Unusable::PublicOnly)));
        }
        let parsed = Self::parse(text);
        let metadata = file.metadata()?;
        if metadata.uid() == rustix::process::getuid().as_raw() && metadata.mode() & 0o077 != 0 {
            return Ok(Self::settled(parsed.public, Err(Unusable::Exposed)));
        }
        Ok(parsed)
    }

    fn parse(text: &str) -> Self {
        let locked = |public, locked| Self {
            public,
            locked: Some(locked),
            key: OnceLock::new(),
        };
        if let Some(envelope) = openssh::Envelope::parse(text) {
            let public = Some(envelope.public.clone());
            if !can_sign(&envelope.public) {
                return Self::settled(public, Err(Unusable::Foreign));
            }
            if envelope.is_locked() {
                return locked(public, Locked::OpenSsh(envelope));
            }
            return Self::settled(public, envelope.open("").and_then(Key::new));
        }
        if text.contains("ENCRYPTED") {
            return locked(None, Locked::Pem(Zeroizing::new(text.to_owned())));
        }
        // Given no passphrase at all, OpenSSL would ask for one on the terminal.
        let key = PKey::private_key_from_pem_passphrase(text.as_bytes(), b"");
        let key = key.map_err(Unusable::from).and_then(Key::new);
        Self::settled(key.as_ref().ok().map(|key| key.public.clone()), key)
    }

    fn settled(public: Option<Blob>, key: Result<Key, Unusable>) -> Self {
        Self {
            public,
            locked: None,
            key: key.into(),
        }
    }

    /// What is known to be wrong with the key, without asking for a passphrase.
    pub(super) fn flaw(&self) -> Option<Unusable> {
        self.key.get()?.as_ref().err().copied()
    }

    pub(super) fn unlock(&self, path: &Path, secrets: &Secrets) -> Result<&Key, Unusable> {
        let key = match self.key.get() {
            Some(key) => key,
            None => {
                let passphrase = secrets.passphrase(path).ok_or(Unusable::Locked)?;
                self.key.get_or_init(|| {
                    self.decrypt(passphrase.ok_or(Unusable::Locked)?.expose_secret())
                })
            }
        };
        key.as_ref().map_err(|flaw| *flaw)
    }

    fn decrypt(&self, passphrase: &str) -> Result<Key, Unusable> {
        match self.locked.as_ref().ok_or(Unusable::Foreign)? {
            Locked::OpenSsh(envelope) => Key::new(envelope.open(passphrase)?),
            Locked::Pem(text) => {
                let key = PKey::private_key_from_pem_callback(text.as_bytes(), |buffer| {
                    Ok(io::Read::read(&mut passphrase.as_bytes(), buffer).unwrap_or(0))
                });
                Key::new(key.map_err(|_| Unusable::WrongPassphrase)?)
            }
        }
    }
}

/// Whether libssh2 can log in with this type of key.
pub(super) fn can_sign(key: &Blob) -> bool {
    let kind = key.kind().trim_end_matches(blob::CERTIFICATE);
    matches!(kind, "ssh-ed25519" | "ssh-rsa") || kind.starts_with("ecdsa-sha2-nistp")
}

impl Key {
    fn new(private: PKey<Private>) -> Result<Self, Unusable> {
        let public = match private.id() {
            Id::ED25519 => blob::join(&[b"ssh-ed25519", &private.raw_public_key()?]),
            Id::RSA => {
                let key = private.rsa()?;
                blob::join(&[b"ssh-rsa", &mpint(key.e()), &mpint(key.n())])
            }
            Id::EC => {
                let key = private.ec_key()?;
                let (group, form) = (key.group(), PointConversionForm::UNCOMPRESSED);
                let curve = CURVES
                    .iter()
                    .find(|(_, nid)| Some(*nid) == group.curve_name());
                let curve = curve.ok_or(Unusable::Foreign)?.0;
                let mut context = BigNumContext::new()?;
                let point = key.public_key().to_bytes(group, form, &mut context)?;
                let kind = format!("ecdsa-sha2-{curve}");
                blob::join(&[kind.as_bytes(), curve.as_bytes(), &point])
            }
            _ => return Err(Unusable::Foreign),
        };
        let public = Blob(public);
        Ok(Self { private, public })
    }

    pub(super) fn sign(&self, algorithm: &str, data: &[u8]) -> Result<Vec<u8>, Unusable> {
        let key = &self.private;
        let mut signer = match algorithm {
            "ssh-ed25519" => Signer::new_without_digest(key),
            "ssh-rsa" => Signer::new(MessageDigest::sha1(), key),
            "rsa-sha2-256" | "ecdsa-sha2-nistp256" => Signer::new(MessageDigest::sha256(), key),
            "ecdsa-sha2-nistp384" => Signer::new(MessageDigest::sha384(), key),
            _ => Signer::new(MessageDigest::sha512(), key),
        }?;
        let signature = signer.sign_oneshot_to_vec(data)?;
        if key.id() != Id::EC {
            return Ok(signature);
        }
        let pair = EcdsaSig::from_der(&signature)?;
        Ok(blob::join(&[&mpint(pair.r()), &mpint(pair.s())]))
    }
}

/// A positive number as SSH writes it: with a leading zero where it would read as negative.
fn mpint(number: &BigNumRef) -> Vec<u8> {
    let mut bytes = number.to_vec();
    if bytes.first().is_some_and(|byte| byte & 0x80 != 0) {
        bytes.insert(0, 0);
    }
    bytes
}
