//! The target outside the container: its runtimes, the code and a shim that can be mounted.

use std::cell::RefCell;
use std::io::BufRead;
use std::time::Duration;

use futures_lite::future::{block_on, or};

use super::helper::{Helpers, failure_reason, finish};
use super::runtime::Runtime;
use super::spec::{Refusal, Spec};
use crate::launch::ShimSource;
use crate::report::quoted;
use crate::{Child, ErrorKind, Outcome, Remedy};

/// Prints the paths of the shim and the code, and the runtimes, each ended by a NUL.
///
/// A cached shim is its owner's alone. Its folder stays so, and only a mount shows it to others.
const DESCRIBE: &str = r#"set -e; shim=$1; start=$PWD; [ -z "$3" ] || chmod 755 "$shim"
case $shim in /*) ;; */*) shim=./$shim;; *) shim=$(command -v "$shim");; esac
cd -P "${shim%/*}/"; printf '%s\0' "$PWD/${shim##*/}"
case $2 in /*) cd -P "$2";; *) cd -P "$start/$2";; esac; printf '%s\0' "$PWD"
for runtime in docker podman; do if command -v $runtime >/dev/null; then printf '%s\0' $runtime; fi; done"#;

/// Prints the first path in the code that is a socket or a named pipe, after an `s`, or whose mode
/// keeps out the user `$1` with the group `$2`, after a `u`. If there is none, it prints an `f` and
/// a small file, if there is one.
const SEARCH_CODE: &str = r#"closed() { echo "( -type f ! -perm -$1+r -o -type d ! -perm -$1+rx )"; }
found=$(find . \( -type s -o -type p -o -user $1 $(closed u) -o ! -user $1 \( -group $2 $(closed g) -o ! -group $2 $(closed o) \) \) -print | head -n 1)
if [ -S "$found" ] || [ -p "$found" ]; then printf s%s "$found"; elif [ -n "$found" ]; then printf u%s "$found"
else found=$(find . -type f -size -128 -print 2>/dev/null | head -n 1); [ ! -f "$found" ] || printf f%s "$found"; fi"#;

/// Prints the path of a new file for `/etc/hosts`, and removes the file when its input ends or it is
/// stopped.
const HOLD_HOSTS_FILE: &str = r#"set -e; file=$(mktemp); trap 'rm -f "$file"' EXIT; trap exit HUP PIPE TERM
printf '127.0.0.1 localhost %s\n::1 localhost\n' "$1" >"$file"; chmod 644 "$file"; echo "$file"; read -r line || :"#;

/// The host name of a container that has our `/etc/hosts`.
pub(super) const HOST_NAME: &str = "sandbox";

pub(super) struct SandboxHost<'a> {
    pub(super) spec: &'a Spec,
    pub(super) helpers: Helpers,
    /// The absolute path of a shim that any user may execute.
    pub(super) shim: String,
    /// The absolute path of the code.
    pub(super) code: String,
    runtimes: Vec<String>,
    /// The search of the code for the ids in the limits, which goes on while the container starts.
    early_search: RefCell<Option<Child>>,
}

/// A file on the target that lasts until it is removed or dropped, or until we die.
pub(super) struct HostsFile {
    pub(super) path: String,
    holder: Child,
}

impl HostsFile {
    /// A container that has started keeps its mount of the file.
    pub(super) fn remove(self) {
        let _ = finish(self.holder);
    }
}

impl<'a> SandboxHost<'a> {
    pub(super) fn connect(spec: &'a Spec) -> Result<Self, Refusal> {
        let (host, installed) = match &spec.host.settings().launcher.shim {
            ShimSource::Started(argv) => (spec.host.clone(), argv.first().cloned()),
            _ => (
                spec.host.change(|to| to.launcher.shim = ShimSource::Cached),
                None,
            ),
        };
        let connected = async {
            let connected = host.connect_async(spec.identity.clone()).await;
            connected.map_err(|error| error.into_report().into())
        };
        let cached = block_on(or(async { Err(spec.cancelled().await) }, connected))?.path;
        let identity = spec.identity.clone();
        let helpers = Helpers { host, identity };

        let shim = installed.or(cached.as_ref().map(Into::into));
        let mut describe = helpers.script(DESCRIBE);
        // Only the shim knows the identity's home, since sudo may have kept the operator's HOME.
        let in_home = std::path::Path::new(&spec.code).strip_prefix("~");
        if in_home.is_ok() {
            describe.current_dir("~");
        }
        describe
            .arg(shim.unwrap_or_default())
            .arg(in_home.unwrap_or(spec.code.as_ref()))
            .args(cached.map(|_| "cached"));
        let report = finish(describe.start());
        let unusable = |why: &str| {
            let reason = format!("can't use the folder {:?}: {why}", spec.code);
            spec.refusal(ErrorKind::File, reason)
        };
        if !report.ok() {
            let why = failure_reason(&report);
            return Err(unusable(&format!("{why}; name a folder on the target")));
        }
        // A runtime's CSV and JSON would turn any other name into that of a different folder.
        let text = std::str::from_utf8(&report.stdout).ok();
        let text = text.filter(|text| !text.contains(|c: char| c != '\0' && c.is_control()));
        let mut words = text.unwrap_or_default().split('\0').map(String::from);
        let (shim, code) = words.next().zip(words.next()).ok_or_else(|| {
            unusable("its path, or the shim's, has a control character or is not UTF-8; rename it")
        })?;

        let host = Self {
            spec,
            helpers,
            shim,
            code,
            runtimes: words.collect(),
            early_search: RefCell::default(),
        };
        let search = host.search_code([spec.limits.uid, spec.limits.gid]);
        host.early_search.replace(Some(search));
        Ok(host)
    }

    pub(super) fn has(&self, runtime: Runtime) -> bool {
        self.runtimes.contains(&runtime.to_string())
    }

    /// Podman would copy the target's own `/etc/hosts` into the container, so we give it another.
    pub(super) fn make_hosts_file(&self) -> Result<HostsFile, Refusal> {
        let mut script = self.helpers.script(HOLD_HOSTS_FILE);
        let mut holder = script.arg(HOST_NAME).grace(Duration::from_secs(2)).spawn();
        match holder.stdout.take().and_then(|it| it.lines().next()) {
            Some(Ok(path)) => Ok(HostsFile { path, holder }),
            _ => {
                let why = failure_reason(&finish(holder));
                let reason = format!("can't make a temporary file: {why}; check TMPDIR and /tmp");
                Err(self.spec.refusal(ErrorKind::File, reason))
            }
        }
    }

    fn search_code(&self, ids: [u32; 2]) -> Child {
        let mut search = self.helpers.script(SEARCH_CODE);
        self.spec.make_cancellable(&mut search);
        let ids = ids.map(|id| id.to_string());
        search.args(ids).current_dir(&self.code).start()
    }

    /// Refuses code that the container's user, who has `ids` on the target, can't read: a test that
    /// fails for want of permission says nothing of the code. Also refuses a socket or a named
    /// pipe, through which a command could reach out of a read-only mount.
    ///
    /// Returns the relative path of one small file in the code, if it has any.
    pub(super) fn check_code(&self, ids: [u32; 2]) -> Result<Option<Vec<u8>>, Refusal> {
        let (limits, code) = (&self.spec.limits, &self.code);
        let early = self.early_search.take();
        let early = early.filter(|_| ids == [limits.uid, limits.gid]);
        let report = finish(early.unwrap_or_else(|| self.search_code(ids)));
        let reason = match &report.stdout[..] {
            _ if report.outcome == Outcome::Cancelled => {
                return Err(block_on(or(self.spec.cancelled(), async { report.into() })));
            }
            [b's', path @ ..] => format!(
                "{} in {code:?} is a socket or a named pipe, which leads out of the container; remove it, or copy the code without it",
                quoted(path)
            ),
            [b'u', path @ ..] => format!(
                "the container's user, {} on the target, can't read {} in {code:?}; use `chmod -R a+rX`, or {} to be its owner",
                ids[0],
                quoted(path),
                Remedy::SandboxUser
            ),
            _ if !report.ok() || !report.stderr.is_empty() => format!(
                "can't tell whether the container's user can read {code:?}: {}; check it with `find`",
                failure_reason(&report)
            ),
            found => return Ok(found.strip_prefix(b"f").map(Vec::from)),
        };
        Err(self.spec.refusal(ErrorKind::File, reason))
    }
}
