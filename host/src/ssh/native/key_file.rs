//! A key file, parsed once and unlocked at most once.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;

use openssl::bn::{BigNum, BigNumContext, BigNumRef};
use openssl::ec::{EcGroup, EcKey, EcPoint, PointConversionForm};
use openssl::ecdsa::EcdsaSig;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Private};
use openssl::rsa::Rsa;
use openssl::sign::Signer;
use secrecy::ExposeSecret;
use secrecy::zeroize::Zeroizing;
use ssh_key::private::{KeypairData, RsaKeypair};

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
    OpenSsh(Box<ssh_key::PrivateKey>),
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
        if let Ok(key) = ssh_key::PrivateKey::from_openssh(text) {
            let public = key.public_key().to_bytes().ok().map(Blob);
            if key.is_encrypted() && public.as_ref().is_some_and(can_sign) {
                return locked(public, Locked::OpenSsh(Box::new(key)));
            }
            return Self::settled(public, Key::from_openssh(key.key_data()));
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
            Locked::OpenSsh(key) => match key.decrypt(passphrase) {
                Ok(key) => Key::from_openssh(key.key_data()),
                Err(ssh_key::Error::Crypto) => Err(Unusable::WrongPassphrase),
                Err(_) => Err(Unusable::Foreign),
            },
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
    fn from_openssh(pair: &KeypairData) -> Result<Self, Unusable> {
        Self::new(match pair {
            KeypairData::Ed25519(pair) => {
                PKey::private_key_from_raw_bytes(pair.private.as_ref(), Id::ED25519)?
            }
            KeypairData::Rsa(pair) => PKey::from_rsa(rsa(pair)?)?,
            KeypairData::Ecdsa(pair) => {
                let curve = CURVES
                    .iter()
                    .find(|(name, _)| *name == pair.curve().as_str());
                let group = EcGroup::from_curve_name(curve.ok_or(Unusable::Foreign)?.1)?;
                let mut context = BigNumContext::new()?;
                let point = EcPoint::from_bytes(&group, pair.public_key_bytes(), &mut context)?;
                let scalar = secret_number(pair.private_key_bytes())?;
                PKey::from_ec_key(EcKey::from_private_components(&group, &scalar, &point)?)?
            }
            _ => return Err(Unusable::Foreign),
        })
    }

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

fn rsa(pair: &RsaKeypair) -> Result<Rsa<Private>, ErrorStack> {
    let (public, private) = (&pair.public, &pair.private);
    let number = |value: &ssh_key::Mpint| secret_number(value.as_bytes());
    let (d, p, q) = (
        number(&private.d)?,
        number(&private.p)?,
        number(&private.q)?,
    );
    // OpenSSH's format leaves out these two exponents, which make signing four times faster.
    let exponent = |prime: &BigNum| {
        let (mut order, mut exponent) = (BigNumRef::to_owned(prime)?, BigNum::new_secure()?);
        order.sub_word(1)?;
        exponent.nnmod(&d, &order, &mut *BigNumContext::new_secure()?)?;
        Ok::<_, ErrorStack>(exponent)
    };
    let (dp, dq) = (exponent(&p)?, exponent(&q)?);
    let (n, e) = (number(&public.n)?, number(&public.e)?);
    Rsa::from_private_components(n, e, d, p, q, dp, dq, number(&private.iqmp)?)
}

/// A number that OpenSSL wipes when it is freed.
fn secret_number(bytes: &[u8]) -> Result<BigNum, ErrorStack> {
    let mut number = BigNum::new_secure()?;
    number.copy_from_slice(bytes)?;
    Ok(number)
}

/// A positive number as SSH writes it: with a leading zero where it would read as negative.
fn mpint(number: &BigNumRef) -> Vec<u8> {
    let mut bytes = number.to_vec();
    if bytes.first().is_some_and(|byte| byte & 0x80 != 0) {
        bytes.insert(0, 0);
    }
    bytes
}
