//! `saferun`: a harness for graders, with SafeRun's flags and exit codes.

mod feed;
mod options;
mod verdict;

use std::ffi::OsString;
use std::io::BufRead;
use std::time::{Duration, Instant};
use std::{process, thread};

use bsup_host::{Canceller, Capture, ChildOutput, Command, Control, Host, Leftovers, Pty, Timeout};
use clap::Args;
use signal_hook::consts::{SIGINT, SIGQUIT};
use signal_hook::iterator::Signals;

use crate::show::{Console, escape};
use feed::Feed;
use options::Options;
use verdict::{Breakdown, Trouble, Verdict};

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
    pub fn invoked() -> Option<Self> {
        let mut words = std::env::args_os();
        let name = std::path::PathBuf::from(words.next()?);
        let wanted = name.ends_with("SafeRun") || words.next()? == "saferun";
        wanted.then(|| Self {
            words: words.collect(),
        })
    }

    pub fn run(self) -> u8 {
        if self
            .words
            .first()
            .is_some_and(|word| word == "--help" || word == "-h")
        {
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

fn supervise(options: &Options) -> Result<Verdict, Trouble> {
    let started = Instant::now();
    let canceller = Canceller::new();
    let mut signals = Signals::new([SIGINT, SIGQUIT]).map_err(|error| {
        Breakdown::Poll.because(format!(
            "can't watch for Ctrl-C: {error}; raise the limit on open files"
        ))
    })?;
    let mut child = command(options)?.cancel_on(&canceller).spawn();

    let (control, stopper) = (child.control().clone(), canceller.clone());
    // It leaves by itself, since the main thread may be waiting for a reader or a writer.
    let interrupt = spawn(move || {
        signals.forever().next();
        stopper.kill();
        _ = control.wait();
        let trouble = Breakdown::Interrupted.because("interrupted, so the program was killed");
        process::exit(announce(trouble.into()).into())
    })?;
    let feed = Feed::start(child.stdin.take().expect("it was spawned"), child.control())?;
    let stdout = relay(child.stdout.take(), Console::stdout(), child.control())?;
    let stderr = relay(child.stderr.take(), Console::stderr(), child.control())?;

    let report = child.wait().unwrap_or_else(bsup_host::Error::into_report);
    let [stdout, stderr] =
        [stdout, stderr].map(|relay| relay.join().expect("a relay does not panic"));
    let judged = options.unread.is_some() && report.may_have_run();
    let unsent = feed.unsent(judged.then(|| options.wall.saturating_sub(started.elapsed())));
    if canceller.is_cancelled() {
        _ = interrupt.join();
    }
    let last_byte = stdout.and(stderr)?;
    let verdict = Verdict::of(options, &report, unsent?)?;
    if last_byte != b'\n' && !verdict.lines.is_empty() {
        _ = Console::stderr().write("\n");
    }
    Ok(verdict)
}

fn command(options: &Options) -> Result<Command, Trouble> {
    let mut command = Host::local().command(&options.program, Timeout::after(options.wall));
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
        .stderr(Capture::head(options.output))
        .grace(Duration::ZERO)
        .drain(Duration::ZERO)
        .leftovers(Leftovers::Kill);
    if let Some(account) = &options.account {
        command.drop_to(account);
    }
    if options.chroot {
        let here = std::env::current_dir().map_err(|error| {
            Breakdown::Chroot.because(format!(
                "can't find the current directory: {error}; start in the jail"
            ))
        })?;
        command.chroot(here);
    }
    Ok(command)
}

fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<thread::JoinHandle<T>, Trouble> {
    let started = thread::Builder::new().spawn(work);
    started.map_err(|error| {
        Breakdown::Fork.because(format!(
            "can't start a thread: {error}; raise the limit on processes"
        ))
    })
}

/// Copies one of the program's streams to ours. The result is its last byte, or a line feed.
fn relay(
    from: Option<ChildOutput>,
    to: Console,
    control: &Control,
) -> Result<thread::JoinHandle<Result<u8, Trouble>>, Trouble> {
    let (mut from, control) = (from.expect("it was spawned"), control.clone());
    spawn(move || {
        let mut last_byte = b'\n';
        while let Ok(bytes @ &[.., last]) = from.fill_buf() {
            to.write(bytes)
                .inspect_err(|_| control.kill())
                .map_err(|error| Breakdown::Poll.because(error))?;
            let count = bytes.len();
            from.consume(count);
            last_byte = last;
        }
        Ok(last_byte)
    })
}
