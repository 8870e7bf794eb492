//! `saferun`: a harness for graders, with SafeRun's flags and exit codes.

mod error;
mod feed;
mod options;
mod verdict;

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::io::{self, BufRead, IsTerminal};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{process, thread};

use bsup_host::{Canceller, Capture, ChildOutput, Command, Control, Host, Leftovers, Pty, Timeout};
use clap::Args;
use signal_hook::consts::{SIGINT, SIGQUIT};
use signal_hook::iterator::Signals;

use crate::console::{Console, escape};
use crate::input::is_same_file;
use error::{HarnessCode, HarnessError, spawn};
use feed::Feed;
use options::Options;
use verdict::Verdict;

#[derive(Args)]
#[command(override_help = options::HELP, after_long_help = options::HELP)]
pub struct Saferun {
    /// The options, the program and its arguments
    #[arg(
        value_name = "WORD",
        trailing_var_arg = true,
        allow_hyphen_values = true
    )]
    words: Vec<OsString>,
}

impl Saferun {
    /// The harness, if this process was started as one. Its words bypass clap, which would take
    /// some for its own and exit with 2.
    pub fn invoked(command_line: &[OsString]) -> Option<Self> {
        let words = match command_line {
            [name, words @ ..] if Path::new(name).ends_with("SafeRun") => words.into(),
            [_, subcommand, words @ ..] if subcommand == "saferun" => words.into(),
            _ => return None,
        };
        Some(Self { words })
    }

    pub fn run(self) -> u8 {
        if matches!(self.words.first(), Some(word) if word == "--help" || word == "-h") {
            _ = Console::stdout().write(options::HELP);
            return 0;
        }
        let verdict = Options::parse(self.words).and_then(|options| supervise(&options));
        announce(verdict.unwrap_or_else(Verdict::from))
    }
}

fn announce(verdict: Verdict) -> u8 {
    let lines = verdict
        .lines
        .iter()
        .map(|line| format!("SafeRun: {}\n", escape::message(line)));
    _ = Console::stderr().write(lines.collect::<String>());
    verdict.code
}

fn supervise(options: &Options) -> Result<Verdict, HarnessError> {
    let started = Instant::now();
    let canceller = Canceller::new();
    let mut signals = Signals::new([SIGINT, SIGQUIT]).map_err(|error| {
        HarnessCode::Poll.because(format!(
            "can't watch for Ctrl-C: {error}; raise the limit on open files"
        ))
    })?;
    let merged = outputs_are_one_file();
    let mut child = command(options, merged)?.cancel_on(&canceller).spawn();

    let (control, stopper) = (child.control().clone(), canceller.clone());
    // This thread exits the process itself, since the main thread may be waiting for a reader or a writer.
    let interrupt = spawn(move || {
        signals.forever().next();
        stopper.kill();
        _ = control.wait();
        let error = HarnessCode::Interrupted.because("interrupted, so the program was killed");
        process::exit(announce(error.into()).into())
    })?;
    let feed = Feed::start(child.stdin.take().expect("it was spawned"), child.control())?;
    let stdout = relay(child.stdout.take(), Console::stdout(), child.control())?;
    let stderr = relay(
        child.stderr.take().filter(|_| !merged),
        Console::stderr(),
        child.control(),
    )?;

    let report = child.wait().unwrap_or_else(bsup_host::Error::into_report);
    let [stdout, stderr] =
        [stdout, stderr].map(|relay| relay.join().expect("a relay does not panic"));
    // Don't wait for the end of a terminal's input: nobody would type more for a program that has
    // ended.
    let judged = options.unread.is_some() && report.may_have_run() && !io::stdin().is_terminal();
    let unsent = feed.unsent(judged.then(|| options.wall.saturating_sub(started.elapsed())));
    if canceller.is_cancelled() {
        _ = interrupt.join();
    }
    let (stdout_end, stderr_end) = (stdout?, stderr?);
    let last_byte = if merged { stdout_end } else { stderr_end };
    let verdict = Verdict::of(options, &report, unsent?, merged)?;
    if last_byte != b'\n' && !verdict.lines.is_empty() {
        _ = Console::stderr().write("\n");
    }
    Ok(verdict)
}

/// Whether our stdout and stderr lead to the same place, where the order of their bytes can be seen.
fn outputs_are_one_file() -> bool {
    let metadata = |fd: BorrowedFd| File::from(fd.try_clone_to_owned()?).metadata();
    let null = Path::new("/dev/null").metadata();
    let is_null = |file: &Metadata| null.as_ref().is_ok_and(|null| is_same_file(file, null));
    match (
        metadata(rustix::stdio::stdout()),
        metadata(rustix::stdio::stderr()),
    ) {
        (Ok(stdout), Ok(stderr)) => is_same_file(&stdout, &stderr) && !is_null(&stdout),
        _ => false,
    }
}

/// The program's name. A jail seldom has the folders of `PATH`, so a bare name is first looked for
/// at its top, which is our own directory.
fn program(options: &Options) -> OsString {
    let in_jail = Path::new(".").join(&options.program);
    let is_bare = !options.program.as_encoded_bytes().contains(&b'/');
    // A symbolic link counts, since it may lead somewhere only from inside the jail.
    let is_there = || in_jail.symlink_metadata().is_ok_and(|file| !file.is_dir());
    if options.chroot && is_bare && is_there() {
        in_jail.into()
    } else {
        options.program.clone()
    }
}

fn command(options: &Options, merged: bool) -> Result<Command, HarnessError> {
    let mut command = Host::local().command(program(options), Timeout::after(options.wall));
    command
        .args(&options.arguments)
        .env_inherit()
        .pty(if options.binary {
            Pty::Output
        } else {
            Pty::InputAndOutput
        })
        .cpu_time(options.cpu)
        .max_procs(options.descendants.saturating_add(1))
        .stdout(Capture::head(options.output))
        .grace(Duration::ZERO)
        .drain(Duration::ZERO)
        .leftovers(Leftovers::Kill);
    match merged {
        true => command.merge_stderr(true),
        false => command.stderr(Capture::head(options.output)),
    };
    if let Some(account) = &options.account {
        command.drop_to(account);
    }
    if options.chroot {
        let here = std::env::current_dir().map_err(|error| {
            HarnessCode::Chroot.because(format!(
                "can't find the current directory: {error}; start in the jail"
            ))
        })?;
        command.chroot(here);
    }
    Ok(command)
}

/// Copies one of the program's streams, if it has it, to ours. The result is its last byte, or a line feed.
fn relay(
    from: Option<ChildOutput>,
    to: Console,
    control: &Control,
) -> Result<thread::JoinHandle<Result<u8, HarnessError>>, HarnessError> {
    let control = control.clone();
    spawn(move || {
        let mut last_byte = b'\n';
        let Some(mut from) = from else {
            return Ok(last_byte);
        };
        // A read fails at the end of a run that was stopped or cut, and the verdict reports that.
        while let Ok(bytes @ &[.., last]) = from.fill_buf() {
            to.write(bytes)
                .inspect_err(|_| control.kill())
                .map_err(|error| HarnessCode::Poll.because(error))?;
            let count = bytes.len();
            from.consume(count);
            last_byte = last;
        }
        Ok(last_byte)
    })
}
