//! Why an `ssh` did not get in, from what it wrote. OpenSSH's messages are never translated.

use crate::ssh::failures::{
    AFTER_EARLY_HANG_UP, AFTER_LATE_HANG_UP, AFTER_NO_COMMAND, AFTER_NO_VERDICT,
    AFTER_TOO_MANY_KEYS, HOW_TO_ACCEPT,
};
use crate::{ErrorKind, Failure, Remedy};

const HOST_KEY: &[&str] = &["Host key verification failed", "Bad server host key"];
const HUNG_UP: &[&str] = &["Connection closed by ", "Connection reset by "];
/// ssh begins with this when it lost the connection before the server's greeting.
const NO_GREETING: &str = "_exchange_identification: ";
const KEY_RECORDED: &str = "Permanently added";
const CONFIG: &[&str] = &[
    "bad configuration option",
    "Bad owner or permissions",
    "Can't open user config",
    "command-line",
    "environment variable",
    "jumphost loop",
    " line ",
    "not found",
    "percent_",
];

/// What is known about a login apart from ssh's complaints.
#[derive(Clone, Copy, Default)]
pub(super) struct Evidence {
    /// ssh has begun to offer credentials to the target.
    pub(super) offered_credentials: bool,
    /// We gave ssh a password, for the target or for a jump host.
    pub(super) gave_password: bool,
    /// ssh would have told us if it had begun to offer credentials to the target.
    pub(super) reports_offers: bool,
    /// This ssh says so whenever a server hangs up before its greeting, as OpenSSH did up to 9.2.
    pub(super) reports_missing_greeting: bool,
}

/// `who` is ssh or a `ProxyCommand`. The last lines decide, as a banner may come first.
pub(super) fn diagnose(who: &str, stderr: &str, evidence: Evidence) -> Failure {
    let lines = stderr.lines().map(|it| it.trim_matches(['@', ' ', '\r']));
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).collect();
    let last = |count: usize| lines[lines.len().saturating_sub(count)..].join(" ");
    let says = |count, phrases: &[&str]| contains_any(&last(count), phrases);
    let or_password = format!("check the user and the key, or {}", Remedy::LoginPassword);
    // Each jump host on the way adds two lines about the lost connection.
    let (kind, advice) = if says(8, HOST_KEY) && says(20, &["REVOKED", "revoked"]) {
        (ErrorKind::HostKey, "the server needs a new key")
    } else if says(8, HOST_KEY) && says(20, &["HAS CHANGED"]) {
        let advice = "if the change is genuine, remove the old key with `ssh-keygen -R`";
        (ErrorKind::HostKey, advice)
    } else if says(1, &["Bad server host key"]) {
        (ErrorKind::HostKey, "give the server a stronger key")
    } else if says(8, HOST_KEY) {
        (ErrorKind::HostKey, HOW_TO_ACCEPT)
    } else if says(8, &["authentication failures"]) {
        (ErrorKind::Login, AFTER_TOO_MANY_KEYS)
    } else if says(8, &["Permission denied ("]) {
        let advice = match says(8, &["password", "keyboard-interactive"]) {
            true => &or_password,
            false => "check the user, and that the key is in its authorized_keys",
        };
        (ErrorKind::Login, advice)
    } else if says(8, &["request failed on"]) || says(1, &["open failed"]) {
        (ErrorKind::Login, AFTER_NO_COMMAND)
    } else if says(8, &["open failed: administratively"]) {
        let advice = "check the jump host's AllowTcpForwarding and PermitOpen";
        (ErrorKind::Login, advice)
    } else if says(8, &["open failed"]) {
        let advice = "check that the jump host can reach that address and port";
        (ErrorKind::Connect, advice)
    } else if evidence.offered_credentials || hung_up_on_credentials(&lines, evidence) {
        let is_wordless = |line: &&str| {
            is_routine(line) || contains_any(line, &["Broken pipe", "closed by remote host"])
        };
        let wordless = lines.iter().all(is_wordless);
        (
            ErrorKind::Login,
            if wordless {
                AFTER_NO_VERDICT
            } else {
                AFTER_LATE_HANG_UP
            },
        )
    } else if says(8, &["Unable to negotiate"]) {
        let advice = "ssh_config and the server must allow an algorithm in common";
        (ErrorKind::Config, advice)
    } else if says(1, CONFIG) {
        (ErrorKind::Config, "check ssh_config")
    } else if !lines.is_empty() && lines.iter().all(|line| is_routine(line)) {
        (ErrorKind::Dropped, AFTER_EARLY_HANG_UP)
    } else {
        (ErrorKind::Connect, "check that `ssh HOST true` works")
    };
    let said: String = last(20).chars().take(2000).collect();
    let message = match said.is_empty() {
        true => format!("{who} lost the connection before the login was complete; {advice}"),
        false => format!("{who} failed, saying {said:?}; {advice}"),
    };
    Failure::new(kind, message)
}

fn contains_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Whether ssh writes this line when a server hangs up, as against a server's or a proxy's words.
fn is_routine(line: &str) -> bool {
    contains_any(line, HUNG_UP) || contains_any(line, &[NO_GREETING, KEY_RECORDED])
}

/// Judges the hang-up of a server whose login we can't watch, such as a jump host.
fn hung_up_on_credentials(lines: &[&str], evidence: Evidence) -> bool {
    // An ssh that runs over a proxy knows its server only as UNKNOWN.
    let by_address = |line: &&str| {
        let hung_up = HUNG_UP.iter().any(|start| line.starts_with(start));
        hung_up && !line.contains("UNKNOWN") || line.starts_with("Received disconnect from ")
    };
    let Some(index) = lines.iter().position(by_address) else {
        return false;
    };
    let through_proxy = lines[index..].iter().any(|line| line.contains("UNKNOWN"));
    if evidence.reports_offers && !through_proxy {
        return false;
    }
    match lines[..index].last() {
        Some(line) if line.contains(NO_GREETING) => false,
        // A server can send words of its own only once it has been asked for a login.
        Some(line) if !is_routine(line) => true,
        _ => evidence.reports_missing_greeting || evidence.gave_password,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hang_up_is_tried_again_only_if_it_came_before_the_login() {
        let closed = "Connection closed by 10.0.0.1 port 22\n";
        let early = "kex_exchange_identification: Connection closed by remote host\n";
        let behind = "Connection closed by UNKNOWN port 65535\n";
        let expired = "Your account has expired\n";
        let evidence = |reports_offers, reports_missing_greeting| Evidence {
            reports_offers,
            reports_missing_greeting,
            ..Evidence::default()
        };
        let (v8_0, v9_2) = (evidence(false, true), evidence(true, true));
        let v10 = evidence(true, false);
        for (lines, evidence, kind) in [
            (&[early, closed][..], v8_0, ErrorKind::Dropped),
            (&[closed], v8_0, ErrorKind::Login),
            (&[closed], v9_2, ErrorKind::Dropped),
            (&[early, closed, early, behind], v9_2, ErrorKind::Dropped),
            (&[closed, early, behind], v9_2, ErrorKind::Login),
            (&[closed, behind], v10, ErrorKind::Dropped),
            (&[expired, closed, behind], v10, ErrorKind::Login),
            (&["no route\n", behind], v10, ErrorKind::Connect),
        ] {
            let failure = diagnose("ssh", &lines.concat(), evidence);
            assert_eq!(failure.kind, kind, "{failure}");
        }
    }
}
