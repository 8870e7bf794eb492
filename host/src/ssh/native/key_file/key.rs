//! A private key, and its signatures.

use openssl::bn::{BigNumContext, BigNumRef};
use openssl::ec::PointConversionForm;
use openssl::ecdsa::EcdsaSig;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Private};
use openssl::sign::Signer;

use crate::ssh::native::blob::{self, Blob};

pub(super) const CURVES: [(&str, Nid); 3] = [
    ("nistp256", Nid::X9_62_PRIME256V1),
    ("nistp384", Nid::SECP384R1),
    ("nistp521", Nid::SECP521R1),
];

/// Why a file gives no signature.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(in crate::ssh::native) enum Unusable {
    #[error("holds no private key")]
    PublicOnly,
    #[error("is open to other accounts, so `chmod 600` it")]
    Exposed,
    #[error("needs a passphrase, so add it to ssh-agent or run on a terminal")]
    Locked,
    #[error("does not open with that passphrase")]
    WrongPassphrase,
    #[error("is a security key, or of a type or format that only ssh may know")]
    OnlySsh,
}

impl From<ErrorStack> for Unusable {
    fn from(_: ErrorStack) -> Self {
        Self::OnlySsh
    }
}

pub(in crate::ssh::native) struct Key {
    private: PKey<Private>,
    pub(in crate::ssh::native) public: Blob,
}

impl Key {
    /// A new Ed25519 key.
    pub(in crate::ssh::native) fn generate() -> Result<Self, Unusable> {
        Self::new(PKey::generate_ed25519()?)
    }

    pub(super) fn new(private: PKey<Private>) -> Result<Self, Unusable> {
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
                let curve = curve.ok_or(Unusable::OnlySsh)?.0;
                let mut context = BigNumContext::new()?;
                let point = key.public_key().to_bytes(group, form, &mut context)?;
                let kind = format!("ecdsa-sha2-{curve}");
                blob::join(&[kind.as_bytes(), curve.as_bytes(), &point])
            }
            _ => return Err(Unusable::OnlySsh),
        };
        let public = Blob(public);
        Ok(Self { private, public })
    }

    pub(in crate::ssh::native) fn sign(
        &self,
        algorithm: &str,
        data: &[u8],
    ) -> Result<Vec<u8>, Unusable> {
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
