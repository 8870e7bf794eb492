//! A key file, parsed once and unlocked at most once.

mod key;
mod openssh;

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::OnceLock;

use openssl::pkey::PKey;
use secrecy::ExposeSecret;
use secrecy::zeroize::Zeroizing;

use crate::ssh::native::blob::Blob;
use crate::ssh::native::files;
use crate::ssh::secrets::Secrets;

pub(super) use key::{Key, Unusable};

const MAX_FILE: u64 = 1 << 20;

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
            if !envelope.public.is_supported() {
                return Self::settled(public, Err(Unusable::OnlySsh));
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
    pub(super) fn defect(&self) -> Option<Unusable> {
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
        key.as_ref().map_err(|defect| *defect)
    }

    fn decrypt(&self, passphrase: &str) -> Result<Key, Unusable> {
        match self.locked.as_ref().ok_or(Unusable::OnlySsh)? {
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
