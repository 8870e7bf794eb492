//! Describing a run, and starting it.

use std::ffi::OsStr;
use std::fmt;
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::block_on;

use super::start::Delivery;
use super::{Canceller, Child, Control, Host, Redirect};
use crate::driver::{FileVersion, InputSource};
use crate::report::{Error, Report};
use crate::request::{
    Action, Capture, Environment, Identity, JobStep, Leftovers, OnDisconnect, Program, Pty, Put,
    Request, Variable, Word, program_setters,
};

/// A [`Request`] for one [`Host`], with its input and the places for its output. It can be started
/// any number of times.
///
/// Arguments, environment and input travel as bytes, through no shell. An option that does not fit
/// the command, such as an argument for a put, makes it fail without starting.
#[derive(Clone)]
#[must_use = "a command does nothing until it is run"]
pub struct Command {
    pub(crate) host: Host,
    pub(crate) request: Request,
    pub(crate) input: Option<InputSource>,
    pub(crate) save_as: Option<PathBuf>,
    /// For stdout and stderr.
    pub(crate) redirects: [Option<Redirect>; 2],
    /// The run to wait for, and whether it must be `ok`.
    pub(crate) after: Option<(Control, bool)>,
    pub(crate) cancellers: Vec<Canceller>,
    /// The first option that was set and does not fit the action.
    pub(crate) misfit: Option<&'static str>,
    pub(crate) job: Option<JobStep>,
    pub(crate) detached: bool,
    pub(crate) progress: Option<crate::Progress>,
}

/// A file of this machine that every run must find as the first run did. Clones are the same.
#[derive(Clone, Debug)]
pub struct UnchangedFile {
    path: PathBuf,
    first: Arc<OnceLock<FileVersion>>,
}

impl UnchangedFile {
    /// The file at `path`, which is not opened yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            first: Arc::default(),
        }
    }
}

impl Command {
    pub(super) fn new(host: &Host, request: Request) -> Self {
        Self {
            host: host.clone(),
            request,
            input: None,
            save_as: None,
            redirects: [None, None],
            after: None,
            cancellers: Vec::new(),
            misfit: None,
            job: None,
            detached: false,
            progress: None,
        }
    }

    fn set_program(&mut self, what: &'static str, change: impl FnOnce(&mut Program)) -> &mut Self {
        match &mut self.request.action {
            Action::Execute(program) => change(program),
            _ => self.misfit = self.misfit.or(Some(what)),
        }
        self
    }

    fn set_put(&mut self, what: &'static str, change: impl FnOnce(&mut Put)) -> &mut Self {
        match &mut self.request.action {
            Action::Put(put) => change(put),
            _ => self.misfit = self.misfit.or(Some(what)),
        }
        self
    }

    fn set_variable(&mut self, name: impl AsRef<OsStr>, change: Variable) -> &mut Self {
        let variable = (Word::new(name), change);
        self.set_program("a variable", |program| program.variables.push(variable))
    }

    program_setters!();

    /// The request as it stands.
    pub fn request(&self) -> &Request {
        &self.request
    }

    /// Moves the command to another host.
    pub fn host(&mut self, host: &Host) -> &mut Self {
        self.host = host.clone();
        self
    }

    /// Who to run as. The default is [`Identity::Operator`].
    pub fn identity(&mut self, identity: Identity) -> &mut Self {
        self.request.identity = identity;
        self
    }

    /// The working directory. The default is the caller's on this machine, and elsewhere the one
    /// that the identity starts in; an account that can't enter it starts in `/`.
    pub fn current_dir(&mut self, directory: impl Into<PathBuf>) -> &mut Self {
        self.request.directory = Some(Word::new(directory.into()));
        self
    }

    /// Gives the command these bytes and then the end of its input.
    ///
    /// Without any input, a [spawned](Self::spawn) command has a pipe, and any other has none.
    pub fn input(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.input_shared(bytes.as_ref().to_vec())
    }

    /// Like [`input`](Self::input), without copying the bytes.
    pub fn input_shared(&mut self, bytes: impl AsRef<[u8]> + Send + 'static) -> &mut Self {
        self.input = Some(InputSource::Bytes(Bytes::from_owner(bytes)));
        self
    }

    /// Like [`input_shared`](Self::input_shared), for bytes that stand for a file with the
    /// permissions `mode`. A [put](Host::put) gives those to a file that is new.
    pub fn input_like_file(
        &mut self,
        bytes: impl AsRef<[u8]> + Send + 'static,
        mode: u32,
    ) -> &mut Self {
        self.input = Some(InputSource::Copied(Bytes::from_owner(bytes), mode & 0o777));
        self
    }

    /// Gives the command a file of this machine, which each run opens in its turn.
    ///
    /// If the file changes while it is read, the run is cancelled and never sees the end of its
    /// input.
    pub fn input_file(&mut self, path: impl Into<PathBuf>) -> &mut Self {
        self.input = Some(InputSource::Path(path.into(), None));
        self
    }

    /// Like [`input_file`](Self::input_file), for a fleet that must all get the same content: a run
    /// of this command or of its clones does not start if the file has changed since the first.
    pub fn input_unchanged_file(&mut self, path: impl Into<PathBuf>) -> &mut Self {
        self.input_unchanged(&UnchangedFile::new(path))
    }

    /// Like [`input_unchanged_file`](Self::input_unchanged_file), for any commands that share `file`.
    pub fn input_unchanged(&mut self, file: &UnchangedFile) -> &mut Self {
        self.input = Some(InputSource::Path(
            file.path.clone(),
            Some(Arc::clone(&file.first)),
        ));
        self
    }

    /// Gives one run whatever `reader` yields, read on a thread of its own.
    ///
    /// If a read fails, the run is cancelled, and the command never sees the end of its input.
    pub fn input_reader(&mut self, reader: impl Read + Send + 'static) -> &mut Self {
        let reader = Arc::new(Mutex::new(Some(Box::new(reader) as _)));
        self.input = Some(InputSource::Reader(reader));
        self
    }

    /// How much of stdout leaves the target.
    ///
    /// By default the first 16 MiB are collected. The rest is dropped and counted: the command runs
    /// on, and its result is not `ok`.
    pub fn stdout(&mut self, capture: Capture) -> &mut Self {
        if let Action::Get(get) = &mut self.request.action {
            get.capture = Some(capture);
            return self;
        }
        self.set_program("stdout", |program| program.stdout = Some(capture))
    }

    /// Sends stdout elsewhere as it arrives, in place of the report or the [`Child`].
    pub fn stdout_to(&mut self, redirect: Redirect) -> &mut Self {
        self.redirects[0] = Some(redirect);
        self
    }

    /// The same for stderr.
    pub fn stderr_to(&mut self, redirect: Redirect) -> &mut Self {
        self.redirects[1] = Some(redirect);
        self
    }

    /// Writes stdout to a file of this machine, which appears only if the run is `ok`.
    ///
    /// After a [`get`](Host::get) it has the remote file's permissions, less writing by others.
    /// Otherwise only its owner can read it.
    pub fn save_as(&mut self, path: impl Into<PathBuf>) -> &mut Self {
        self.save_as = Some(path.into());
        self
    }

    /// The time between SIGTERM and SIGKILL when the run is stopped. The default is 10 s, and
    /// zero kills at once.
    pub fn grace(&mut self, grace: Duration) -> &mut Self {
        self.request.grace = Some(grace);
        self
    }

    /// What becomes of the run when the controller is lost.
    pub fn on_disconnect(&mut self, choice: OnDisconnect) -> &mut Self {
        self.request.on_disconnect = Some(choice);
        self
    }

    /// For a [`put`](Host::put): the file's permission bits.
    pub fn mode(&mut self, mode: u32) -> &mut Self {
        self.set_put("a mode", |put| put.mode = Some(mode))
    }

    /// For a [`put`](Host::put) or a [`sync`](Host::sync): the `USER`, `USER:GROUP` or `:GROUP`, as the target names
    /// or numbers them.
    pub fn owner(&mut self, owner: impl Into<String>) -> &mut Self {
        if let Action::Sync(sync) = &mut self.request.action {
            sync.owner = Some(owner.into());
            return self;
        }
        self.set_put("an owner", |put| put.owner = Some(owner.into()))
    }

    /// For a [`put`](Host::put): overwrites the file once all of the data has arrived, and does not
    /// rename over it. That suits a bind mount, a file with hard links or one in a closed folder.
    /// Readers may see it half written.
    pub fn in_place(&mut self, in_place: bool) -> &mut Self {
        self.set_put("overwriting in place", |put| put.in_place = in_place)
    }

    /// Adds the files and bytes that each run copies to `progress`. A program copies none.
    pub fn progress(&mut self, progress: &crate::Progress) -> &mut Self {
        self.progress = Some(progress.clone());
        self
    }

    /// Starts only once `previous` has ended, and any run that it was itself to come after. On the
    /// same connection the request is sent ahead, so that it costs no round trip.
    ///
    /// It is skipped if nobody knows whether `previous` has ended.
    pub fn after(&mut self, previous: &Control) -> &mut Self {
        self.after = Some((previous.clone(), false));
        self
    }

    /// Like [`after`](Self::after), and skipped unless `previous` was `ok`.
    pub fn after_success(&mut self, previous: &Control) -> &mut Self {
        self.after = Some((previous.clone(), true));
        self
    }

    /// Makes each run a part of a [`Job`](crate::Job), in place of the host's own.
    pub fn job(&mut self, step: impl Into<JobStep>) -> &mut Self {
        self.job = Some(step.into());
        self
    }

    /// Has the run end here, as [`Running`](crate::Outcome::Running), as soon as the target has
    /// started it and holds all of its input. A step of a chain need only be held.
    ///
    /// The target keeps its output and result for [`Host::attach`].
    pub fn detach(&mut self, detach: bool) -> &mut Self {
        self.detached = detach;
        self
    }

    /// Lets `canceller` stop each run of this command, as well as any that was given before.
    pub fn cancel_on(&mut self, canceller: &Canceller) -> &mut Self {
        self.cancellers.push(canceller.clone());
        self
    }

    /// Runs the command and collects its output.
    ///
    /// It is `Ok` if the command ended by itself, with any code or signal: see [`Report::success`].
    /// With a deadline it returns within deadline + grace + 5 s of the command's start, or
    /// later only while output is still arriving.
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

    /// Runs the command, and returns its stdout exactly, with any final newline.
    ///
    /// It is an error unless the run is `ok` and the output is UTF-8.
    ///
    /// ```
    /// # use bsup_host::{Host, Timeout};
    /// assert_eq!(Host::local().command("uname", Timeout::NONE).read()?, "Linux\n");
    /// assert!(Host::local().command("false", Timeout::NONE).read().is_err());
    /// # Ok::<(), bsup_host::Error>(())
    /// ```
    pub fn read(&self) -> Result<String, Error> {
        block_on(self.read_async())
    }

    /// [`read`](Self::read) as a future. Dropping it stops the whole tree.
    pub fn read_async(&self) -> impl Future<Output = Result<String, Error>> + Send + use<> {
        let (readable, run) = (self.check_stdout_is_free(), self.run_async());
        async move {
            readable?;
            run.await?.into_text()
        }
    }

    /// Starts the command, collecting its output into the report, and returns at once.
    pub fn start(&self) -> Child {
        Child::start(self, Delivery::COLLECTED)
    }

    /// Starts the command with its streams live on the [`Child`], and returns at once.
    ///
    /// Any failure, to connect or to start, ends those streams in an error and is reported by `wait`.
    pub fn spawn(&self) -> Child {
        Child::start(self, Delivery::LIVE)
    }
}

/// Arguments, environment and input are left out, since they may hold secrets.
impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command")
            .field("host", &self.host)
            .field("request", &self.request)
            .finish_non_exhaustive()
    }
}
