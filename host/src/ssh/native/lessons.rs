//! What only a wasted connection could teach us about a host, kept so that none is wasted again.
//!
//! sshd penalises an address for each connection that ends without a login, and soon shuts it
//! out. Programs come and go, so the lessons are files. Losing one costs one more connection.

use std::collections::HashMap;
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use crate::lock::lock;

/// A server may be upgraded, so what we learnt about it does not hold for ever.
const LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Clone, Copy, Debug)]
pub(super) enum Topic {
    /// Only the system's ssh can log in. The lesson's text is the reason.
    NeedsSsh,
    /// Every hashed name in known_hosts must be tried before the key exchange.
    SearchAllHashedNames,
}

/// A copy of each lesson stays in memory, for an account that can write no files.
#[derive(Default)]
pub(super) struct Lessons(Mutex<HashMap<String, String>>);

impl Lessons {
    /// `host` is any text that changes when the way to the host does.
    pub(super) fn recall(&self, topic: Topic, host: &str) -> Option<String> {
        let name = file_name(topic, host);
        if let Some(text) = lock(&self.0).get(&name) {
            return Some(text.clone());
        }
        let path = folder()?.join(name);
        let age = path
            .metadata()
            .and_then(|file| file.modified())
            .ok()?
            .elapsed();
        if age.is_ok_and(|age| age > LIFETIME) {
            let _ = fs::remove_file(path);
            return None;
        }
        fs::read_to_string(path).ok()
    }

    pub(super) fn learn(&self, topic: Topic, host: &str, text: &str) {
        let name = file_name(topic, host);
        if let Err(error) = save(&name, text) {
            tracing::warn!("the next program will have to find out again that {text}: {error}");
        }
        lock(&self.0).insert(name, text.into());
    }
}

fn save(name: &str, text: &str) -> io::Result<()> {
    let folder = folder().ok_or_else(|| io::Error::other("there is no home folder"))?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(&folder)?;
    let mut file = tempfile::NamedTempFile::new_in(&folder)?;
    file.write_all(text.as_bytes())?;
    file.persist(folder.join(name))?;
    Ok(())
}

fn folder() -> Option<PathBuf> {
    let chosen = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let chosen = chosen.filter(|path| path.is_absolute());
    let cache = chosen.or_else(|| Some(std::env::home_dir()?.join(".cache")))?;
    Some(cache.join("bsup-ssh"))
}

/// A hash, so that the folder does not list the hosts that `HashKnownHosts` hides.
fn file_name(topic: Topic, host: &str) -> String {
    let hash = openssl::sha::sha256(format!("{topic:?} {host}").as_bytes());
    hash.map(|byte| format!("{byte:02x}")).concat()
}
