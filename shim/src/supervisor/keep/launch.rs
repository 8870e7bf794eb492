//! Turning a request into a running process.

use core::convert::Infallible;
use core::ffi::CStr;

use bsup::{Action, Environment, Field, Request, Step};
use rustix::fd::{BorrowedFd, OwnedFd};
use rustix::io::Errno;
use rustix::process::{Gid, Pid, Signal, Uid};
use rustix::thread::{set_no_new_privs, set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::controlling_terminal::ControllingTerminal;
use super::limits::CommandSetup;
use super::{Context, child};
use crate::failure::{During, Failure};
use crate::home::Home;
use crate::orders::RunFiles;
use crate::request_text::{RequestText, variable_name};
use crate::sys::{
    self, MappedVec, Mapping, SharedRunState, Streams, StringPointer, stderr, stdin, stdout,
};
use crate::text::{Path, number};
use crate::{receipts, transfer};

const BASIC_VARIABLES: &[u8] = b"PATH HOME USER LOGNAME SHELL LANG TMPDIR TERM";

/// Where to look for a program when the command has no `PATH`.
const DEFAULT_PATH: &[u8] = b"/usr/local/bin:/usr/bin:/bin";

/// Linux's limit on supplementary groups.
const MAX_GROUPS: usize = 65536;

/// The stack of a command's process until it executes the program. Nothing there recurses deeply.
const COMMAND_STACK: usize = 64 * 1024;

/// The stack of a transfer's process, which also holds its 64 KiB buffer.
const TRANSFER_STACK: usize = 1024 * 1024;

/// Starts runs, in memory that it keeps from one to the next.
pub struct Launcher {
    context: Context,
    text: Mapping<u8>,
    environment: Mapping<StringPointer>,
    arguments: Mapping<StringPointer>,
    stack: Mapping<u8>,
}

/// Everything that a command's process needs before it executes the program.
struct Command<'a> {
    request: &'a Request,
    text: RequestText<'a>,
    home: Home,
    shared: &'static SharedRunState,
    environment: &'a [StringPointer],
    arguments: &'a [StringPointer],
    search_path: &'a [u8],
    groups: &'a [Gid],
    limit_setup: Option<CommandSetup>,
    /// Its stdin is the keeper's controlling terminal.
    has_terminal: bool,
}

impl Launcher {
    pub fn new(context: Context) -> Self {
        Self {
            context,
            text: Mapping::EMPTY,
            environment: Mapping::EMPTY,
            arguments: Mapping::EMPTY,
            stack: Mapping::EMPTY,
        }
    }

    /// Gives back the memory that a large request took.
    pub fn release_large_buffers(&mut self) {
        let _ = self.text.fit(0);
        let _ = self.environment.fit(0);
        let _ = self.arguments.fit(0);
    }

    /// Starts the run's first process, closes our copies of `files`, and calls `watch`.
    #[inline(never)]
    pub fn launch(
        &mut self,
        request: &Request,
        files: RunFiles<OwnedFd>,
        limit_setup: Option<CommandSetup>,
        watch: &mut dyn FnMut(Pid),
    ) -> Result<(), Failure> {
        if request.action == Action::Execute {
            return self.launch_command(request, files, limit_setup, watch);
        }
        if request.action == Action::Put {
            transfer::expect_put(self.context.shared);
        }
        let text = RequestText::read(request, &files.text, &mut self.text)?;
        drop(files.text);
        self.stack.fit(TRANSFER_STACK).during(Step::Request)?;
        let data = (&(*request, self.context), text.0);
        sys::with_own_code(&mut self.stack, files.streams, data, run_transfer, watch)
            .during(Step::Fork)
    }

    #[inline(never)]
    fn launch_command(
        &mut self,
        request: &Request,
        files: RunFiles<OwnedFd>,
        limit_setup: Option<CommandSetup>,
        watch: &mut dyn FnMut(Pid),
    ) -> Result<(), Failure> {
        let text = RequestText::read(request, &files.text, &mut self.text)?;
        drop(files.text);
        let search_path = set_environment(
            &mut self.environment,
            self.context.options.environment,
            request,
            text,
        )?;
        fill_table(
            &mut self.arguments,
            text.most_strings(),
            &mut text.all(Field::Argument),
        )?;
        let groups = parse_groups(text).during(Step::Account)?;
        self.stack.fit(COMMAND_STACK).during(Step::Request)?;
        let terminal = match request.pty_input {
            true => ControllingTerminal::take(files.streams.borrow()).during(Step::Streams)?,
            false => None,
        };

        let command = Command {
            request,
            text,
            home: Home::of(self.context.options.environment),
            shared: self.context.shared,
            environment: &self.environment,
            arguments: &self.arguments,
            search_path,
            groups: &groups,
            limit_setup,
            has_terminal: terminal.is_some(),
        };
        let child = |streams: Streams<BorrowedFd>| {
            let Err(failure) = command.run(streams);
            child::exit_with(failure, command.shared);
        };
        sys::with_child(&mut self.stack, files.streams, &child, watch).during(Step::Fork)
    }
}

/// The main function of a transfer's process.
fn run_transfer((request, context): &(Request, Context), text: &[u8]) {
    let (text, shared) = (RequestText(text), context.shared);
    let home = Home::of(context.options.environment);
    let transfer = || {
        child::enter_run(text, home, shared, None)?;
        child::finish_setup(text, home)?;
        // A write past `ulimit -f` then fails with its cause. The signal would dump core, and before
        // Linux 5.16 that also kills the keeper, whose memory this process shares.
        sys::block_only(Some(Signal::XFSZ));
        match request.action {
            Action::List => receipts::list(context.options.environment, request.only_job),
            _ => transfer::run(request, text, home, shared),
        }
    };
    if let Err(failure) = transfer() {
        child::exit_with(failure, shared);
    }
}

/// Fills `table` with the command's variables, and gives its `PATH`.
#[inline(never)]
fn set_environment<'a>(
    table: &mut Mapping<StringPointer>,
    environment: sys::Strings,
    request: &Request,
    text: RequestText<'a>,
) -> Result<&'a [u8], Failure> {
    if text
        .all(Field::Required)
        .any(|name| environment.value_of(name.to_bytes()).is_none())
    {
        return Err((Step::Variable, Errno::NOENT));
    }
    let inherited = environment
        .filter(|variable| is_inherited(variable_name(variable), request, text))
        .map(|variable| variable as &CStr);
    // A name with no value only keeps that variable from being inherited.
    let given = text
        .all(Field::Variable)
        .filter(|variable| has(variable, b'='));
    let mut search_path = DEFAULT_PATH;
    let mut variables = inherited.chain(given).inspect(|variable| {
        search_path = variable
            .to_bytes()
            .strip_prefix(b"PATH=")
            .unwrap_or(search_path);
    });
    let most_variables = environment.count() + text.most_strings();
    fill_table(table, most_variables, &mut variables)?;
    Ok(search_path)
}

/// Fills a table for `execve` with up to `most` strings, and ends it with a null.
#[inline(never)]
fn fill_table(
    table: &mut Mapping<StringPointer>,
    most: usize,
    strings: &mut dyn Iterator<Item = &CStr>,
) -> Result<(), Failure> {
    table.fit(most + 1).during(Step::Request)?;
    let pointers = strings.map(StringPointer::to).chain([StringPointer::NULL]);
    for (entry, pointer) in table.iter_mut().zip(pointers) {
        *entry = pointer;
    }
    Ok(())
}

#[inline(never)]
fn parse_groups(text: RequestText) -> Result<MappedVec<Gid>, Errno> {
    let mut groups = MappedVec::EMPTY;
    for id in text.all(Field::Group) {
        if groups.is_empty() {
            groups = MappedVec::new(MAX_GROUPS)?;
        }
        let id = number(id.to_bytes()).ok_or(Errno::INVAL)?;
        groups
            .push(Gid::from_raw_unchecked(id))
            .map_err(|_| Errno::INVAL)?;
    }
    Ok(groups)
}

impl Command<'_> {
    /// Sets up the command's process, in which it is called, and executes the program.
    fn run(&self, streams: Streams<BorrowedFd>) -> Result<Infallible, Failure> {
        if let Some(setup) = self.limit_setup {
            setup.apply().during(Step::ProcessLimit)?;
        }
        let terminal = self.has_terminal.then_some(streams.stdin);
        child::enter_run(self.text, self.home, self.shared, terminal)?;
        // Every other descriptor closes on exec.
        streams.install().during(Step::Streams)?;
        if self.request.uid.or(self.request.gid).is_some() {
            self.change_account().during(Step::Account)?;
        }
        child::finish_setup(self.text, self.home)?;
        sys::block_only(None);
        let program = self
            .text
            .first(Field::Argument)
            .ok_or((Step::Request, Errno::INVAL))?;
        Err((Step::Execute, self.execute(program)))
    }

    fn change_account(&self) -> Result<(), Errno> {
        let (uid, gid) = self.request.uid.zip(self.request.gid).ok_or(Errno::INVAL)?;
        let (uid, gid) = (Uid::from_raw_unchecked(uid), Gid::from_raw_unchecked(gid));
        set_thread_groups(self.groups)?;
        for stream in [stdin(), stdout(), stderr()] {
            // This lets the command open /dev/stdout and the like.
            let _ = rustix::fs::fchown(stream, Some(uid), Some(gid));
        }
        set_thread_res_gid(gid, gid, gid)?;
        set_thread_res_uid(uid, uid, uid)?;
        set_no_new_privs(true)
    }

    /// Looks the program up as execvp(3) does, but never falls back to a shell.
    fn execute(&self, program: &CStr) -> Errno {
        let attempt = |path: &CStr| sys::execute(path, self.arguments, self.environment);
        if program.is_empty() || has(program, b'/') {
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

/// Whether a variable of the shim's own reaches the command.
fn is_inherited(name: &[u8], request: &Request, text: RequestText) -> bool {
    let named_as = |field| text.names_variable(field, name);
    let by_default = match request.environment {
        Environment::Empty => false,
        Environment::Inherited => true,
        Environment::Basic => {
            name.starts_with(b"LC_") || BASIC_VARIABLES.split(|&b| b == b' ').any(|b| b == name)
        }
    };
    (by_default || named_as(Field::Passed) || named_as(Field::Required))
        && !named_as(Field::Variable)
}

#[expect(clippy::manual_contains, reason = "a plain loop takes less room")]
fn has(text: &CStr, wanted: u8) -> bool {
    text.to_bytes().iter().any(|&byte| byte == wanted)
}
