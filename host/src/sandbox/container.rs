//! One container: how to reach it from inside and outside, run its command and remove it.

use std::ffi::OsStr;
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use super::command_line::{self, CODE, Mount};
use super::evidence::Evidence;
use super::helper::{STEP_TIMEOUT, failure_reason, finish};
use super::host::SandboxHost;
use super::kernel;
use super::runtime::Runtime;
use crate::launch::ShimSource;
use crate::report::quoted;
use crate::{
    Capture, Child, Command, ErrorKind, Failure, Host, Leftovers, OnDisconnect, Outcome, Report,
    Timeout,
};

/// Succeeds only once the runtime has answered that the container is gone.
const REMOVE: &str = r#"for pause in 0 0.05 0.1 0.2 0.5 1 2 4 end; do
  left=$("$1" ps --all --quiet --filter "name=$2") || exit
  [ -n "$left" ] || exit 0
  [ $pause != end ] || exit 1
  "$1" rm --force --volumes "$2" || sleep $pause
done"#;

pub(super) const CGROUP: &str = "/sys/fs/cgroup";

/// How long the shim has to read one of the kernel's files.
const READ_TIMEOUT: Duration = Duration::from_secs(10);

/// How long to wait for the engine to remove a container unasked.
const REMOVAL_EVENT_TIMEOUT: Duration = Duration::from_secs(2);

/// The image of a container that has passed its checks.
pub(super) struct Image {
    pub(super) id: String,
    /// Changes that turn the container's environment into the image's. `None` removes a variable.
    pub(super) variables: Vec<(String, Option<String>)>,
}

pub(super) struct Container<'a> {
    pub(super) host: &'a SandboxHost<'a>,
    pub(super) runtime: Runtime,
    pub(super) name: String,
    pub(super) mounts: Vec<Mount>,
    /// Its shim is the container's first process, so connecting to it starts the container.
    pub(super) inside: Host,
    pub(super) has_started: bool,
}

impl<'a> Container<'a> {
    pub(super) fn new(
        host: &'a SandboxHost,
        runtime: Runtime,
        volumes: &[String],
        hosts_file: Option<&str>,
    ) -> Self {
        let name = format!("bsup-{:016x}", RandomState::new().hash_one(()));
        let mounts = command_line::mounts(host, volumes, hosts_file);
        let line = command_line::run(host, runtime, &name, &mounts);
        let mut inside = host.helpers.host.change(|settings| {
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
            settings.launcher.elevate_timeout = settings.launcher.elevate_timeout.max(STEP_TIMEOUT);
            // There will be no second connection to take this one's place.
            settings.timing.idle_timeout = Duration::MAX;
            settings.timing.max_age = Duration::MAX;
        });
        if inside.settings().timing.lease.is_some() {
            // A controller that is only suspended must not end the run, so the lease outlasts the
            // checks and the deadline. It still ends the container of one that vanished in silence.
            inside = inside.lease(host.spec.limits.timeout.saturating_add(2 * STEP_TIMEOUT));
        }
        Self {
            host,
            runtime,
            name,
            mounts,
            inside,
            has_started: false,
        }
    }

    /// Runs the command that `evidence` names, and records how it ended.
    pub(super) fn execute(&self, image: &Image, evidence: &mut Evidence) {
        let (spec, limits) = (self.host.spec, &self.host.spec.limits);
        let timeout = Timeout::after(limits.timeout);
        let mut command = self.inside.command(&evidence.command[0], timeout);
        command
            .args(&evidence.command[1..])
            .identity(spec.identity.clone())
            .env_inherit()
            .current_dir(CODE)
            .grace(Duration::ZERO)
            .on_disconnect(OnDisconnect::Stop)
            .leftovers(Leftovers::Kill)
            .stdout(Capture::tail(limits.tail_bytes))
            .stderr(Capture::tail(limits.tail_bytes));
        change_variables(&mut command, &image.variables);
        change_variables(&mut command, &spec.variables);
        command.input = spec.input_holder.input.clone();
        spec.make_cancellable(&mut command);
        evidence.report = finish(command.start());
        evidence.runtime = Some(self.runtime);
        evidence.image_id = Some(image.id.clone());
        evidence.out_of_memory =
            !evidence.report.ok() && self.ran_out_of_memory(evidence.report.outcome);
    }

    /// Ends the container. The error says why it is not known to be gone.
    pub(super) fn remove(&self) -> Result<(), String> {
        let mut watcher = self.watch_for_removal();
        self.inside.close();
        let events = watcher.as_mut().and_then(|it| it.stdout.as_mut());
        if events.is_some_and(|events| events.read_exact(&mut [0]).is_ok()) {
            return Ok(());
        }
        let report = finish(self.script(REMOVE).start());
        if report.ok() {
            return Ok(());
        }
        let (runtime, name, why) = (self.runtime, &self.name, failure_reason(&report));
        Err(format!(
            "the container may still be there: {why}; remove it with `{runtime} rm -f {name}`"
        ))
    }

    /// Prints a line when the engine has removed the container. Asking afterwards would add a
    /// start of the client to every run, which is a tenth of a short one.
    fn watch_for_removal(&self) -> Option<Child> {
        (self.runtime == Runtime::Docker && self.has_started).then(|| {
            let mut events = self.host.helpers.command("docker", REMOVAL_EVENT_TIMEOUT);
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

    fn ran_out_of_memory(&self, outcome: Outcome) -> bool {
        let counters = self.read_cgroup(["memory.events", "memory/memory.oom_control"]);
        let counted = counters.as_deref().and_then(kernel::killed_for_memory);
        // The shim may have been the victim. Docker remembers that after the container has gone.
        counted.unwrap_or_else(|| {
            // The time is rounded down to a second, so "now" would miss the latest events.
            let query = self.events("oom").into_iter().chain(["--until=-1s".into()]);
            self.runtime == Runtime::Docker
                && outcome != Outcome::TimedOut
                && !self.ask(query).stdout.is_empty()
        })
    }

    /// A script outside, whose arguments are the runtime and the container.
    pub(super) fn script(&self, text: &str) -> Command {
        let mut script = self.host.helpers.script(text);
        script.args([&self.runtime.to_string(), &self.name]);
        script
    }

    /// Calls the runtime with these arguments.
    pub(super) fn ask(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Report {
        let mut query = (self.host.helpers).command(self.runtime.to_string(), STEP_TIMEOUT);
        finish(query.args(arguments).start())
    }

    /// A file of the container's cgroup, by its names in version 2 and in version 1.
    pub(super) fn read_cgroup(&self, names: [&str; 2]) -> Option<String> {
        let read = |name| finish(self.read(format!("{CGROUP}/{name}")));
        let found = names.into_iter().map(read).find(Report::ok)?;
        String::from_utf8(found.stdout).ok()
    }

    /// Has the shim read a file inside. No program of the image takes part.
    pub(super) fn read(&self, path: impl AsRef<std::path::Path>) -> Child {
        let mut get = self.inside.get(path.as_ref(), Timeout::after(READ_TIMEOUT));
        let identity = self.host.spec.identity.clone();
        get.identity(identity).current_dir("/").start()
    }
}

fn change_variables<T: AsRef<OsStr>>(command: &mut Command, changes: &[(T, Option<T>)]) {
    for (name, value) in changes {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}
