//! The command line that starts the shim in a new container.

use super::host::{HOST_NAME, SandboxHost};
use super::limits::TMP_BYTES;
use super::runtime::Runtime;

/// Where the code is in the container.
pub(super) const CODE: &str = "/code";

/// Where the shim is.
const SHIM: &str = "/.bsup";

const FOR_BOTH: &[&str] = &[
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

const FOR_PODMAN: &[&str] = &[
    // Podman looks for these keys in frames, even with no terminal.
    "--detach-keys=",
    "--env-host=false",
    "--http-proxy=false",
    "--image-volume=ignore",
    "--read-only-tmpfs=false",
    "--pid=private",
    "--systemd=false",
    "--uts=private",
    // Red Hat's mounts.conf gives every container the host's subscription keys.
    "--default-mounts-file=/dev/null",
    // This drops the variables of containers.conf, and the image's too, which we set again.
    "--unsetenv-all",
    "--no-hosts",
];

/// A mount that we ask for. It is read-only.
pub(super) struct Mount {
    /// A path on the target, or `None` for an empty folder.
    pub(super) source: Option<String>,
    pub(super) destination: String,
}

/// The code, the shim, files that hide the target's own, and an empty folder over each of `volumes`.
pub(super) fn mounts(
    host: &SandboxHost,
    volumes: &[String],
    hosts_file: Option<&str>,
) -> Vec<Mount> {
    let mount = |source: Option<&str>, destination: &str| Mount {
        source: source.map(Into::into),
        destination: destination.into(),
    };
    let mut mounts = vec![
        // The dot keeps a space at the end of the name from being trimmed.
        mount(Some(&format!("{}/.", host.code)), CODE),
        mount(Some(&host.shim), SHIM),
    ];
    if !host.spec.network {
        // Docker copies the target's name servers and domains even where they can't be reached.
        mounts.push(mount(Some("/dev/null"), "/etc/resolv.conf"));
    }
    mounts.extend(hosts_file.map(|path| mount(Some(path), "/etc/hosts")));
    mounts.extend(volumes.iter().map(|path| mount(None, path)));
    mounts
}

/// Each value is joined to its option, so that none can pass for another option.
pub(super) fn run(
    host: &SandboxHost,
    runtime: Runtime,
    name: &str,
    mounts: &[Mount],
) -> Vec<String> {
    let (spec, limits) = (host.spec, &host.spec.limits);
    let network = if spec.network { "bridge" } else { "none" };
    let mut line = vec![runtime.to_string(), "run".into()];
    line.extend(FOR_BOTH.iter().map(|&word| word.into()));
    if runtime == Runtime::Podman {
        line.extend(FOR_PODMAN.iter().map(|&word| word.into()));
        line.push(format!("--hostname={HOST_NAME}"));
    }
    line.extend([
        format!("--name={name}"),
        format!("--network={network}"),
        format!("--user={}:{}", limits.uid, limits.gid),
        format!("--memory={}", limits.memory_bytes),
        format!("--memory-swap={}", limits.memory_bytes),
        format!("--pids-limit={}", limits.pids),
        format!("--cpus={:.3}", limits.cpus),
        format!("--tmpfs=/tmp:rw,exec,nosuid,nodev,mode=1777,size={TMP_BYTES}"),
        "--workdir=/".into(),
        format!("--entrypoint={SHIM}"),
    ]);
    line.extend(mounts.iter().map(mount_option));
    line.extend(["--".into(), spec.image.clone()]);
    line
}

/// Both runtimes read the option as one row of CSV.
fn mount_option(mount: &Mount) -> String {
    let field = |key, path: &str| format!("\"{key}={}\"", path.replace('"', "\"\""));
    let target = field("target", &mount.destination);
    match &mount.source {
        Some(source) => format!(
            "--mount=type=bind,{},{target},readonly",
            field("source", source)
        ),
        None => format!("--mount=type=tmpfs,{target},readonly"),
    }
}
