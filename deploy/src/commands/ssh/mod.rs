//! `ssh`: OpenSSH's command line and exit codes, for the tools that drive it.

mod master;
mod options;
mod session;
mod words;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use bsup_host::request::Action;
use bsup_host::targets::Target;
use bsup_host::{Canceller, Command, Redirect, Report};
use clap::{ArgAction, Args};
use signal_hook::consts::SIGUSR1;
use signal_hook::iterator::Signals;

use super::reach::LoginFlags;
use crate::console::{Console, announce, note, silence_notes};
use crate::error::{Error, Result};
use crate::flags::connect::Connector;
use crate::flags::options::{ProgramFlags, RunFlags};
use crate::flags::passwords::Passwords;
use crate::flags::units;
use crate::interrupt;
use crate::show::{advice, wording};
use options::SshOptions;
use session::Session;
use words::SshWords;

/// ssh's exit code for anything but the command's own.
pub const FAILED: u8 = 255;

/// The time for the rest of a login, after a key exchange that `ConnectTimeout` has bounded.
const LOGIN_TIME: Duration = Duration::from_secs(15);

/// Our command line, where the name `bsup-ssh` stands for `bsupctl ssh`.
pub fn command_line() -> Vec<OsString> {
    let mut words = Vec::from_iter(std::env::args_os());
    if matches!(&words[..], [name, ..] if Path::new(name).ends_with("bsup-ssh")) {
        words.splice(..1, ["bsupctl".into(), "ssh".into()]);
    }
    words
}

/// Whether this is the subcommand, even of a command line that does not parse.
pub fn is_invoked(command_line: &[OsString]) -> bool {
    let mut words = command_line.iter().skip(1);
    let subcommand = words.find(|word| !word.as_encoded_bytes().starts_with(b"-"));
    subcommand.is_some_and(|name| name == "ssh")
}

#[derive(Args)]
#[command(args_override_self = true, version, disable_version_flag = true)]
pub struct Ssh {
    #[command(flatten)]
    words: SshWords,

    /// Print the user, host name, port and keys that a login would use, and make none
    #[arg(short = 'G')]
    describe: bool,

    /// Check for a connection that is kept to this host, or have it closed
    #[arg(short = 'O', value_name = "ORDER", conflicts_with = "describe")]
    order: Option<master::Order>,

    /// Print the version
    #[arg(short = 'V', action = ArgAction::Version)]
    version: (),

    #[command(flatten)]
    login: LoginFlags,
    #[command(flatten)]
    run: RunFlags,
    #[command(flatten)]
    program: ProgramFlags,
}

impl Ssh {
    pub fn run(self) -> u8 {
        self.try_run().unwrap_or_else(|error| {
            announce(error);
            FAILED
        })
    }

    fn try_run(mut self) -> Result<u8> {
        let (destination, mut options) = self.words.read()?;
        let target = Target::new(destination.to_string(), destination);
        options.refuse_unsupported()?;
        let session = Session::take_from(&mut options)?;
        let log_level = options.take("LogLevel");
        if log_level.is_some_and(|it| it.is(&["quiet", "silent"])) {
            silence_notes();
        }
        self.add_to_transport(options)?;
        // Neither of these logs in, so no password is asked for.
        let passwordless = || self.login.transport.connector(&Passwords::default());
        if self.describe {
            return print_description(&passwordless()?, &target).map(|()| 0);
        } else if let Some(order) = self.order {
            return order.carry_out(passwordless()?.host(&target)).map(|()| 0);
        }
        let (program, input) = session.program(&self.words.command, self.program)?;
        let request = self.run.request(program, &self.login.identity);
        request.check().map_err(Error::usage)?;
        let connector = self.login.connector(std::slice::from_ref(&target))?;
        run_on_own_streams(input.command(&connector.host(&target), request))
    }

    /// Hands over the options that remain, which are about the connection.
    fn add_to_transport(&mut self, mut options: SshOptions) -> Result<()> {
        if let (Some(option), Some(_)) = (options.0.first(), &self.login.transport.via) {
            return Err(option.refused("--via makes no SSH connection"));
        }
        master::persist_as_asked(&mut options, &mut self.login)?;
        let transport = &mut self.login.transport;
        // `ConnectTimeout` bounds only the key exchange. Our own limit covers the whole login, so it is
        // raised to leave that option all of its time.
        let asked = options.get("ConnectTimeout");
        let asked = asked.and_then(|option| units::positive_duration(&option.value).ok());
        let with_login = asked.map(|it| it.saturating_add(LOGIN_TIME));
        transport.connect_timeout = transport.connect_timeout.or(with_login);
        transport.ssh_options = options.into_lines();
        Ok(())
    }
}

/// Answers `-G`, which git runs to find out whether it may pass a port and options.
fn print_description(connector: &Connector, target: &Target) -> Result<()> {
    let client = connector.ssh(target);
    let client = client.ok_or_else(|| Error::usage("--via has no SSH settings for -G"))?;
    let host = client.describe(&target.destination).map_err(Error::usage)?;
    let (user, name, port) = (host.user, host.host, host.port);
    let mut text = format!("user {user}\nhostname {name}\nport {port}\n");
    for key in host.identity_files {
        text += &format!("identityfile {}\n", key.display());
    }
    Console::stdout().write(text)
}

fn run_on_own_streams(mut command: Command) -> Result<u8> {
    let (interrupted, reader_gone) = (Canceller::new(), Canceller::new());
    interrupt::watch(&interrupted, || ())?;
    cancel_when_rsync_gives_up(&interrupted)?;
    let own = |console| {
        Redirect::writer(OwnStream {
            console,
            reader_gone: reader_gone.clone(),
        })
    };
    command.stdout_to(own(Console::stdout()));
    if !matches!(&command.request().action, Action::Execute(program) if program.merge) {
        command.stderr_to(own(Console::stderr()));
    }
    let ran = command
        .cancel_on(&interrupted)
        .cancel_on(&reader_gone)
        .run();
    let mut report = ran.unwrap_or_else(bsup_host::Error::into_report);
    // A reader that leaves, as `head` does, has all that it wanted.
    let is_excused = reader_gone.is_cancelled();
    if !is_excused {
        remark_on(&mut report);
    }
    Ok(match report.code {
        Some(0) if !report.ok() && !is_excused => FAILED,
        Some(code) => code as u8,
        None => FAILED,
    })
}

/// rsync ends its ssh with SIGUSR1. Dying of that would leave its other half waiting on the target.
fn cancel_when_rsync_gives_up(canceller: &Canceller) -> Result<()> {
    let failed = |error| Error::Local(format!("can't watch for SIGUSR1: {error}"));
    let (mut signals, canceller) = (Signals::new([SIGUSR1]).map_err(failed)?, canceller.clone());
    let watcher = move || signals.forever().for_each(|_| canceller.cancel());
    let thread = std::thread::Builder::new().spawn(watcher);
    thread.map(drop).map_err(failed)
}

/// Prints what the exit code can't say: why the run failed, dropped output, and any warning.
fn remark_on(report: &mut Report) {
    advice::advise(report);
    let dropped = wording::dropped(report).filter(|_| report.limit.is_none());
    let remarks = [wording::cause(report), dropped, report.warning.clone()];
    for remark in remarks.into_iter().flatten() {
        note(&format!("{}: {remark}", report.host));
    }
}

/// Our stdout or stderr.
struct OwnStream {
    console: Console,
    reader_gone: Canceller,
}

impl Write for OwnStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.console.write_all(bytes);
        if matches!(&written, Err(error) if error.kind() == io::ErrorKind::BrokenPipe) {
            self.reader_gone.cancel();
        }
        written.map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
