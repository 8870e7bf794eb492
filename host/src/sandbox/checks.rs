//! Starting a container with only the shim in it, and checking that it is what we asked for.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::command_line::CODE;
use super::container::{CGROUP, Container, Image};
use super::helper::{failure_reason, finish};
use super::inspection::{self, Inspection};
use super::kernel;
use super::runtime::Runtime;
use super::spec::Refusal;
use crate::report::quoted;
use crate::{Child, Error, ErrorKind, Report};

/// Describes the container as soon as it exists, which is well before it has started.
const INSPECT: &str = r#"while sleep 0.05; do found=$("$1" container inspect "$2") && break; done
printf %s "$found""#;

/// Why a container can't be used.
pub(super) enum Unfit {
    /// The runtime does not answer, so another may be tried.
    NoAnswer(String),
    /// It has these volumes, so it must be made again with them covered.
    HasVolumes(Vec<String>),
    Refused(Refusal),
}

impl From<Refusal> for Unfit {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// A cancel waits for this: a runtime that is interrupted may go on to make the container after we
/// have looked for it.
pub(super) fn start_and_check(container: &mut Container) -> Result<Image, Unfit> {
    let identity = container.host.spec.identity.clone();
    let starting = container.inside.connect_async(identity);
    let inspecting = container.script(INSPECT).start();
    let shim = match futures_lite::future::block_on(starting) {
        Ok(shim) => shim,
        Err(error) => {
            drop(inspecting);
            return Err(Checks(container).explain_failed_start(error));
        }
    };
    container.has_started = true;
    // The files are read in turn, since the shim keeps processes for each read that it does at once.
    let read = |name| finish(container.read(format!("/proc/self/{name}")));
    let [mounts, uid_map, gid_map] = ["mountinfo", "uid_map", "gid_map"].map(read);

    let checks = Checks(container);
    if let Some(warning) = inspection::dropped_cap(&shim.printed) {
        return Err(checks.unenforced(&format!("a cap, saying {}", quoted(warning.as_bytes()))));
    }
    let inspection = checks.inspection(inspecting)?;
    let volumes = inspection.volumes();
    if container.runtime == Runtime::Docker && !volumes.is_empty() {
        return Err(Unfit::HasVolumes(volumes));
    }
    checks.caps(&inspection)?;
    checks.nothing_added(&inspection, &mounts)?;
    checks.code(&uid_map.stdout, &gid_map.stdout)?;
    checks.image(&inspection)
}

struct Checks<'a>(&'a Container<'a>);

impl Checks<'_> {
    /// Tells a runtime that is not there from one that would not start this container.
    fn explain_failed_start(&self, error: Error) -> Unfit {
        if let Some(reason) = self.0.runtime.why_no_answer(&self.0.host.helpers) {
            return Unfit::NoAnswer(reason);
        }
        if error.kind() != ErrorKind::Start {
            return Unfit::Refused(error.into_report().into());
        }
        let host = format!("{}: ", self.0.inside.name());
        let cause = error.into_report().error.map(|it| it.message);
        self.refuse(cause.unwrap_or_default().replacen(&host, "", 1))
    }

    fn inspection(&self, inspecting: Child) -> Result<Inspection, Unfit> {
        let (runtime, report) = (self.0.runtime, finish(inspecting));
        let inspection = Inspection::parse(&report.stdout).map_err(|error| {
            let why = match report.ok() {
                true => error.to_string(),
                false => failure_reason(&report),
            };
            self.refuse(format!(
                "{runtime} did not describe the container: {why}; check its version"
            ))
        })?;
        if runtime == Runtime::Docker && inspection.is_podman() {
            // It has the option to remove itself, and nothing has run in it.
            let _ = self.0.remove();
            let reason = "docker is only another name for podman";
            return Err(Unfit::NoAnswer(reason.into()));
        }
        Ok(inspection)
    }

    fn caps(&self, inspection: &Inspection) -> Result<(), Unfit> {
        let limits = &self.0.host.spec.limits;
        if let Some(cap) = inspection.missing_cap(limits) {
            return Err(self.unenforced(&format!("the cap on {cap}")));
        }
        // A rootless Docker without systemd's cgroups describes caps that it never applies.
        let mut mounts = self.0.mounts.iter();
        let has_cgroup = if mounts.any(|it| Path::new(CGROUP).starts_with(&it.destination)) {
            // A volume of the image hides the cgroup's files, so the engine is asked.
            let driver = self.0.ask(["info", "--format={{.CgroupDriver}}"]);
            driver.ok() && driver.stdout != b"none\n"
        } else {
            self.0.read_cgroup(["pids.max", "pids/pids.max"]) == Some(format!("{}\n", limits.pids))
        };
        let what = "its caps, for the container's cgroup lacks the one on processes";
        has_cgroup
            .then_some(())
            .ok_or_else(|| self.unenforced(what))
    }

    /// A runtime's own settings can add mounts, devices and privileges to every container.
    fn nothing_added(&self, inspection: &Inspection, mountinfo: &Report) -> Result<(), Unfit> {
        let runtime = self.0.runtime;
        if !mountinfo.ok() {
            let why = failure_reason(mountinfo);
            return Err(self.refuse(format!(
                "can't list the container's mounts: {why}; it needs /proc"
            )));
        }
        let mounts = kernel::mounts(&String::from_utf8_lossy(&mountinfo.stdout));
        if let Some(place) = kernel::writable_code(&mounts) {
            return Err(self.refuse(format!(
                "{runtime} left {place:?} writable, since it is a mount of its own; unmount it, or copy the code"
            )));
        }
        // The runtime does not list what its hooks and default files mount, but the kernel does.
        let unlisted = || kernel::unasked_mount(&mounts, &self.0.mounts);
        let unlisted = || unlisted().map(|place| format!("a mount at {place:?}"));
        match inspection.unasked(&self.0.mounts).or_else(unlisted) {
            Some(what) => Err(self.refuse(format!(
                "{runtime} gave the container {what}, which we did not ask for; take it out of the runtime's settings, such as containers.conf"
            ))),
            None => Ok(()),
        }
    }

    fn code(&self, uid_map: &[u8], gid_map: &[u8]) -> Result<(), Unfit> {
        let limits = &self.0.host.spec.limits;
        // A kernel without user namespaces has no such files, and maps no id.
        let on_target = |id, map| kernel::outer_id(id, &String::from_utf8_lossy(map)).unwrap_or(id);
        let ids = [
            on_target(limits.uid, uid_map),
            on_target(limits.gid, gid_map),
        ];
        let Some(sample) = self.0.host.check_code(ids)? else {
            return Ok(());
        };
        // Modes don't tell of a security label, or of an engine that runs on another machine.
        let report = finish(
            self.0
                .read(Path::new(CODE).join(OsStr::from_bytes(&sample))),
        );
        report.ok().then_some(()).ok_or_else(|| {
            self.refuse(format!(
                "the container can't read {} in the code: {}; check its ACL and SELinux label, and that the engine runs on the target",
                quoted(&sample),
                failure_reason(&report)
            ))
        })
    }

    fn image(&self, inspection: &Inspection) -> Result<Image, Unfit> {
        let (runtime, id) = (self.0.runtime, inspection.image_id());
        // Docker adds no other variables than these, so most of its runs need not ask.
        if runtime == Runtime::Docker && !inspection.has_proxy_variables() {
            let variables = Vec::new();
            return Ok(Image { id, variables });
        }
        let report = self
            .0
            .ask(["image", "inspect", "--format={{json .Config.Env}}", &id]);
        let own: Option<Vec<String>> = serde_json::from_slice(&report.stdout).map_err(|_| {
            let why = failure_reason(&report);
            self.refuse(format!(
                "{runtime} did not describe the image: {why}; check its version"
            ))
        })?;
        let variables = inspection.changes_to_reach(&own.unwrap_or_default());
        Ok(Image { id, variables })
    }

    fn unenforced(&self, what: &str) -> Unfit {
        self.refuse(format!(
            "{} can't enforce {what}; give it the memory, pids and cpu cgroup controllers, with swap accounting, and if it is rootless cgroups v2 and systemd",
            self.0.runtime
        ))
    }

    fn refuse(&self, reason: String) -> Unfit {
        Unfit::Refused(self.0.host.spec.refusal(ErrorKind::Unsupported, reason))
    }
}
