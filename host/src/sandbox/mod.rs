//! Running untrusted code in a locked-down container, for evidence of how it ended.
//!
//! The shim is the container's first process, so the image needs nothing, not even a shell. If no
//! container can be had, the command is not run in any other way.
//!
//! ```no_run
//! use bsup_host::Host;
//! use bsup_host::sandbox::Status;
//!
//! let evidence = Host::local()
//!     .sandbox("python:3.13-slim", "submissions/42")
//!     .task_id("42")
//!     .run(["python", "-m", "unittest"]);
//! if evidence.status() != Status::Pass {
//!     eprintln!("{}", evidence.sentence());
//! }
//! println!("{}", serde_json::to_string(&evidence)?);
//! # Ok::<(), serde_json::Error>(())
//! ```

mod container;
mod evidence;
mod inspection;
mod limits;
mod runtime;
mod site;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

use crate::{Canceller, Command, ErrorKind, Failure, Host, Identity, Leftovers, Outcome, Report};
use container::{Container, Unfit};
pub use evidence::{Evidence, Status};
pub use limits::Limits;
pub use runtime::Runtime;
use site::Site;

/// A container to be made on a [`Host`]. Each [`run`](Self::run) gets a new one.
#[derive(Clone, Debug)]
pub struct Sandbox {
    host: Host,
    identity: Identity,
    image: String,
    code: PathBuf,
    task_id: Option<String>,
    runtime: Option<Runtime>,
    network: bool,
    limits: Limits,
    canceller: Canceller,
}

/// Why a command was not run: the report that stands for it.
type Refusal = Box<Report>;

impl Host {
    /// A sandbox made from `image`, whose working directory is the folder `code`, read-only.
    ///
    /// Both must be on this host already: nothing is pulled or copied.
    pub fn sandbox(&self, image: impl Into<String>, code: impl Into<PathBuf>) -> Sandbox {
        Sandbox {
            host: self.clone(),
            identity: Identity::Operator,
            image: image.into(),
            code: code.into(),
            task_id: None,
            runtime: None,
            network: false,
            limits: Limits::default(),
            canceller: Canceller::new(),
        }
    }

    /// A command whose stdout is one line: the runtime that answers here, or `unverified`.
    pub fn sandbox_tier(&self) -> Command {
        let mut command = site::script(self, &Identity::Operator, runtime::TIER, site::PATIENCE);
        command.args(Runtime::ALL.map(|runtime| runtime.to_string()));
        // Rootless Podman starts a process that would stay for good.
        command.leftovers(Leftovers::Kill).drain(Duration::ZERO);
        command
    }
}

impl Sandbox {
    /// A name for the work, which the evidence repeats.
    pub fn task_id(&mut self, id: impl Into<String>) -> &mut Self {
        self.task_id = Some(id.into());
        self
    }

    /// Who calls the runtime. It has no bearing on the user inside the container.
    pub fn identity(&mut self, identity: Identity) -> &mut Self {
        self.identity = identity;
        self
    }

    /// Uses only this runtime. The default is the first that answers: Docker, then Podman.
    pub fn runtime(&mut self, runtime: Runtime) -> &mut Self {
        self.runtime = Some(runtime);
        self
    }

    /// Joins the runtime's bridge network. The default is loopback only.
    pub fn network(&mut self, network: bool) -> &mut Self {
        self.network = network;
        self
    }

    /// Replaces the default limits.
    pub fn limits(&mut self, limits: Limits) -> &mut Self {
        self.limits = limits;
        self
    }

    /// Replaces the default deadline of 5 minutes. There is no grace.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.limits.timeout = timeout;
        self
    }

    /// Lets `canceller` stop each run. Its container is still removed.
    pub fn cancel_on(&mut self, canceller: &Canceller) -> &mut Self {
        self.canceller = canceller.clone();
        self
    }

    /// Runs a program with its arguments in a new container, and removes the container.
    ///
    /// Whatever goes wrong is in the evidence, as [`Status::Unverified`].
    pub fn run(&self, argv: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Evidence {
        let argv: Vec<OsString> = argv.into_iter().map(|word| word.as_ref().into()).collect();
        let mut evidence = Evidence::pending(self, &argv);
        if let Err(refusal) = self.try_run(&argv, &mut evidence) {
            evidence.report = *refusal;
        }
        evidence
    }

    /// What is wrong with the settings, whatever the host. [`run`](Self::run) checks this too.
    pub fn check(&self) -> Result<(), Failure> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
        let reason = if !self
            .image
            .starts_with(|c: char| c.is_ascii_alphanumeric() || c == '[')
            || !self.image.chars().all(is_plain)
        {
            format!(
                "{:?} can't name an image; give a name such as debian:12, or an id",
                self.image
            )
        } else if self.code.as_os_str().is_empty() {
            "the code's folder has an empty name; name one, such as .".into()
        } else if let Some(fault) = self.limits.fault() {
            fault.into()
        } else {
            return Ok(());
        };
        Err(Failure::new(ErrorKind::InvalidRequest, reason))
    }

    fn try_run(&self, argv: &[OsString], evidence: &mut Evidence) -> Result<(), Refusal> {
        self.check().map_err(|failure| self.refusal(failure))?;
        let (program, arguments) = argv.split_first().ok_or_else(|| {
            let reason = "the command is empty; name a program";
            self.refusal(Failure::new(ErrorKind::InvalidRequest, reason))
        })?;
        let mut site = Site::survey(self)?;
        let mut silences = Vec::new();
        for runtime in self.runtime.map_or(Runtime::ALL.into(), |only| vec![only]) {
            if !site.has(runtime) {
                silences.push(format!("{runtime} is not installed"));
                continue;
            }
            let mut volumes = Vec::new();
            let unfit = loop {
                let container = Container::new(self, &site, runtime, &volumes);
                let vetted = container.start(&mut site);
                if let Ok(inspection) = &vetted {
                    container.execute(inspection, program, arguments, evidence);
                }
                if !matches!(vetted, Err(Unfit::Silent(_))) {
                    container.remove(evidence);
                }
                match vetted {
                    Ok(_) => return Ok(()),
                    Err(Unfit::Volumes(found)) if volumes.is_empty() && evidence.removed() => {
                        volumes = found
                    }
                    Err(unfit) => break unfit,
                }
            };
            match unfit {
                Unfit::Silent(silence) => silences.push(silence),
                Unfit::Volumes(found) => {
                    let reason = format!(
                        "{runtime} gave the container writable volumes at {found:?}; use an image without them"
                    );
                    return Err(self.refusal(Failure::new(ErrorKind::Unsupported, reason)));
                }
                Unfit::Refused(refusal) => return Err(refusal),
            }
        }
        let reason = format!(
            "no container runtime answers: {}; install or start Docker or Podman, or use an account that may call it",
            silences.join(", and ")
        );
        Err(self.refusal(Failure::new(ErrorKind::Unsupported, reason)))
    }

    fn refusal(&self, failure: Failure) -> Refusal {
        let host = self.host.name();
        let failure = Failure::new(failure.kind, format!("{host}: {failure}"));
        Box::new(Report::new(host, Outcome::Refused, Some(failure)))
    }
}
