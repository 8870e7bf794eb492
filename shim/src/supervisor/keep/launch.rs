//! Turning a request into a running command.

use core::convert::Infallible;
use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

use crate::sys::{stderr, stdin, stdout};
use bsup::{Action, Environment, Field, Request, Step, fields};
use rustix::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use rustix::io::Errno;
use rustix::process::{Gid, Signal, Uid, chdir, chroot, set_parent_process_death_signal, setsid};
use rustix::thread::{set_no_new_privs, set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::{During, Failure, Post, transfer};
use crate::orders::{self, Descriptors};
use crate::sys::{self, Board, Mapping};
use crate::text::{Path, number};

const BASIC_VARIABLES: &[u8] = b"PATH HOME USER LOGNAME SHELL LANG TMPDIR TERM";

/// Where to look for a program when the command has no `PATH`.
const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";

/// Room for a transfer's buffer and a few paths. Nothing that runs there recurses deeply.
pub const STACK_SIZE: usize = 128 * 1024;

/// Everything that the command's process needs before it executes the program.
pub struct Launch<'a> {
    request: &'a Request,
    board: &'a Board,
    text: &'a [u8],
    arguments: &'a [usize],
    environment: &'a [usize],
    search_path: &'a [u8],
    groups: Mapping<Gid>,
    streams: [RawFd; 3],
    /// Where to send the listener for forks.
    courier: Option<RawFd>,
}

/// The keeper's copies of descriptors, to be closed once the command's process has its own.
pub struct Handles {
    pub streams: [OwnedFd; 3],
    /// The keeper's end and the command's end of [`Launch::courier`].
    pub courier: Option<(OwnedFd, OwnedFd)>,
}

fn name_of(variable: &CStr) -> &[u8] {
    variable
        .to_bytes()
        .split(|&byte| byte == b'=')
        .next()
        .unwrap_or_default()
}

impl<'a> Launch<'a> {
    /// `fds` are those of [`Order::Start`](orders::Order::Start). The last is left in `input`.
    pub fn prepare<'board: 'a>(
        post: &Post<'board>,
        request: &'a Request,
        fds: Descriptors,
        input: &mut Option<OwnedFd>,
        text: &'a mut Mapping<u8>,
        table: &'a mut Mapping<usize>,
    ) -> Result<(Self, Handles), Failure> {
        let mut fds = fds.into_iter();
        let mut next = || fds.next().ok_or((Step::Streams, Errno::MFILE));
        let (text_file, streams) = (next()?, [next()?, next()?, next()?]);
        *input = fds.next();

        text.fit(request.text_len as usize).during(Step::Request)?;
        let len = rustix::io::pread(&text_file, &mut text[..], 0).during(Step::Request)?;
        let text = text.get(..len).unwrap_or_default();
        let inherited = post.settings.environment;
        table
            .fit(fields(text).count() + inherited.count() + 2)
            .during(Step::Request)?;

        let mut used = 0;
        let mut push = |string: Option<&CStr>| {
            table[used] = string.map_or(0, |string| string.as_ptr() as usize);
            used += 1;
            used
        };
        for argument in strings(text, Field::Argument) {
            push(Some(argument));
        }
        let split = push(None);
        let mut search_path = DEFAULT_PATH;
        let passed = inherited.filter(|variable| passes(name_of(variable), request, text));
        for variable in passed
            .map(|variable| variable as &CStr)
            .chain(strings(text, Field::Variable))
        {
            let bytes = variable.to_bytes();
            search_path = bytes.strip_prefix(b"PATH=").unwrap_or(search_path);
            if name_of(variable).len() < bytes.len() {
                push(Some(variable));
            }
        }
        push(None);
        let (arguments, environment) = table.split_at(split);

        let mut groups = Mapping::new(strings(text, Field::Group).count()).during(Step::Request)?;
        for (group, digits) in groups.iter_mut().zip(strings(text, Field::Group)) {
            let id = number(digits.to_bytes()).ok_or((Step::Account, Errno::INVAL))?;
            *group = Gid::from_raw_unchecked(id);
        }
        let courier = request.max_procs.map(|_| orders::sockets());
        let courier = courier.transpose().during(Step::ProcessLimit)?;
        let launch = Self {
            request,
            board: post.board,
            text,
            arguments,
            environment,
            search_path,
            groups,
            streams: streams.each_ref().map(AsRawFd::as_raw_fd),
            courier: courier.as_ref().map(|(_, theirs)| theirs.as_raw_fd()),
        };
        post.board.failure.store(0, Relaxed);
        Ok((launch, Handles { streams, courier }))
    }

    /// Runs in the command's process. A failure is left on the board for the keeper.
    pub fn become_command(&self) {
        if let Err((step, errno)) = self.try_become_command() {
            let failure = (step as u32) << 16 | errno.raw_os_error() as u32;
            self.board.failure.store(failure, Relaxed);
            sys::exit(127);
        }
    }

    fn try_become_command(&self) -> Result<(), Failure> {
        setsid().during(Step::Fork)?;
        if let Some(courier) = self.courier {
            limit_forks(courier).during(Step::ProcessLimit)?;
        }
        let executes = self.request.action == Action::Execute;
        // Every other descriptor closes on exec.
        sys::keep_only(self.streams, !executes).during(Step::Streams)?;
        if let Some(root) = self.first(Field::Root) {
            chroot(root)
                .and_then(|()| chdir(c"/"))
                .during(Step::Chroot)?;
        }
        if executes && self.request.uid.or(self.request.gid).is_some() {
            self.change_account().during(Step::Account)?;
        }
        if let Some(directory) = self.first(Field::Directory) {
            chdir(directory).during(Step::Directory)?;
        }
        let _ = self.first(Field::PreferredDirectory).map(chdir);
        // For when the keeper and the guard are both killed. A change of account clears it.
        let _ = set_parent_process_death_signal(Some(Signal::KILL));
        let subject = self
            .first(Field::Argument)
            .ok_or((Step::Request, Errno::INVAL))?;
        match self.request.action {
            Action::Execute => self.execute(subject).map(drop).during(Step::Execute),
            Action::Put => transfer::put(subject, self.request, self.board),
            Action::Get => transfer::get(subject, self.board),
        }
    }

    fn first(&self, field: Field) -> Option<&CStr> {
        strings(self.text, field).next()
    }

    fn change_account(&self) -> Result<(), Errno> {
        let (uid, gid) = self.request.uid.zip(self.request.gid).ok_or(Errno::INVAL)?;
        let (uid, gid) = (Uid::from_raw_unchecked(uid), Gid::from_raw_unchecked(gid));
        set_thread_groups(&self.groups)?;
        for stream in [stdin(), stdout(), stderr()] {
            // Lets the command open /dev/stdout and the like.
            let _ = rustix::fs::fchown(stream, Some(uid), Some(gid));
        }
        set_thread_res_gid(gid, gid, gid)?;
        set_thread_res_uid(uid, uid, uid)?;
        set_no_new_privs(true)
    }

    /// Looks the program up as execvp(3) does, but never falls back to a shell.
    fn execute(&self, program: &CStr) -> Result<Infallible, Errno> {
        sys::unblock_signals();
        let attempt = |path: &CStr| sys::execute(path, self.arguments, self.environment);
        if program.is_empty() || program.to_bytes().iter().any(|&byte| byte == b'/') {
            return Err(attempt(program));
        }
        let mut reason = Errno::NOENT;
        for directory in self.search_path.split(|&byte| byte == b':') {
            let directory = if directory.is_empty() {
                b"."
            } else {
                directory
            };
            let mut path = Path::new();
            let path = path
                .push(directory)
                .push(b"/")
                .push(program.to_bytes())
                .finish();
            match attempt(path) {
                Errno::NOENT | Errno::NOTDIR => {}
                // A directory that this account can't search hides no program from it.
                Errno::ACCESS if rustix::fs::access(path, rustix::fs::Access::EXISTS).is_err() => {}
                Errno::ACCESS => reason = Errno::ACCESS,
                other => return Err(other),
            }
        }
        Err(reason)
    }
}

fn strings(text: &[u8], wanted: Field) -> impl Iterator<Item = &CStr> {
    // Arguments come last, and there may be a great many.
    let relevant =
        move |(field, _): &(Field, _)| wanted == Field::Argument || *field != Field::Argument;
    let found = fields(text).take_while(relevant);
    found.filter_map(move |(field, string)| (field == wanted).then_some(string))
}

/// Whether a variable of the shim's own reaches the command.
fn passes(name: &[u8], request: &Request, text: &[u8]) -> bool {
    let named_as = |field| strings(text, field).any(|string| name_of(string) == name);
    let by_default = match request.environment {
        Environment::Empty => false,
        Environment::Inherited => true,
        Environment::Basic => {
            name.starts_with(b"LC_") || BASIC_VARIABLES.split(|&b| b == b' ').any(|b| b == name)
        }
    };
    (by_default || named_as(Field::Passed)) && !named_as(Field::Variable)
}

fn limit_forks(courier: RawFd) -> Result<(), Errno> {
    let listener = match sys::seccomp::intercept_forks() {
        // Without CAP_SYS_ADMIN, a filter is only for a process that can gain no privilege.
        Err(Errno::ACCESS) => set_no_new_privs(true).and_then(|()| sys::seccomp::intercept_forks()),
        intercepted => intercepted,
    }?;
    sys::keep_only([courier; 3], false)?;
    orders::send(stdin(), b".", &[listener.as_fd()])
}
