//! Reading what the runtime says of a container. It does no I/O.

use std::path::Path;

use serde::Deserialize;

use super::command_line::Mount;
use super::limits::Limits;

/// The search path that both runtimes give an image that has none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// What `container inspect` prints, as far as Docker and Podman agree.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Inspection {
    image: String,
    config: Config,
    host_config: HostConfig,
    mounts: Vec<ListedMount>,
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
struct HostConfig {
    memory: Option<i64>,
    memory_swap: Option<i64>,
    pids_limit: Option<i64>,
    nano_cpus: Option<i64>,
    privileged: Option<bool>,
    devices: Option<Vec<Device>>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Device {
    path_in_container: String,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ListedMount {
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

    /// Describes a privilege, a device or a mount that is not among `asked`.
    pub(super) fn unasked(&self, asked: &[Mount]) -> Option<String> {
        // Paths are compared by their parts, since runtimes tidy them.
        let is_asked = |listed: &ListedMount| {
            let mut asked = asked.iter().map(|mount| Path::new(&mount.destination));
            asked.any(|path| path == Path::new(&listed.destination))
        };
        if self.host_config.privileged == Some(true) {
            Some("every privilege".into())
        } else if let Some(device) = self.host_config.devices.iter().flatten().next() {
            Some(format!("the device {:?}", device.path_in_container))
        } else {
            let mount = self.mounts.iter().find(|mount| !is_asked(mount))?;
            Some(format!("a mount at {:?}", mount.destination))
        }
    }

    /// Docker's client sets these from its own configuration, passwords and all.
    pub(super) fn has_proxy_variables(&self) -> bool {
        let mut variables = assignments(self.config.env.iter().flatten());
        variables.any(|(name, _)| name.to_ascii_lowercase().ends_with("_proxy"))
    }

    /// The changes that leave only the image's `own` variables, and those that any container has.
    pub(super) fn changes_to_reach(&self, own: &[String]) -> Vec<(String, Option<String>)> {
        let present = assignments(self.config.env.iter().flatten());
        let removed = present.filter(|(name, _)| !["HOME", "HOSTNAME"].contains(name));
        let removed = removed.map(|(name, _)| (name.into(), None));
        let set = [("PATH", DEFAULT_PATH)].into_iter().chain(assignments(own));
        let set = set.map(|(name, value)| (name.into(), Some(value.into())));
        removed.chain(set).collect()
    }
}

fn assignments<'a>(
    variables: impl IntoIterator<Item = &'a String>,
) -> impl Iterator<Item = (&'a str, &'a str)> {
    let pairs = variables.into_iter().filter_map(|it| it.split_once('='));
    pairs.filter(|(name, _)| !name.is_empty())
}

/// The line in which a runtime says that it will go on without a cap.
pub(super) fn dropped_cap(said: &str) -> Option<&str> {
    said.lines().find(|line| {
        let line = line.to_ascii_lowercase();
        let has = |words: &[&str]| words.iter().any(|word| line.contains(word));
        has(&["limit", "cgroup", "cfs"]) && has(&["not support", "discard", "ignored"])
    })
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
}
