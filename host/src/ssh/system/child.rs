//! Seeing a child through its login: the system's `ssh`, or a `ProxyCommand`.

use std::io;
use std::process::{Command, ExitStatus};

use super::askpass::Askpass;
use super::diagnosis::{Evidence, diagnose};
use super::installation::Installation;
use super::login_log::LoginLog;
use crate::report::quoted;
use crate::ssh::deadline::Deadline;
use crate::ssh::failures::{HOW_TO_ACCEPT, shell_ended, unanswered_credentials};
use crate::ssh::secrets::Secrets;
use crate::transport::{Pipe, ProcessPipe, Sharing, withhold_inherited};
use crate::{ErrorKind, Failure};

const MAX_STDERR: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) enum Program {
    Ssh,
    #[cfg(feature = "ssh2")]
    ProxyCommand,
}

impl Program {
    fn explain(self, stderr: &str, status: Option<ExitStatus>, evidence: Evidence) -> Failure {
        match (self, status.and_then(|status| status.code())) {
            (Self::Ssh, Some(255) | None) => diagnose("ssh", stderr, evidence),
            (Self::Ssh, Some(_)) => shell_ended(stderr),
            #[cfg(feature = "ssh2")]
            (Self::ProxyCommand, _) => diagnose("the ProxyCommand", stderr, evidence),
        }
    }
}

/// A child that has been started, and has yet to write any output.
pub(super) struct StartedChild {
    program: Program,
    pipe: ProcessPipe,
    askpass: Option<Askpass>,
}

impl StartedChild {
    pub(super) fn spawn(
        program: Program,
        mut command: Command,
        sharing: Sharing,
    ) -> io::Result<Self> {
        withhold_inherited(&mut command);
        let askpass = Askpass::attach(&mut command)
            .inspect_err(|error| tracing::warn!("ssh can ask for no secret: {error}"))
            .ok();
        Ok(Self {
            program,
            pipe: ProcessPipe::spawn_sharing(command, sharing)?,
            askpass,
        })
    }

    /// Answers the child's questions until it writes its first output.
    pub(super) fn log_in(
        self,
        installation: &Installation,
        secrets: Secrets,
        deadline: &Deadline,
    ) -> Result<Box<dyn Pipe>, Failure> {
        // The pipe is declared last so that it is dropped first. An ssh that outlived its askpass
        // would try empty passwords.
        let (program, mut askpass) = (self.program, self.askpass);
        let mut pipe = self.pipe;
        let is_ssh = matches!(program, Program::Ssh);
        let reports_offers = is_ssh && LoginLog::option(installation).is_some();
        let mut log = LoginLog::default();
        let mut stderr = Vec::new();
        let mut buffer = [0; 4096];
        loop {
            let said = pipe.read_stderr(&mut buffer).unwrap_or(0);
            stderr.extend(&buffer[..said]);
            log.take_from(&mut stderr);
            if let Some(askpass) = &mut askpass {
                let on_the_way = !log.has_begun() && (reports_offers || !is_ssh);
                let secrets = secrets.for_jump_host(on_the_way);
                if let Err(mut failure) = askpass.serve(&mut stderr, secrets, installation) {
                    if !stderr.trim_ascii().is_empty() {
                        failure.message += &format!(" (ssh had said {})", quoted(&stderr));
                    }
                    return Err(failure);
                }
            }
            match pipe.peek(&mut buffer) {
                // What ssh wrote to stderr before this output must be looked through first.
                Ok(1..) => {
                    drain_stderr(&mut pipe, &mut stderr);
                    log.take_from(&mut stderr);
                }
                // The reader of a flood has its own way to give up.
                _ if stderr.len() > MAX_STDERR => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    if let Err(timed_out) = deadline.check("ssh to log in") {
                        let gave_password = askpass.as_ref().is_some_and(Askpass::gave_password);
                        return Err(match gave_password || log.has_refusal() {
                            true => unanswered_credentials(),
                            false => timed_out,
                        });
                    }
                    if let Some(readiness) = pipe.readiness(false).filter(|_| said == 0) {
                        let _ = readiness.block(Some(deadline.end()));
                    }
                    continue;
                }
                Ok(0) | Err(_) => break,
            }
            let explain =
                move |stderr: &str, status| program.explain(stderr, status, Evidence::default());
            return Ok(Box::new(
                pipe.explained_by(Box::new(explain)).logged_in(stderr),
            ));
        }
        // The child has said why by the time that it closes its output.
        drain_stderr(&mut pipe, &mut stderr);
        log.take_from(&mut stderr);
        if let Some(key) = askpass.as_ref().and_then(Askpass::unknown_key) {
            let message = format!("the host key is not known: {key}; {HOW_TO_ACCEPT}");
            return Err(Failure::new(ErrorKind::HostKey, message));
        }
        let evidence = Evidence {
            offered_credentials: log.has_begun(),
            gave_password: askpass.as_ref().is_some_and(Askpass::gave_password),
            reports_offers,
            reports_missing_greeting: installation.version().is_some_and(|it| it <= (9, 2)),
        };
        let explain = move |stderr: &str, status| program.explain(stderr, status, evidence);
        let mut pipe = pipe.explained_by(Box::new(explain));
        Err(pipe.explain(&String::from_utf8_lossy(&stderr)))
    }
}

fn drain_stderr(pipe: &mut ProcessPipe, stderr: &mut Vec<u8>) {
    let mut buffer = [0; 4096];
    while stderr.len() <= MAX_STDERR
        && let Ok(count @ 1..) = pipe.read_stderr(&mut buffer)
    {
        stderr.extend(&buffer[..count]);
    }
}
