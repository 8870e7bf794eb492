//! What sshd would start for a session, as a request and its input.

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::time::Duration;

use bsup_host::Leftovers;
use bsup_host::request::Program;

use super::options::{NO, SshOptions, YES, cannot_honour};
use crate::console::note;
use crate::error::Result;
use crate::flags::options::{ProgramFlags, shell_words};
use crate::input::{Input, stdin};

/// Shell text that execs the account's login shell, which only the target knows. It falls back to
/// /bin/sh, since sudo can lead to an account that has none.
const LOGIN_SHELL: &str =
    r#"case $SHELL in ''|*/nologin|*/false) exec /bin/sh "$@"; esac; exec "$SHELL" "$@""#;

/// sshd's own subsystem would bypass the shim, so this looks where distributions put its program.
const SFTP_SERVER: &str = "PATH=/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:\
                           /usr/libexec/ssh:/usr/libexec:/usr/lib/misc:$PATH exec sftp-server";

#[derive(Clone, Copy, PartialEq)]
enum RequestTty {
    Never,
    IfStdinIsOne,
    Always,
}

/// The options that say what to start, and not how to log in.
pub struct Session {
    is_subsystem: bool,
    has_null_stdin: bool,
    terminal: RequestTty,
}

impl Session {
    pub fn take_from(options: &mut SshOptions) -> Result<Self> {
        let kinds = [(&["default"][..], false), (&["subsystem"], true)];
        let terminals = [
            (&["no", "false", "auto"][..], RequestTty::Never),
            (YES, RequestTty::IfStdinIsOne),
            (&["force"], RequestTty::Always),
        ];
        let terminal = options.choice("RequestTTY", &terminals)?;
        Ok(Self {
            is_subsystem: options.choice("SessionType", &kinds)? == Some(true),
            has_null_stdin: options.choice("StdinNull", &[(YES, true), (NO, false)])? == Some(true),
            terminal: terminal.unwrap_or(RequestTty::Never),
        })
    }

    pub fn program(&self, command: &OsStr, mut flags: ProgramFlags) -> Result<(Program, Input)> {
        let input = match self.has_null_stdin {
            true => Input::Empty,
            false => Input::as_ssh_would(),
        };
        let has_terminal = self.has_terminal();
        // Our terminal stays in line mode, so it would echo a password that the command asks for.
        if matches!(input, Input::Stdin) && stdin::is_own_terminal() {
            let why = "bsup has no interactive sessions; use ssh, or redirect stdin";
            if has_terminal {
                return Err(cannot_honour("-t at a terminal", why));
            } else if command.is_empty() {
                return Err(cannot_honour("a login with no command", why));
            }
        }
        flags.pty |= has_terminal;
        let mut program = flags.program(self.argv(command)?)?;
        program.merge |= has_terminal;
        // Without a terminal, sshd waits for the last descendant that holds the output.
        if !flags.pty && program.leftovers != Some(Leftovers::Kill) {
            program.drain.get_or_insert(Duration::MAX);
        }
        Ok((program, input))
    }

    fn has_terminal(&self) -> bool {
        let stdin_is_one = !self.has_null_stdin && std::io::stdin().is_terminal();
        if self.terminal == RequestTty::IfStdinIsOne && !stdin_is_one {
            note("the command gets no terminal, since stdin is not one; -tt insists");
            return false;
        }
        self.terminal != RequestTty::Never
    }

    fn argv(&self, command: &OsStr) -> Result<Vec<OsString>> {
        let for_shell = match (self.is_subsystem, command.is_empty()) {
            (true, _) if command == "sftp" => return Ok(shell_words(SFTP_SERVER.as_ref())?.into()),
            (true, _) => {
                let what = format!("the subsystem {command:?}");
                return Err(cannot_honour(&what, "bsup has only sftp; name its program"));
            }
            (false, true) => vec!["sh".into(), "-l".into()],
            (false, false) => vec!["sh".into(), "-c".into(), command.into()],
        };
        Ok([shell_words(LOGIN_SHELL.as_ref())?.into(), for_shell].concat())
    }
}
