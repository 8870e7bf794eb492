//! Describing a run, and starting it.

use std::ffi::OsStr;
use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bsup::Environment;
use futures_lite::future::block_on;

use crate::child::Delivery;
use crate::job::{Input, Spec, Task};
use crate::{
    Canceller, Capture, Child, Control, Error, Host, Identity, Leftovers, OnDisconnect, Pty,
    Report, Timeout,
};

/// A run to be started on a [`Host`]. It can be started any number of times.
///
/// Arguments, environment and input travel as bytes, through no shell.
#[derive(Clone)]
pub struct Command {
    pub(crate) host: Host,
    pub(crate) spec: Spec,
    /// The run to wait for, and whether it must be `ok`.
    pub(crate) after: Option<(Control, bool)>,
    pub(crate) canceller: Option<Canceller>,
}

impl Command {
    pub(crate) fn new(host: &Host, task: Task, subject: &OsStr, timeout: Timeout) -> Self {
        Self {
            host: host.clone(),
            spec: Spec::new(task, subject, timeout),
            after: None,
            canceller: None,
        }
    }

    pub(crate) fn set(&mut self, change: impl FnOnce(&mut Spec)) -> &mut Self {
        change(&mut self.spec);
        self
    }

    /// Moves the command to another host.
    pub fn host(&mut self, host: &Host) -> &mut Self {
        self.host = host.clone();
        self
    }

    /// Adds an argument.
    pub fn arg(&mut self, argument: impl AsRef<OsStr>) -> &mut Self {
        self.args([argument])
    }

    /// Adds arguments. With the environment they may take 8 MiB, which is more than Linux allows.
    pub fn args(&mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Self {
        let arguments = arguments
            .into_iter()
            .map(|argument| argument.as_ref().into());
        self.set(|spec| spec.argv.extend(arguments))
    }

    /// Who to run as. The default is [`Identity::Operator`].
    pub fn identity(&mut self, identity: Identity) -> &mut Self {
        self.set(|spec| spec.identity = identity)
    }

    /// Sets a variable.
    ///
    /// Beyond those set here, a command gets only `PATH`, `HOME`, `USER`, `LOGNAME`, `SHELL`,
    /// `LANG`, `LC_*`, `TMPDIR` and `TERM`, from its identity's environment on the target.
    ///
    /// ```
    /// # use bsup_host::{Host, Timeout};
    /// let mut env = Host::local().command("env", Timeout::NONE);
    /// assert_eq!(env.env_clear().env("MODE", "test").run()?.stdout, b"MODE=test\n");
    /// # Ok::<(), bsup_host::Error>(())
    /// ```
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Self {
        self.envs([(name, value)])
    }

    /// Sets variables.
    pub fn envs(
        &mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> &mut Self {
        for (name, value) in variables {
            self.spec.set_variable(name.as_ref(), Some(value.as_ref()));
        }
        self
    }

    /// Keeps a variable from the command.
    pub fn env_remove(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.set(|spec| spec.set_variable(name.as_ref(), None))
    }

    /// Lets one more variable through from the identity's environment on the target.
    pub fn env_pass(&mut self, name: impl AsRef<OsStr>) -> &mut Self {
        self.set(|spec| spec.pass_variable(name.as_ref()))
    }

    /// Starts from an empty environment, forgetting the variables set so far.
    pub fn env_clear(&mut self) -> &mut Self {
        self.spec.variables.clear();
        self.set(|spec| spec.environment = Environment::Empty)
    }

    /// Starts from the identity's whole environment on the target.
    pub fn env_inherit(&mut self) -> &mut Self {
        self.set(|spec| spec.environment = Environment::Inherited)
    }

    /// The working directory. The default is the caller's on this machine, and elsewhere the one
    /// that the identity starts in; an account that can't enter it starts in `/`.
    pub fn current_dir(&mut self, directory: impl Into<PathBuf>) -> &mut Self {
        self.set(|spec| spec.directory = Some(directory.into()))
    }

    /// Gives the command these bytes and then the end of its input.
    ///
    /// Without any input, a [spawned](Self::spawn) command has a pipe, and any other has none.
    pub fn input(&mut self, bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> &mut Self {
        self.set(|spec| spec.input = Some(Input::Bytes(Arc::new(bytes))))
    }

    /// Gives the command a file of this machine, which each run opens in its turn.
    ///
    /// If the file changes while it is read, the run is cancelled and never sees the end of its
    /// input.
    pub fn input_file(&mut self, path: impl Into<PathBuf>) -> &mut Self {
        self.set(|spec| spec.input = Some(Input::Path(path.into(), None)))
    }

    /// Like [`input_file`](Self::input_file), for a fleet that must all get the same content: a run
    /// of this command or of its clones does not start if the file has changed since the first.
    pub fn input_unchanged_file(&mut self, path: impl Into<PathBuf>) -> &mut Self {
        self.set(|spec| spec.input = Some(Input::Path(path.into(), Some(Arc::default()))))
    }

    /// Gives one run whatever `reader` yields, read on a thread of its own.
    ///
    /// If a read fails, the run is cancelled, and the command never sees the end of its input.
    pub fn input_reader(&mut self, reader: impl Read + Send + 'static) -> &mut Self {
        let reader = Arc::new(Mutex::new(Some(Box::new(reader) as _)));
        self.set(|spec| spec.input = Some(Input::Reader(reader)))
    }

    /// How much of stdout leaves the target. Collected output fails past 16 MiB by default.
    pub fn stdout(&mut self, capture: Capture) -> &mut Self {
        self.set(|spec| spec.capture[0] = Some(capture))
    }

    /// How much of stderr leaves the target.
    pub fn stderr(&mut self, capture: Capture) -> &mut Self {
        self.set(|spec| spec.capture[1] = Some(capture))
    }

    /// Makes stderr the same pipe as stdout, so that the two keep their true order.
    pub fn merge_stderr(&mut self, merge: bool) -> &mut Self {
        self.set(|spec| spec.merge = merge)
    }

    /// Writes stdout to a file of this machine, which appears only if the run is `ok`.
    ///
    /// After a [`get`](Host::get) it has the remote file's permissions, less writing by others.
    /// Otherwise only its owner can read it.
    pub fn save_as(&mut self, path: impl Into<PathBuf>) -> &mut Self {
        self.set(|spec| spec.save_as = Some(path.into()))
    }

    /// The time between SIGTERM and SIGKILL when the run is stopped. The default is 10 s, and
    /// zero kills at once.
    pub fn grace(&mut self, grace: Duration) -> &mut Self {
        self.set(|spec| spec.grace = grace)
    }

    /// How long descendants may hold the output after the command has ended. The default is 1 s,
    /// and the time that a slow reader holds them up is not counted.
    pub fn drain(&mut self, drain: Duration) -> &mut Self {
        self.set(|spec| spec.drain = drain)
    }

    /// What becomes of descendants when the command ends by itself.
    ///
    /// ```
    /// # use bsup_host::{Host, Leftovers, Timeout};
    /// let mut command = Host::local().command("sh", Timeout::NONE);
    /// command.args(["-c", "sleep 9 >/dev/null 2>&1 &"]).leftovers(Leftovers::Kill);
    /// assert_eq!(command.run()?.killed, Some(1));
    /// # Ok::<(), bsup_host::Error>(())
    /// ```
    pub fn leftovers(&mut self, leftovers: Leftovers) -> &mut Self {
        self.set(|spec| spec.leftovers = leftovers)
    }

    /// What becomes of the run when the controller is lost.
    pub fn on_disconnect(&mut self, choice: OnDisconnect) -> &mut Self {
        self.set(|spec| spec.on_disconnect = choice)
    }

    /// Puts the command's streams on pseudo-terminals, so that it does not buffer its output.
    pub fn pty(&mut self, pty: Pty) -> &mut Self {
        self.set(|spec| spec.pty = pty)
    }

    /// Stops the run when any one of its processes has used more CPU time than this.
    ///
    /// Nothing would hold a leftover to the limit, so this implies [`Leftovers::Kill`].
    pub fn cpu_time(&mut self, limit: Duration) -> &mut Self {
        self.set(|spec| spec.cpu_time = Some(limit))
    }

    /// Stops the run when it would have more processes at once than this, the command included.
    ///
    /// Threads and other runs don't count. It needs Linux 5.5 and implies [`Leftovers::Kill`].
    /// Unless the shim is root, the command can't gain privilege through set-id programs.
    pub fn max_procs(&mut self, limit: u32) -> &mut Self {
        self.set(|spec| spec.max_procs = Some(limit))
    }

    /// Confines the command to a directory, which needs a root shim.
    ///
    /// With [`Identity::Account`], root's shim changes the root and then becomes that account,
    /// for good. Only then is it a jail: a command that stays root can leave.
    pub fn chroot(&mut self, directory: impl Into<PathBuf>) -> &mut Self {
        self.set(|spec| spec.root = Some(directory.into()))
    }

    /// Has the shim, which must be root, become this account for good, without sudo.
    ///
    /// The command can then neither signal its supervisors nor gain privilege.
    pub fn drop_to(&mut self, account: impl Into<String>) -> &mut Self {
        self.set(|spec| spec.drop_to = Some(account.into()))
    }

    /// For a [`put`](Host::put): the file's permission bits.
    pub fn mode(&mut self, mode: u32) -> &mut Self {
        self.set(|spec| spec.mode = Some(mode))
    }

    /// For a [`put`](Host::put): the file's `USER`, `USER:GROUP` or `:GROUP`, as the target names
    /// or numbers them.
    pub fn owner(&mut self, owner: impl Into<String>) -> &mut Self {
        self.set(|spec| spec.owner = Some(owner.into()))
    }

    /// Starts only once `previous` has ended. On the same connection the request is sent ahead,
    /// so that it costs no round trip. It is skipped if that connection is lost while it waits.
    pub fn after(&mut self, previous: &Control) -> &mut Self {
        self.after = Some((previous.clone(), false));
        self
    }

    /// Like [`after`](Self::after), and skipped unless `previous` was `ok`.
    pub fn after_success(&mut self, previous: &Control) -> &mut Self {
        self.after = Some((previous.clone(), true));
        self
    }

    /// Lets `canceller` stop each run of this command.
    pub fn cancel_on(&mut self, canceller: &Canceller) -> &mut Self {
        self.canceller = Some(canceller.clone());
        self
    }

    /// Runs the command and collects its output.
    ///
    /// It is `Ok` if the command ended by itself, with any code or signal: see [`Report::ok`].
    /// With a deadline it returns within deadline + grace + 5 s of the request leaving.
    pub fn run(&self) -> Result<Report, Error> {
        self.start().wait()
    }

    /// [`run`](Self::run) as a future, for any runtime. Dropping it stops the whole tree.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use bsup_host::{Host, Timeout};
    /// # tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
    /// let sleep = Host::local().command("sleep", Timeout::NONE).arg("9").run_async();
    /// assert!(tokio::time::timeout(Duration::from_millis(10), sleep).await.is_err());
    /// # });
    /// ```
    pub fn run_async(&self) -> impl Future<Output = Result<Report, Error>> + Send + use<> {
        let command = self.clone();
        async move { command.start().wait_async().await }
    }

    /// Starts the command, collecting its output into the report, and returns at once.
    pub fn start(&self) -> Child {
        Child::start(self, Delivery::Collected)
    }

    /// Starts the command with its streams live on the [`Child`], and returns at once.
    ///
    /// Any failure, to connect or to start, ends those streams and is reported by `wait`.
    pub fn spawn(&self) -> Child {
        Child::start(self, Delivery::Live)
    }
}

/// Arguments, environment and input are left out, since they may hold secrets.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command")
            .field("host", &self.host)
            .field("program", &self.spec.argv[0])
            .finish_non_exhaustive()
    }
}

/// Runs commands in order, each only if the one before it was `ok`, and reports on all of them.
///
/// They are sent ahead, so fifty steps on one connection cost one round trip.
///
/// ```
/// # use bsup_host::{Host, Outcome, Timeout, run_chain};
/// let host = Host::local();
/// let reports = run_chain(["true", "false", "true"].map(|step| host.command(step, Timeout::NONE)));
/// assert_eq!((reports[1].code, reports[2].outcome), (Some(1), Outcome::Skipped));
/// ```
pub fn run_chain(commands: impl IntoIterator<Item = Command>) -> Vec<Report> {
    block_on(run_chain_async(commands))
}

/// [`run_chain`] as a future. Dropping it stops the running step and starts no other.
pub async fn run_chain_async(commands: impl IntoIterator<Item = Command>) -> Vec<Report> {
    let mut steps: Vec<Child> = Vec::new();
    for mut command in commands {
        if let Some(previous) = steps.last() {
            command.after_success(previous.control());
        }
        steps.push(command.start());
    }
    // The last step first, so that the caller is woken once.
    let mut reports = Vec::with_capacity(steps.len());
    for step in steps.iter_mut().rev() {
        reports.push(step.wait_async().await.unwrap_or_else(Error::into_report));
    }
    reports.reverse();
    reports
}
