//! What a local shim inherits from this process, and so passes on to every command.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::fs::MetadataExt;

use rustix::process::{Resource, getpriority_process, getrlimit};

/// The lines of a thread's status that describe its powers.
const INHERITED: [&str; 8] = [
    "Umask:",
    "Uid:",
    "Gid:",
    "Groups:",
    "Cap",
    "NoNewPrivs:",
    "Seccomp",
    "Cpus_allowed:",
];

const LIMITS: [Resource; 8] = [
    Resource::As,
    Resource::Core,
    Resource::Cpu,
    Resource::Data,
    Resource::Fsize,
    Resource::Nofile,
    Resource::Nproc,
    Resource::Stack,
];

/// A hash of the calling thread's ids, capabilities, umask, limits, priority, root and environment.
/// When it changes, the old shim would run commands with powers that the caller has given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct CallerState(u64);

impl CallerState {
    pub(crate) fn now() -> Self {
        let mut hash = DefaultHasher::new();
        // This is the only way to read the umask without changing it. No shim starts without /proc.
        let mut status = Vec::with_capacity(4096);
        let _ = std::fs::File::open("/proc/thread-self/status")
            .map(|file| file.take(1 << 20).read_to_end(&mut status));
        for line in status.split(|&byte| byte == b'\n') {
            if INHERITED
                .iter()
                .any(|name| line.starts_with(name.as_bytes()))
            {
                line.hash(&mut hash);
            }
        }
        LIMITS
            .map(getrlimit)
            .map(|limit| (limit.current, limit.maximum))
            .hash(&mut hash);
        getpriority_process(None).ok().hash(&mut hash);
        std::fs::metadata("/")
            .ok()
            .map(|root| (root.dev(), root.ino()))
            .hash(&mut hash);
        std::env::vars_os().for_each(|variable| variable.hash(&mut hash));
        Self(hash.finish())
    }
}
