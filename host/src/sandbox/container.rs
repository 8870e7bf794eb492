//! One container's life: started, vetted, used once and removed.

use std::cell::Cell;
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::inspection::{self, Inspection};
use super::runtime::CODE;
use super::site::{self, PATIENCE, Site, complaint, finish};
use super::{Evidence, Refusal, Runtime, Sandbox};
use crate::launch::ShimSource;
use crate::report::quoted;
use crate::{
    Capture, Child, Command, Error, ErrorKind, Failure, Host, Identity, Leftovers, Outcome, Report,
    Timeout,
};

/// Describes the container as soon as it exists, which is well before it has started.
const INSPECT: &str = r#"while sleep 0.05; do found=$("$1" container inspect "$2") && break; done
printf %s "$found""#;

/// Succeeds only once the runtime has answered that the container is gone.
const REMOVE: &str = r#"for pause in 0 0.05 0.1 0.2 0.5 1 2 4 end; do
  left=$("$1" ps --all --quiet --filter "name=$2") || exit
  [ -n "$left" ] || exit 0
  [ $pause != end ] || exit 1
  "$1" rm --force --volumes "$2" || sleep $pause
done"#;

const CGROUP: &str = "/sys/fs/cgroup";

/// How long the shim has to read one of the kernel's files.
const READ_PATIENCE: Duration = Duration::from_secs(10);

/// How long to wait for the engine to remove a container unasked.
const NOTICE_PATIENCE: Duration = Duration::from_secs(2);

/// Why a container can't be used.
pub(super) enum Unfit {
    /// The runtime does not answer, so another may be tried.
    Silent(String),
    /// It has these volumes, so it must be made again with them covered.
    Volumes(Vec<String>),
    Refused(Refusal),
}

impl From<Error> for Unfit {
    fn from(error: Error) -> Self {
        Self::Refused(error.into_report().into())
    }
}

pub(super) struct Container<'a> {
    sandbox: &'a Sandbox,
    runtime: Runtime,
    name: String,
    outside: Host,
    /// Its shim is the container's first process.
    inside: Host,
    identity: Identity,
    started: Cell<bool>,
    /// No volume of the image hides the cgroup's files.
    shows_cgroup: bool,
}

impl<'a> Container<'a> {
    pub(super) fn new(
        sandbox: &'a Sandbox,
        site: &Site,
        runtime: Runtime,
        volumes: &[String],
    ) -> Self {
        let name = format!("bsup-{:016x}", RandomState::new().hash_one(()));
        let line = runtime.run_line(sandbox, site, &name, volumes);
        let (outside, identity) = site.access();
        let inside = outside.change(|settings| {
            let argv = line.into_iter().map(Into::into).collect();
            settings.launcher.shim = ShimSource::Started(argv);
            settings.launcher.explain_start = Some(Arc::new(move |printed| {
                let reason = format!(
                    "{runtime} could not start the container, saying {}; nothing is pulled, so check the image and the limits",
                    quoted(printed.as_bytes())
                );
                Failure::new(ErrorKind::Start, reason)
            }));
            settings.timing.connects_once = true;
            settings.launcher.elevate_timeout = settings.launcher.elevate_timeout.max(PATIENCE);
            // There will be no second connection to take this one's place.
            settings.timing.idle_timeout = Duration::MAX;
            settings.timing.max_age = Duration::MAX;
        });
        Self {
            sandbox,
            runtime,
            name,
            outside,
            inside,
            identity,
            started: Cell::new(false),
            shows_cgroup: !volumes
                .iter()
                .any(|path| Path::new(CGROUP).starts_with(path)),
        }
    }

    /// Starts the container with only the shim in it, and checks that it is what was asked for.
    ///
    /// A cancel waits for this: a runtime that is interrupted may go on to make the container
    /// after we have looked for it.
    pub(super) fn start(&self, site: &mut Site) -> Result<Inspection, Unfit> {
        let runtime = self.runtime;
        let starting = self.inside.connect_async(self.identity.clone());
        let inspecting = self.script(INSPECT).start();
        let shim = match futures_lite::future::block_on(starting) {
            Ok(shim) => shim,
            Err(error) => {
                drop(inspecting);
                return Err(self.explain(error));
            }
        };
        self.started.set(true);
        let mut mounts = self.read("/proc/mounts");

        if let Some(warning) = inspection::dropped_cap(&shim.printed) {
            return Err(self.unenforced(&format!("a cap, saying {}", quoted(warning.as_bytes()))));
        }
        let report = finish(inspecting);
        let inspection = Inspection::parse(&report.stdout).map_err(|error| {
            let why = match report.ok() {
                true => error.to_string(),
                false => complaint(&report),
            };
            self.unfit(format!(
                "{runtime} did not describe the container: {why}; check its version"
            ))
        })?;
        if runtime == Runtime::Docker && inspection.is_podman() {
            self.try_remove();
            return Err(Unfit::Silent(
                "docker is only another name for podman".into(),
            ));
        }
        if let Some(cap) = inspection.missing_cap(&self.sandbox.limits) {
            return Err(self.unenforced(&format!("the cap on {cap}")));
        }
        site.require_readable(self.sandbox)
            .map_err(Unfit::Refused)?;
        let mounts = mounts.wait()?;
        if !mounts.ok() {
            let why = complaint(&mounts);
            return Err(self.unfit(format!(
                "can't list the container's mounts: {why}; it needs /proc"
            )));
        }
        if let Some(place) = inspection::writable_code(&String::from_utf8_lossy(&mounts.stdout)) {
            return Err(self.unfit(format!(
                "{runtime} left {place:?} writable, since it is a mount of its own; unmount it, or copy the code"
            )));
        }
        let volumes = inspection.volumes();
        if !volumes.is_empty() {
            return Err(Unfit::Volumes(volumes));
        }
        // A rootless Docker without systemd's cgroups describes caps that it never applies.
        let pids = format!("{}\n", self.sandbox.limits.pids);
        if self.shows_cgroup && self.read_cgroup(["pids.max", "pids/pids.max"]) != Some(pids) {
            return Err(
                self.unenforced("its caps, for the container's cgroup lacks the one on processes")
            );
        }
        Ok(inspection)
    }

    /// Runs the command, and records how it ended.
    pub(super) fn execute(
        &self,
        inspection: &Inspection,
        program: &OsStr,
        arguments: &[OsString],
        evidence: &mut Evidence,
    ) {
        let limits = &self.sandbox.limits;
        let mut command = self.inside.command(program, Timeout::after(limits.timeout));
        command
            .args(arguments)
            .identity(self.identity.clone())
            .env_inherit()
            .current_dir(CODE)
            .grace(Duration::ZERO)
            .leftovers(Leftovers::Kill)
            .stdout(Capture::tail(limits.tail_bytes))
            .stderr(Capture::tail(limits.tail_bytes))
            .cancel_on(&self.sandbox.canceller);
        self.restore_proxies(inspection, &mut command);
        evidence.report = finish(command.start());
        evidence.runtime = Some(self.runtime);
        evidence.image_id = Some(inspection.image_id());
        evidence.out_of_memory =
            !evidence.report.ok() && self.ran_out_of_memory(evidence.report.outcome);
    }

    /// Ends the container, and records whether it is gone.
    pub(super) fn remove(self, evidence: &mut Evidence) {
        evidence.removal_error = self.try_remove();
        evidence.container = Some(self.name);
    }

    fn try_remove(&self) -> Option<String> {
        let notice = self.watch_for_removal();
        self.inside.close();
        if notice.is_some_and(|mut it| {
            it.stdout
                .take()
                .is_some_and(|mut out| out.read_exact(&mut [0]).is_ok())
        }) {
            return None;
        }
        let report = finish(self.script(REMOVE).start());
        (!report.ok()).then(|| {
            let Self { runtime, name, .. } = self;
            let why = complaint(&report);
            format!(
                "the container may still be there: {why}; remove it with `{runtime} rm -f {name}`"
            )
        })
    }

    /// Prints a line when the engine has removed the container. Asking afterwards would add a
    /// start of the client to every run, which is a tenth of a short one.
    fn watch_for_removal(&self) -> Option<Child> {
        (self.runtime == Runtime::Docker && self.started.get()).then(|| {
            let mut events = site::chore(&self.outside, &self.identity, "docker", NOTICE_PATIENCE);
            events.args(self.events("destroy")).spawn()
        })
    }

    /// Docker's arguments for this container's events of one kind, those past included.
    fn events(&self, kind: &str) -> [String; 4] {
        [
            "events".into(),
            "--since=1".into(),
            format!("--filter=event={kind}"),
            format!("--filter=container={}", self.name),
        ]
    }

    /// Puts proxy settings back to what the image has.
    fn restore_proxies(&self, inspection: &Inspection, command: &mut Command) {
        let names = inspection.proxy_variables();
        if names.is_empty() {
            return;
        }
        let query = [
            "image",
            "inspect",
            "--format={{json .Config.Env}}",
            &inspection.image_id(),
        ];
        let own: Vec<String> = serde_json::from_slice(&self.ask(query)).unwrap_or_default();
        for name in names {
            match own
                .iter()
                .find_map(|own| own.strip_prefix(name)?.strip_prefix('='))
            {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }

    fn ran_out_of_memory(&self, outcome: Outcome) -> bool {
        let counters = self.read_cgroup(["memory.events", "memory/memory.oom_control"]);
        let counted = counters.as_deref().and_then(inspection::killed_for_memory);
        // The shim may have been the victim. Docker remembers that after the container has gone.
        counted.unwrap_or_else(|| {
            // The time is rounded down to a second, so "now" would miss the latest events.
            let query = self.events("oom").into_iter().chain(["--until=-1s".into()]);
            self.runtime == Runtime::Docker
                && outcome != Outcome::TimedOut
                && !self.ask(query).is_empty()
        })
    }

    /// Tells a runtime that is not there from one that would not start this container.
    fn explain(&self, error: Error) -> Unfit {
        let runtime = self.runtime;
        if let Some(silence) = runtime.silence(&self.outside, &self.identity) {
            return Unfit::Silent(silence);
        }
        match error.kind() {
            ErrorKind::Start => {
                let host = format!("{}: ", self.inside.name());
                self.unfit(error.to_string().replacen(&host, "", 1))
            }
            _ => error.into(),
        }
    }

    fn unenforced(&self, what: &str) -> Unfit {
        self.unfit(format!(
            "{} can't enforce {what}; give it the memory, pids and cpu cgroup controllers, with swap accounting, and if it is rootless cgroups v2 and systemd",
            self.runtime
        ))
    }

    fn unfit(&self, reason: String) -> Unfit {
        Unfit::Refused(
            self.sandbox
                .refusal(Failure::new(ErrorKind::Unsupported, reason)),
        )
    }

    /// A script outside, whose arguments are the runtime and the container.
    fn script(&self, text: &str) -> Command {
        let mut script = site::script(&self.outside, &self.identity, text, PATIENCE);
        script.args([&self.runtime.to_string(), &self.name]);
        script
    }

    /// What the runtime prints for these arguments.
    fn ask(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<u8> {
        let program = self.runtime.to_string();
        let mut query = site::chore(&self.outside, &self.identity, program, PATIENCE);
        finish(query.args(arguments).start()).stdout
    }

    /// A file of the container's cgroup, by its names in version 2 and in version 1.
    fn read_cgroup(&self, names: [&str; 2]) -> Option<String> {
        let read = |name| finish(self.read(&format!("{CGROUP}/{name}")));
        let found = names.into_iter().map(read).find(Report::ok)?;
        String::from_utf8(found.stdout).ok()
    }

    /// Has the shim read a file inside. No program of the image takes part.
    fn read(&self, path: &str) -> Child {
        let mut get = self.inside.get(path, Timeout::after(READ_PATIENCE));
        get.identity(self.identity.clone()).current_dir("/").start()
    }
}
