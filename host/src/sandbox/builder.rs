//! Describing a sandbox, and running a command in it.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use super::evidence::Evidence;
use super::helper::Helpers;
use super::limits::Limits;
use super::run::run;
use super::runtime::Runtime;
use super::spec::Spec;
use crate::request::Word;
use crate::{Canceller, Command, ErrorKind, Failure, Host, Identity, Timeout};

/// A container to be made on a [`Host`]. Each [`run`](Self::run) gets a new one.
#[derive(Clone)]
#[must_use = "a sandbox does nothing until it is run"]
pub struct Sandbox {
    spec: Spec,
    /// It is kept apart from the limits, so that replacing those does not undo it.
    timeout: Option<Duration>,
}

impl Host {
    /// A sandbox made from `image`, whose working directory is the folder `code`, read-only.
    ///
    /// Both must be on this host already: nothing is pulled or copied.
    pub fn sandbox(&self, image: impl Into<String>, code: impl Into<PathBuf>) -> Sandbox {
        let spec = Spec {
            host: self.clone(),
            identity: Identity::Operator,
            image: image.into(),
            code: code.into(),
            task_id: None,
            runtime: None,
            network: false,
            limits: Limits::default(),
            variables: Vec::new(),
            input_holder: self.command("true", Timeout::NONE),
            cancellers: Vec::new(),
        };
        Sandbox {
            spec,
            timeout: None,
        }
    }

    /// A command whose stdout is one line: the runtime that answers here, or `unverified`.
    pub fn sandbox_tier(&self) -> Command {
        Runtime::first_to_answer(&Helpers {
            host: self.clone(),
            identity: Identity::Operator,
        })
    }
}

impl Sandbox {
    /// A name for the work, which the evidence repeats.
    pub fn task_id(&mut self, id: impl Into<String>) -> &mut Self {
        self.spec.task_id = Some(id.into());
        self
    }

    /// Who calls the runtime. It has no bearing on the user inside the container.
    pub fn identity(&mut self, identity: Identity) -> &mut Self {
        self.spec.identity = identity;
        self
    }

    /// Uses only this runtime. The default is the first that answers: Docker, then Podman.
    pub fn runtime(&mut self, runtime: Runtime) -> &mut Self {
        self.spec.runtime = Some(runtime);
        self
    }

    /// Joins the runtime's bridge network. The default is loopback only.
    pub fn network(&mut self, network: bool) -> &mut Self {
        self.spec.network = network;
        self
    }

    /// Replaces the default limits. A [`timeout`](Self::timeout), set before or after, still holds.
    pub fn limits(&mut self, limits: Limits) -> &mut Self {
        self.spec.limits = limits;
        self.spec.limits.timeout = self.timeout.unwrap_or(limits.timeout);
        self
    }

    /// Replaces the deadline in the limits, which is 5 minutes by default. There is no grace.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.timeout = Some(timeout);
        self.spec.limits.timeout = timeout;
        self
    }

    /// Sets a variable, on top of the image's. The runtime never sees it, and the evidence omits it.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        let variable = (Word::new(name), Some(Word::new(value)));
        self.spec.variables.push(variable);
        self
    }

    /// Sets variables.
    pub fn envs(
        &mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> &mut Self {
        for (name, value) in variables {
            self.env(name, value);
        }
        self
    }

    /// Keeps one of the image's variables from the command.
    pub fn env_remove(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.spec.variables.push((Word::new(name), None));
        self
    }

    /// Gives the command these bytes and then the end of its input. By default it has none.
    pub fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.spec.input_holder.input(bytes);
        self
    }

    /// Gives the command a file of this machine, as [`Command::input_file`] does.
    pub fn input_file(&mut self, path: impl Into<PathBuf>) -> &mut Self {
        self.spec.input_holder.input_file(path);
        self
    }

    /// Gives one run whatever `reader` yields. If a read fails, the run is unverified.
    pub fn input_reader(&mut self, reader: impl Read + Send + 'static) -> &mut Self {
        self.spec.input_holder.input_reader(reader);
        self
    }

    /// Gives the command the input that `other` has, of whatever kind, and nothing else of it.
    pub fn input_like(&mut self, other: &Command) -> &mut Self {
        self.spec.input_holder = other.clone();
        self
    }

    /// Lets `canceller` stop each run, as well as any that was given before. The container is still
    /// removed.
    pub fn cancel_on(&mut self, canceller: &Canceller) -> &mut Self {
        self.spec.cancellers.push(canceller.clone());
        self
    }

    /// What is wrong with the settings, whatever the host. [`run`](Self::run) checks this too.
    pub fn check(&self) -> Result<(), Failure> {
        self.spec.check()
    }

    /// Runs a program with its arguments in a new container, and removes the container.
    ///
    /// Whatever goes wrong is in the evidence, as [`Status::Unverified`](super::Status::Unverified).
    pub fn run(&self, argv: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Evidence {
        run(&self.spec, &owned(argv))
    }

    /// [`run`](Self::run) as a future, for any runtime. Dropping it stops the command, and the
    /// container is then removed in the background.
    pub fn run_async<A: IntoIterator<Item: AsRef<OsStr>>>(
        &self,
        argv: A,
    ) -> impl Future<Output = Evidence> + Send + use<A> {
        run_on_thread(self.spec.clone(), owned(argv))
    }
}

fn owned(argv: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Vec<OsString> {
    argv.into_iter().map(|word| word.as_ref().into()).collect()
}

/// A run has a thread of its own, since a container that is half made when the future is dropped
/// must still be waited for and removed.
async fn run_on_thread(mut spec: Spec, argv: Vec<OsString>) -> Evidence {
    struct KillOnDrop(Canceller);
    impl Drop for KillOnDrop {
        fn drop(&mut self) {
            self.0.kill();
        }
    }

    let guard = KillOnDrop(Canceller::new());
    spec.cancellers.push(guard.0.clone());
    let work = (spec.clone(), argv.clone());
    // The task never waits, so it is never scheduled a second time.
    let (runnable, task) = async_task::spawn(async move { run(&work.0, &work.1) }, |_| ());
    let thread = std::thread::Builder::new().name("bsup-sandbox".into());
    match thread.spawn(|| runnable.run()) {
        Ok(_) => task.await,
        Err(error) => {
            let reason = format!("can't start a thread here: {error}; run fewer at once");
            let mut evidence = Evidence::pending(&spec, &argv);
            evidence.report = *spec.refusal(ErrorKind::Start, reason);
            evidence
        }
    }
}

/// The environment and the input are left out, since they may hold secrets.
impl fmt::Debug for Sandbox {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sandbox")
            .field("host", &self.spec.host)
            .field("image", &self.spec.image)
            .field("code", &self.spec.code)
            .field("limits", &self.spec.limits)
            .finish_non_exhaustive()
    }
}
