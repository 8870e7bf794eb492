//! The container runtimes, and the words that they take.

use std::fmt;
use std::time::Duration;

use serde::Serialize;

use super::Sandbox;
use super::limits::TMP_BYTES;
use super::site::{Site, chore, complaint, finish};
use crate::{Host, Identity};

/// Where the code is in the container.
pub(super) const CODE: &str = "/code";

/// Where the shim is.
const SHIM: &str = "/.bsup";

const PROBE_PATIENCE: Duration = Duration::from_secs(10);

/// Prints the first of its arguments that answers.
pub(super) const TIER: &str = r#"for runtime; do
  if timeout 10 "$runtime" ps --quiet >/dev/null 2>&1; then echo "$runtime"; exit; fi
done; echo unverified"#;

/// A program that makes containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Runtime {
    /// Docker 20.10 or later.
    Docker,
    /// Podman 4 or later.
    Podman,
}

impl fmt::Display for Runtime {
    /// The name of its program.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Runtime {
    /// In order of preference.
    pub(super) const ALL: [Self; 2] = [Self::Docker, Self::Podman];

    /// Why the runtime does not answer, if it does not. A client can't list containers alone.
    pub(super) fn silence(self, host: &Host, identity: &Identity) -> Option<String> {
        let mut probe = chore(host, identity, self.to_string(), PROBE_PATIENCE);
        let report = finish(probe.args(["ps", "--quiet"]).start());
        (!report.ok()).then(|| format!("{self} failed with {}", complaint(&report)))
    }

    /// The command that starts the shim in a new container. Each value is joined to its option, so
    /// none can pass for another. `volumes` are paths to cover with an empty, read-only folder.
    pub(super) fn run_line(
        self,
        sandbox: &Sandbox,
        site: &Site,
        name: &str,
        volumes: &[String],
    ) -> Vec<String> {
        let limits = &sandbox.limits;
        let network = if sandbox.network { "bridge" } else { "none" };
        let fixed = [
            "--interactive",
            // The engine does this, so it happens even if we are killed.
            "--rm",
            "--pull=never",
            "--log-driver=none",
            "--read-only",
            "--cap-drop=ALL",
            "--security-opt=no-new-privileges",
            // An engine's or an image's own settings could undo each of these.
            "--ipc=private",
            "--cgroupns=private",
            "--init=false",
            "--no-healthcheck",
            "--stop-timeout=0",
            "--sig-proxy=false",
        ];
        let particular: &[&str] = match self {
            Self::Docker => &[],
            Self::Podman => &[
                // Podman looks for these keys in frames, even with no terminal.
                "--detach-keys=",
                "--env-host=false",
                "--http-proxy=false",
                "--image-volume=ignore",
                "--read-only-tmpfs=false",
                "--pid=private",
                "--systemd=false",
            ],
        };
        let mut line = vec![self.to_string(), "run".into()];
        line.extend(fixed.iter().chain(particular).map(|&word| word.into()));
        line.extend([
            format!("--name={name}"),
            format!("--network={network}"),
            format!("--user={}:{}", limits.uid, limits.gid),
            format!("--memory={}", limits.memory_bytes),
            format!("--memory-swap={}", limits.memory_bytes),
            format!("--pids-limit={}", limits.pids),
            format!("--cpus={:.3}", limits.cpus),
            format!("--tmpfs=/tmp:rw,exec,nosuid,nodev,mode=1777,size={TMP_BYTES}"),
            // The dot keeps a space at the end of the name from being trimmed.
            mount(
                "bind",
                &[("source", &format!("{}/.", site.code)), ("target", CODE)],
            ),
            mount("bind", &[("source", &site.shim), ("target", SHIM)]),
            "--workdir=/".into(),
            format!("--entrypoint={SHIM}"),
        ]);
        line.extend(
            volumes
                .iter()
                .map(|path| mount("tmpfs", &[("target", path)])),
        );
        line.extend(["--".into(), sandbox.image.clone()]);
        line
    }
}

/// A read-only mount. Both runtimes read the option as one row of CSV.
fn mount(kind: &str, paths: &[(&str, &str)]) -> String {
    let field = |(key, path): &(&str, &str)| format!(",\"{key}={}\"", path.replace('"', "\"\""));
    let fields: String = paths.iter().map(field).collect();
    format!("--mount=type={kind}{fields},readonly")
}
