//! Reading what the runtime and the kernel say of a container. It does no I/O.

use serde::Deserialize;

use super::Limits;
use super::runtime::CODE;

/// What `container inspect` prints, as far as Docker and Podman agree.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Inspection {
    image: String,
    config: Config,
    host_config: Caps,
    mounts: Vec<Mount>,
    #[serde(rename = "OCIRuntime")]
    oci_runtime: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Config {
    env: Option<Vec<String>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Caps {
    memory: Option<i64>,
    memory_swap: Option<i64>,
    pids_limit: Option<i64>,
    nano_cpus: Option<i64>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Mount {
    r#type: String,
    destination: String,
}

impl Inspection {
    pub(super) fn parse(json: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(json).map(|[only]: [Self; 1]| only)
    }

    pub(super) fn image_id(&self) -> String {
        format!("sha256:{}", self.image.trim_start_matches("sha256:"))
    }

    /// Some systems install Podman under Docker's name.
    pub(super) fn is_podman(&self) -> bool {
        self.oci_runtime.is_some()
    }

    /// A cap that the runtime has left out.
    pub(super) fn missing_cap(&self, limits: &Limits) -> Option<&'static str> {
        let caps = &self.host_config;
        if caps.memory != Some(limits.memory_bytes as i64) {
            Some("memory")
        } else if caps.memory_swap != caps.memory {
            Some("swap")
        } else if caps.pids_limit != Some(limits.pids.into()) {
            Some("processes")
        } else if caps.nano_cpus <= Some(0) {
            Some("CPUs")
        } else {
            None
        }
    }

    /// Where the image has asked for a volume, which is writable and has no size.
    pub(super) fn volumes(&self) -> Vec<String> {
        let volumes = self.mounts.iter().filter(|mount| mount.r#type == "volume");
        volumes.map(|mount| mount.destination.clone()).collect()
    }

    /// Names that Docker's client may have set from its own configuration, passwords and all.
    pub(super) fn proxy_variables(&self) -> Vec<&str> {
        let variables = self.config.env.iter().flatten();
        let names = variables.filter_map(|variable| Some(variable.split_once('=')?.0));
        names
            .filter(|name| name.to_ascii_lowercase().ends_with("_proxy"))
            .collect()
    }
}

/// The line in which a runtime says that it will go on without a cap.
pub(super) fn dropped_cap(said: &str) -> Option<&str> {
    said.lines().find(|line| {
        let line = line.to_ascii_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| line.contains(word));
        has(&["limit", "cgroup", "cfs"]) && has(&["not support", "discard", "ignored"])
    })
}

/// A mount below the code that can be written. Before Docker 25, read-only is not recursive.
pub(super) fn writable_code(mounts: &str) -> Option<&str> {
    mounts.lines().find_map(|line| {
        let mut fields = line.split(' ');
        let (place, options) = (fields.nth(1)?, fields.nth(1)?);
        (std::path::Path::new(place).starts_with(CODE) && !options.starts_with("ro"))
            .then_some(place)
    })
}

/// Whether a memory cgroup's counters show a kill.
pub(super) fn killed_for_memory(counters: &str) -> Option<bool> {
    let count = counters
        .lines()
        .find_map(|line| line.strip_prefix("oom_kill "))?;
    Some(count != "0")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_warning_about_a_cap_counts() {
        for warning in [
            "WARNING: Your kernel does not support swap limit capabilities or the cgroup is not mounted. Memory limited without swap.",
            "WARNING: Your kernel does not support PIDs limit capabilities or the cgroup is not mounted. PIDs limit discarded.",
            "Resource limits are not supported and ignored on cgroups V1 rootless systems",
        ] {
            assert_eq!(dropped_cap(&format!("Welcome\n{warning}\n")), Some(warning));
        }
        let harmless = "WARNING: IPv4 forwarding is disabled. Networking will not work.\n\
                        Using cgroups-v1 which is deprecated in favor of cgroups-v2";
        assert_eq!(dropped_cap(harmless), None);
    }

    #[test]
    fn a_writable_mount_matters_only_below_the_code() {
        let mounts = "a /code ext4 ro,relatime 0 0\nb /codex tmpfs rw 0 0\n";
        assert_eq!(writable_code(mounts), None);
        let mounts = format!("{mounts}c /code/out tmpfs rw,nosuid 0 0\n");
        assert_eq!(writable_code(&mounts), Some("/code/out"));
    }
}
