//! Telling when a host has restarted.
//!
//! A reboot races its own command: that may exit 0 before the shutdown begins, be killed, or lose
//! its connection. So only an answer from a new boot counts.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::connect::{logged_out, pause, pause_after};
use crate::report::without_host;
use crate::time::later;
use crate::{Canceller, Command, Error, ErrorKind, Failure, Host, Outcome, Report, lock};

/// A container has its host's boot id, so its restart shows only in when its first process began.
/// That file is hidden where /proc has `hidepid`.
const ASK_FOR_BOOT: &str = r#"read -r id </proc/sys/kernel/random/boot_id || exit
read -r init </proc/1/stat
echo "$id"; echo "${init##*) }""#;

/// How long one question may take on the target.
const ANSWER_TIME: Duration = Duration::from_secs(10);

/// The signals that end processes at a shutdown.
const SHUTDOWN_SIGNALS: [i32; 3] = [1, 9, 15];

#[derive(Debug)]
struct Boot {
    id: String,
    init_started: Option<u64>,
}

impl Boot {
    fn read(answer: &[u8]) -> Self {
        let answer = String::from_utf8_lossy(answer);
        let (id, status) = answer.split_once('\n').unwrap_or_default();
        // It is the 22nd field, and the first two have been cut off.
        let init_started = status.split(' ').nth(19).and_then(|it| it.parse().ok());
        let id = id.into();
        Self { id, init_started }
    }

    fn differs_from(&self, other: &Self) -> bool {
        let starts = self.init_started.zip(other.init_started);
        self.id != other.id || starts.is_some_and(|(one, other)| one != other)
    }
}

/// A host whose present boot is known, and which is about to be restarted.
pub(super) struct Reboot {
    question: Command,
    before: Boot,
    timeout: Duration,
    /// When the engine last began to log in again under the command.
    lost_at: Arc<Mutex<Option<Instant>>>,
}

impl Reboot {
    /// Moves `command` to a login that the engine tries to regain for no longer than `timeout`,
    /// and asks there which boot this is. The error is a report that says that nothing ran.
    pub(super) async fn prepare(
        command: &mut Command,
        timeout: Duration,
    ) -> Result<Self, Box<Report>> {
        if command.host.is_local() {
            let why = "this machine can't be waited for by a program that runs on it";
            return Err(not_started(
                command.host.name(),
                ErrorKind::InvalidRequest,
                why,
            ));
        }
        let lost_at = Arc::<Mutex<_>>::default();
        let noted = Arc::clone(&lost_at);
        command.host = logged_out(&command.host)
            .reconnect_timeout(
                command
                    .host
                    .settings()
                    .timing
                    .reconnect_timeout
                    .min(timeout),
            )
            .on_reconnect(move |_| *lock(&noted) = Some(Instant::now()));
        let mut question = command.host.command("/bin/sh", ANSWER_TIME);
        question.args(["-c", ASK_FOR_BOOT]).grace(Duration::ZERO);
        question.identity(command.request.identities().0.clone());
        question.cancellers.clone_from(&command.cancellers);
        match question
            .run_async()
            .await
            .unwrap_or_else(Error::into_report)
        {
            answer if answer.ok() => Ok(Self {
                question,
                before: Boot::read(&answer.stdout),
                timeout,
                lost_at,
            }),
            answer if !answer.may_have_run() => Err(answer.into()),
            answer => {
                let why = format!(
                    "not restarted, since its boot id can't be read: {}",
                    cause(&answer)
                );
                Err(not_started(&answer.host, ErrorKind::Start, &why))
            }
        }
    }

    /// Waits for the new boot, unless `ran` shows that the command failed by itself.
    pub(super) async fn complete(mut self, ran: Report) -> Report {
        if !may_have_restarted(&ran) {
            return ran;
        }
        let lost_at = lock(&self.lost_at).filter(|_| ran.outcome == Outcome::Unknown);
        let (now, timeout) = (Instant::now(), self.timeout);
        let ended = self
            .wait_until(later(lost_at.unwrap_or(now), timeout))
            .await;
        let (outcome, kind, problem) = match ended {
            Ok(()) => {
                return Report {
                    outcome: Outcome::Exited,
                    code: Some(0),
                    signal: None,
                    receipt: None,
                    wall: Some(ran.wall.unwrap_or_default() + now.elapsed()),
                    error: ran.error.filter(|it| it.kind == ErrorKind::Output),
                    ..ran
                };
            }
            Err(_) if self.is_cancelled() => (
                Outcome::Unknown,
                ErrorKind::Cancelled,
                "interrupted while it may be restarting; see whether it comes back".into(),
            ),
            Err(answer) if answer.ok() && ran.outcome != Outcome::Unknown => (
                Outcome::TimedOut,
                ErrorKind::Timeout,
                format!("it had not restarted {timeout:?} after the command; see what that did"),
            ),
            Err(answer) if answer.ok() => return ran,
            Err(answer) => (
                Outcome::Unknown,
                ErrorKind::Reboot,
                format!(
                    "it did not come back from its restart within {timeout:?} ({}); look at its console",
                    cause(&answer)
                ),
            ),
        };
        Report {
            outcome,
            code: None,
            signal: None,
            // The command's own result would not say whether the host came back.
            receipt: None,
            error: Some(Failure::new(kind, format!("{}: {problem}", ran.host))),
            ..ran
        }
    }

    /// The error is the last answer, or the failure to get one.
    async fn wait_until(&mut self, deadline: Instant) -> Result<(), Box<Report>> {
        let left = || deadline.saturating_duration_since(Instant::now());
        let (mut attempts, mut refusals, mut is_connected) = (0, 0, false);
        loop {
            if !is_connected {
                self.question.host = impatient(&self.question.host, left());
            }
            let answer = self
                .question
                .run_async()
                .await
                .unwrap_or_else(Error::into_report);
            if answer.ok() && Boot::read(&answer.stdout).differs_from(&self.before) {
                return Ok(());
            }
            (attempts, is_connected) = (attempts + 1, answer.ok());
            let time = match answer.error_kind() {
                Some(ErrorKind::HostKey | ErrorKind::WrongPassword) => return Err(answer.into()),
                // Logins are refused while a host stops and starts. These credentials worked a
                // moment ago, and the pauses double so that few tries count against the account.
                Some(ErrorKind::Login) => {
                    refusals += 1;
                    Duration::from_secs(1 << refusals.min(6))
                }
                _ => pause_after(attempts),
            };
            if left().is_zero() || self.is_cancelled() {
                return Err(answer.into());
            }
            pause(&self.question.cancellers, time.min(left())).await;
        }
    }

    fn is_cancelled(&self) -> bool {
        self.question.cancellers.iter().any(Canceller::is_cancelled)
    }
}

/// `host` with no connection, for questions that are better asked again than waited for.
fn impatient(host: &Host, left: Duration) -> Host {
    let connect_timeout = host.settings().launcher.connect_timeout;
    logged_out(host)
        .reconnect_timeout(Duration::ZERO)
        .connect_timeout(connect_timeout.min(left.max(ANSWER_TIME)))
}

/// Whether the command succeeded, or ended as a shutdown would end it.
fn may_have_restarted(ran: &Report) -> bool {
    use ErrorKind::{Lease, Reboot, ShimSignaled, SupervisorLost};
    // A shell exits with 128 and the signal that ended its command.
    let signal = ran.signal.or(ran.code.map(|code| code - 128));
    ran.work_succeeded()
        || ran.outcome == Outcome::Unknown
        || signal.is_some_and(|signal| SHUTDOWN_SIGNALS.contains(&signal))
        || matches!(
            ran.error_kind(),
            Some(Reboot | ShimSignaled | SupervisorLost | Lease)
        )
}

fn cause(answer: &Report) -> String {
    match &answer.error {
        Some(error) => without_host(&error.message, &answer.host).into(),
        None => crate::report::quoted(&answer.stderr),
    }
}

fn not_started(host: &str, kind: ErrorKind, why: &str) -> Box<Report> {
    let failure = Failure::new(kind, format!("{host}: {why}"));
    Report::new(host, Outcome::NotStarted, Some(failure)).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_boot_differs_by_its_id_or_by_a_known_start_of_its_first_process() {
        let boot = |id: &str, start: &str| {
            Boot::read(format!("{id}\n{}{start} 9\n", "0 ".repeat(19)).as_bytes())
        };
        assert!(boot("a", "1").differs_from(&boot("b", "1")));
        assert!(boot("a", "1").differs_from(&boot("a", "2")));
        assert!(!boot("a", "1").differs_from(&boot("a", "1")));
        assert!(!boot("a", "1").differs_from(&Boot::read(b"a\n\n")));
    }

    #[test]
    fn only_a_failure_that_a_shutdown_would_cause_is_waited_out() {
        let stopped = |outcome, kind| Report::new("h", outcome, Some(Failure::new(kind, "")));
        let exited = |code| Report {
            code: Some(code),
            ..Report::new("h", Outcome::Exited, None)
        };
        for (ran, expected) in [
            (exited(0), true),
            (exited(143), true),
            (exited(1), false),
            (stopped(Outcome::Cancelled, ErrorKind::Reboot), true),
            (stopped(Outcome::Cancelled, ErrorKind::ShimSignaled), true),
            (stopped(Outcome::Unknown, ErrorKind::ConnectionLost), true),
            (stopped(Outcome::Cancelled, ErrorKind::Cancelled), false),
            (stopped(Outcome::TimedOut, ErrorKind::Timeout), false),
            (stopped(Outcome::Refused, ErrorKind::SudoRefused), false),
        ] {
            assert_eq!(may_have_restarted(&ran), expected, "{ran:?}");
        }
    }
}
