//! OpenSSH's own format for private keys.
//!
//! The ssh-key crate's reader rejects an ECDSA secret that begins with zeros, as a quarter of those
//! on P-521 do, so it only supplies the ciphers.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use openssl::bn::{BigNum, BigNumContext, BigNumRef};
use openssl::ec::{EcGroup, EcKey, EcPoint};
use openssl::error::ErrorStack;
use openssl::pkey::{Id, PKey, Private};
use openssl::rsa::Rsa;
use secrecy::zeroize::Zeroizing;
use ssh_key::{Cipher, Kdf};

use super::key::{CURVES, Unusable};
use crate::ssh::native::blob::{Blob, take};

/// A file's content, with its private part as it was stored.
pub(super) struct Envelope {
    pub(super) public: Blob,
    cipher: Cipher,
    kdf: Kdf,
    private: Zeroizing<Vec<u8>>,
    tag: Option<[u8; 16]>,
}

impl Envelope {
    pub(super) fn parse(text: &str) -> Option<Self> {
        let (body, _) = text
            .strip_prefix("-----BEGIN OPENSSH PRIVATE KEY-----")?
            .split_once('-')?;
        // With room for all of it, growth leaves no copy behind.
        let mut joined = Zeroizing::new(String::with_capacity(body.len()));
        joined.extend(body.split_ascii_whitespace());
        let bytes = Zeroizing::new(BASE64_STANDARD.decode(&*joined).ok()?);
        let mut rest = bytes.strip_prefix(b"openssh-key-v1\0")?;
        let cipher = Cipher::new(str::from_utf8(take(&mut rest)?).ok()?).ok()?;
        let kdf = match (take(&mut rest)?, take(&mut rest)?) {
            (b"none", _) => Kdf::None,
            (b"bcrypt", mut options) => Kdf::Bcrypt {
                salt: take(&mut options)?.into(),
                rounds: u32::from_be_bytes(options.try_into().ok()?),
            },
            _ => return None,
        };
        let number_of_keys = 1u32.to_be_bytes();
        rest = rest.strip_prefix(&number_of_keys)?;
        Some(Self {
            cipher,
            kdf,
            public: Blob(take(&mut rest)?.into()),
            private: Zeroizing::new(take(&mut rest)?.into()),
            tag: rest.try_into().ok(),
        })
    }

    pub(super) fn is_locked(&self) -> bool {
        self.cipher.is_some()
    }

    pub(super) fn open(&self, passphrase: &str) -> Result<PKey<Private>, Unusable> {
        let mut private = self.private.clone();
        if self.is_locked() {
            let derived = self.kdf.derive_key_and_iv(self.cipher, passphrase);
            let (key, iv) = derived.map_err(|_| Unusable::WrongPassphrase)?;
            let decrypted = self.cipher.decrypt(&key, &iv, &mut private, self.tag);
            decrypted.map_err(|_| Unusable::WrongPassphrase)?;
        }
        // One random number, written twice, shows that the passphrase was right.
        let mut rest = match private.split_at_checked(8) {
            Some((check, rest)) if check[..4] == check[4..] => rest,
            _ => return Err(Unusable::WrongPassphrase),
        };
        let fields: Vec<_> = std::iter::from_fn(|| take(&mut rest)).collect();
        Ok(match fields[..] {
            [b"ssh-ed25519", _, pair, ..] if pair.len() == 64 => {
                PKey::private_key_from_raw_bytes(&pair[..32], Id::ED25519)?
            }
            [b"ssh-rsa", n, e, d, iqmp, p, q, ..] => PKey::from_rsa(rsa([n, e, d, iqmp, p, q])?)?,
            [kind, curve, point, secret, ..] if kind.starts_with(b"ecdsa-") => {
                let curve = CURVES.iter().find(|(name, _)| name.as_bytes() == curve);
                let group = EcGroup::from_curve_name(curve.ok_or(Unusable::OnlySsh)?.1)?;
                let point = EcPoint::from_bytes(&group, point, &mut *BigNumContext::new()?)?;
                let secret = secret_number(secret)?;
                PKey::from_ec_key(EcKey::from_private_components(&group, &secret, &point)?)?
            }
            _ => return Err(Unusable::OnlySsh),
        })
    }
}

fn rsa(numbers: [&[u8]; 6]) -> Result<Rsa<Private>, ErrorStack> {
    let [n, e, d, iqmp, p, q] = numbers.map(secret_number);
    let (d, p, q) = (d?, p?, q?);
    // The format leaves out these two exponents, which make signing four times faster.
    let exponent = |prime: &BigNum| {
        let (mut order, mut exponent) = (BigNumRef::to_owned(prime)?, BigNum::new_secure()?);
        order.sub_word(1)?;
        exponent.nnmod(&d, &order, &mut *BigNumContext::new_secure()?)?;
        Ok::<_, ErrorStack>(exponent)
    };
    let (dp, dq) = (exponent(&p)?, exponent(&q)?);
    Rsa::from_private_components(n?, e?, d, p, q, dp, dq, iqmp?)
}

/// A number that OpenSSL wipes when it is freed.
fn secret_number(bytes: &[u8]) -> Result<BigNum, ErrorStack> {
    let mut number = BigNum::new_secure()?;
    number.copy_from_slice(bytes)?;
    Ok(number)
}
