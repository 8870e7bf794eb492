//! Turning a request into a running command.

use core::convert::Infallible;
use core::ffi::CStr;
use core::sync::atomic::Ordering::Relaxed;

use bsup::{Action, Environment, Field, Request, Step, fields};
use rustix::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use rustix::io::Errno;
use rustix::process::{
    Gid, Pid, Signal, Uid, chdir, chroot, set_parent_process_death_signal, setsid,
};
use rustix::thread::{set_no_new_privs, set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::{During, Failure, transfer};
use crate::sys::packets::{self, Descriptors};
use crate::sys::{self, Board, Mapping, Strings, stderr, stdin, stdout};
use crate::text::{Path, number};

const BASIC_VARIABLES: &[u8] = b"PATH HOME USER LOGNAME SHELL LANG TMPDIR TERM";

/// Where to look for a program when the command has no `PATH`.
const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";

/// Linux's limit on supplementary groups.
const MAX_GROUPS: usize = 65536;

/// Room for a transfer's buffer and a few paths. Nothing that runs there recurses deeply.
const STACK_SIZE: usize = 128 * 1024;

/// The memory that a launch needs, kept from one run to the next.
pub struct Workspace {
    text: Mapping<u8>,
    /// The addresses of the environment's strings, a zero, those of the arguments, and a zero.
    table: Mapping<usize>,
    groups: Mapping<Gid>,
    stack: Mapping<u8>,
}

/// Everything that the command's process needs before it executes the program.
struct Launch<'a> {
    request: &'a Request,
    board: &'static Board,
    text: &'a [u8],
    environment: &'a [usize],
    arguments: &'a [usize],
    search_path: &'a [u8],
    groups: &'a [Gid],
    streams: [RawFd; 3],
    /// Where to send the listener for forks.
    courier: Option<RawFd>,
}

fn name_of(variable: &CStr) -> &[u8] {
    variable
        .to_bytes()
        .split(|&byte| byte == b'=')
        .next()
        .unwrap_or_default()
}

impl Workspace {
    pub const EMPTY: Self = Self {
        text: Mapping::EMPTY,
        table: Mapping::EMPTY,
        groups: Mapping::EMPTY,
        stack: Mapping::EMPTY,
    };

    /// Makes room for a request. A small one gives back the memory of a large one.
    pub fn fit(&mut self, text_len: usize, inherited: Strings) -> Result<(), Errno> {
        self.text.fit(text_len)?;
        // Each string takes at least two bytes.
        self.table.fit(text_len / 2 + inherited.count() + 2)?;
        self.groups.fit(MAX_GROUPS)?;
        self.stack.fit(STACK_SIZE)
    }

    /// Starts the command, and has `watch` follow it.
    ///
    /// `fds` hold the request's text and the three streams, then any courier. They are closed as
    /// soon as the command's process has its own.
    pub fn launch(
        &mut self,
        request: &Request,
        board: &'static Board,
        inherited: Strings,
        fds: Descriptors,
        watch: &mut dyn FnMut(Pid),
    ) -> Result<(), Failure> {
        let [text_file, streams @ ..] = fds
            .first_chunk::<4>()
            .ok_or((Step::Streams, Errno::MFILE))?;
        self.fit(request.text_len as usize, inherited)
            .during(Step::Request)?;
        let len = rustix::io::pread(text_file, &mut self.text[..], 0).during(Step::Request)?;
        let text = self.text.get(..len).unwrap_or_default();

        let (mut variables, mut arguments, mut groups) = (0, 0, 0);
        let mut search_path = DEFAULT_PATH;
        let passed = inherited.filter(|variable| passes(name_of(variable), request, text));
        let mut strings = passed
            .map(|variable| (Field::Variable, variable as &CStr))
            .chain(fields(text));
        for (field, string) in &mut strings as &mut dyn Iterator<Item = (Field, &CStr)> {
            let bytes = string.to_bytes();
            match field {
                Field::Variable if name_of(string).len() < bytes.len() && arguments == 0 => {
                    search_path = bytes.strip_prefix(b"PATH=").unwrap_or(search_path);
                    self.table[variables] = bytes.as_ptr() as usize;
                    variables += 1;
                }
                Field::Argument => {
                    arguments += 1;
                    self.table[variables + arguments] = bytes.as_ptr() as usize;
                }
                Field::Group => {
                    let (group, id) = self
                        .groups
                        .get_mut(groups)
                        .zip(number(bytes))
                        .ok_or((Step::Account, Errno::INVAL))?;
                    *group = Gid::from_raw_unchecked(id);
                    groups += 1;
                }
                _ => {}
            }
        }
        (self.table[variables], self.table[variables + arguments + 1]) = (0, 0);
        let launch = Launch {
            request,
            board,
            text,
            environment: &self.table,
            arguments: &self.table[variables + 1..],
            search_path,
            groups: &self.groups[..groups],
            streams: streams.each_ref().map(AsRawFd::as_raw_fd),
            courier: fds.get(4).map(OwnedFd::as_raw_fd),
        };
        board.failure.store(0, Relaxed);
        let follow = |leader| {
            drop(fds);
            watch(leader);
        };
        sys::with_child(&mut self.stack, &|| launch.become_command(), follow).during(Step::Fork)
    }
}

impl Launch<'_> {
    /// Runs in the command's process.
    fn become_command(&self) {
        let Err(failure) = self.try_become_command();
        give_up(self.board, failure);
    }

    fn try_become_command(&self) -> Result<Infallible, Failure> {
        let leader = setsid().during(Step::Fork)?.as_raw_nonzero().get();
        // Not the keeper's job, since the program could kill that first.
        self.board.leader.store(leader as u32, Relaxed);
        if let Some(courier) = self.courier {
            limit_forks(courier).during(Step::ProcessLimit)?;
        }
        let executes = self.request.action == Action::Execute;
        // Every other descriptor closes on exec.
        sys::set_streams(self.streams).during(Step::Streams)?;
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
        sys::unblock_signals();
        if executes {
            return Err((Step::Execute, self.execute(subject)));
        }
        let source_mode = match fields(self.text).last() {
            Some((Field::SourceMode, digits)) => number(digits.to_bytes()),
            _ => None,
        };
        sys::start_over(
            subject,
            (*self.request, source_mode.unwrap_or(0o666), self.board),
            |path, (request, source_mode, board), closed| {
                let transferred =
                    closed
                        .during(Step::Streams)
                        .and_then(|()| match request.action {
                            Action::Put => transfer::put(path, &request, source_mode, board),
                            _ => transfer::get(path, board),
                        });
                if let Err(failure) = transferred {
                    give_up(board, failure);
                }
            },
        )
    }

    fn first(&self, field: Field) -> Option<&CStr> {
        find(self.text, field, None)
    }

    fn change_account(&self) -> Result<(), Errno> {
        let (uid, gid) = self.request.uid.zip(self.request.gid).ok_or(Errno::INVAL)?;
        let (uid, gid) = (Uid::from_raw_unchecked(uid), Gid::from_raw_unchecked(gid));
        set_thread_groups(self.groups)?;
        for stream in [stdin(), stdout(), stderr()] {
            // Lets the command open /dev/stdout and the like.
            let _ = rustix::fs::fchown(stream, Some(uid), Some(gid));
        }
        set_thread_res_gid(gid, gid, gid)?;
        set_thread_res_uid(uid, uid, uid)?;
        set_no_new_privs(true)
    }

    /// Looks the program up as execvp(3) does, but never falls back to a shell.
    fn execute(&self, program: &CStr) -> Errno {
        let attempt = |path: &CStr| sys::execute(path, self.arguments, self.environment);
        if program.is_empty() || program.to_bytes().contains(&b'/') {
            return attempt(program);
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
                other => return other,
            }
        }
        reason
    }
}

/// Leaves a failure on the board for the keeper.
fn give_up(board: &Board, (step, errno): Failure) -> ! {
    let failure = (step as u32) << 16 | errno.raw_os_error() as u32;
    board.failure.store(failure, Relaxed);
    sys::exit(127)
}

/// The first string of a field or, given a name, the first with that name.
fn find<'a>(text: &'a [u8], wanted: Field, name: Option<&[u8]>) -> Option<&'a CStr> {
    for (field, string) in fields(text) {
        if field == wanted && name.is_none_or(|name| name == name_of(string)) {
            return Some(string);
        }
        // Arguments come last, and there may be a great many.
        if field == Field::Argument {
            break;
        }
    }
    None
}

/// Whether a variable of the shim's own reaches the command.
fn passes(name: &[u8], request: &Request, text: &[u8]) -> bool {
    let named_as = |field| find(text, field, Some(name)).is_some();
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
    sys::set_streams([courier; 3])?;
    packets::send(stdin(), b".", &[listener.as_fd()])
}
