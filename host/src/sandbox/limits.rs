//! What a sandbox may use.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::request::milliseconds;

/// The size of the container's `/tmp`.
pub(super) const TMP_BYTES: u64 = 64 << 20;

/// A sandbox's limits. None can be switched off.
///
/// ```
/// let mut limits = bsup_host::sandbox::Limits::default();
/// limits.memory_bytes = 2 << 30;
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Limits {
    /// Memory, with `/tmp` counted in and no swap beyond it. The default is 512 MiB.
    pub memory_bytes: u64,
    /// Processes and threads at once, three of which are the shim's. The default is 256.
    pub pids: u32,
    /// CPUs' worth of time. The default is 1.
    pub cpus: f64,
    /// The deadline, counted from the command's start. The default is 5 minutes.
    #[serde(
        rename = "timeout_ms",
        serialize_with = "as_milliseconds",
        deserialize_with = "from_milliseconds"
    )]
    pub timeout: Duration,
    /// How much of the end of each output stream is kept. The default is 16 KiB.
    pub tail_bytes: u64,
    /// The command's user, which can't be root. The default is 65534.
    pub uid: u32,
    /// Its group, likewise.
    pub gid: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_bytes: 512 << 20,
            pids: 256,
            cpus: 1.0,
            timeout: Duration::from_secs(5 * 60),
            tail_bytes: 16 << 10,
            uid: 65534,
            gid: 65534,
        }
    }
}

impl Limits {
    /// Runtimes take a zero or an overflow to mean "no limit", so none may reach them.
    pub(super) fn fault(&self) -> Option<&'static str> {
        let ids = 1..=i32::MAX as u32;
        if !(6 << 20..=1 << 50).contains(&self.memory_bytes) {
            Some("the memory limit must be from 6 MiB to 1 PiB; write a size such as 512MiB")
        } else if !(8..=1 << 22).contains(&self.pids) {
            Some(
                "the limit on processes must be from 8 to 4194304; starting a container takes a few",
            )
        } else if !(0.01..=65536.0).contains(&self.cpus) {
            Some("the CPU limit must be from 0.01 to 65536; write a number such as 1.5")
        } else if self.timeout.is_zero() {
            Some("a timeout of zero would stop the command at once; give it some time")
        } else if self.tail_bytes > self.memory_bytes / 8 {
            Some("the tails are kept in the container's memory; ask for at most an eighth of it")
        } else if !ids.contains(&self.uid) || !ids.contains(&self.gid) {
            Some("the container's user and group can't be root's; use ids from 1 to 2147483647")
        } else {
            None
        }
    }
}

fn as_milliseconds<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_u64(milliseconds(*duration))
}

fn from_milliseconds<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    u64::deserialize(deserializer).map(Duration::from_millis)
}
