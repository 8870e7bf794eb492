//! A report's JSON form. Keys and outcomes may be added to a version, and nothing else may change.

use std::borrow::Cow;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{
    Changes, Check, ErrorKind, Failure, FileChange, Limit, Outcome, Report, Rollback, When,
};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Json<'a> {
    v: u32,
    host: Cow<'a, str>,
    outcome: Name<Outcome>,
    ok: bool,
    code: Option<i32>,
    signal: Option<i32>,
    limit: Option<Name<Limit>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr_base64: Option<String>,
    stdout_dropped: u64,
    stderr_dropped: u64,
    stdin_unread: Option<u64>,
    wall_ms: Option<u64>,
    cpu_ms: Option<u64>,
    max_rss_kib: Option<u64>,
    killed: Option<u32>,
    left_running: Option<u32>,
    survivors: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<Name<FileChange>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    changed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Changes>,
    job: Option<Cow<'a, str>>,
    started_at: Option<String>,
    identity: Option<Cow<'a, str>>,
    destination: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    receipt: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<Cow<'a, str>>,
    check: Option<Name<Check>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    when: Option<Name<When>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rollback: Option<Name<Rollback>>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    steps: Cow<'a, [Report]>,
    error: Option<Cow<'a, Failure>>,
}

/// One of a set of names to which a later release may have added.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a name")]
enum Name<T> {
    Known(T),
    Later(String),
}

impl<T> Name<T> {
    fn known(self) -> Option<T> {
        match self {
            Self::Known(value) => Some(value),
            Self::Later(_) => None,
        }
    }
}

/// The text of a stream that was cut, without the parts of characters at its edges.
pub(crate) fn whole_characters(bytes: &[u8]) -> &[u8] {
    let is_continuation = |byte: &&u8| **byte & 0xc0 == 0x80;
    let bytes = &bytes[bytes.iter().take(3).take_while(is_continuation).count()..];
    match std::str::from_utf8(bytes) {
        Err(error) if error.error_len().is_none() => &bytes[..error.valid_up_to()],
        _ => bytes,
    }
}

/// A stream as text or else as base64, and its dropped count with any cut character added.
fn encode(bytes: &[u8], dropped: u64) -> (Option<Cow<'_, str>>, Option<String>, u64) {
    let kept = if dropped > 0 {
        whole_characters(bytes)
    } else {
        bytes
    };
    match std::str::from_utf8(kept) {
        Ok(text) => (
            Some(text.into()),
            None,
            dropped.saturating_add((bytes.len() - kept.len()) as u64),
        ),
        Err(_) => (None, Some(BASE64.encode(bytes)), dropped),
    }
}

fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (stdout, stdout_base64, stdout_dropped) = encode(&self.stdout, self.stdout_dropped);
        let (stderr, stderr_base64, stderr_dropped) = encode(&self.stderr, self.stderr_dropped);
        let milliseconds = |duration: Duration| duration.as_millis() as u64;
        let json = Json {
            v: FORMAT_VERSION,
            host: Cow::Borrowed(&self.host),
            outcome: Name::Known(self.outcome),
            ok: self.ok(),
            code: self.code,
            signal: self.signal,
            limit: self.limit.map(Name::Known),
            stdout,
            stdout_base64,
            stderr,
            stderr_base64,
            stdout_dropped,
            stderr_dropped,
            stdin_unread: self.stdin_unread,
            wall_ms: self.wall.map(milliseconds),
            cpu_ms: self.cpu.map(milliseconds),
            max_rss_kib: self.max_rss_kib,
            killed: self.killed,
            left_running: self.left_running,
            survivors: self.survivors,
            file: self.file.map(Name::Known),
            changed: self.changed,
            changes: self.changes,
            name: self.name.as_deref().map(Cow::Borrowed),
            when: self.when.map(Name::Known),
            rollback: self.rollback.map(Name::Known),
            job: self.job.as_deref().map(Cow::Borrowed),
            started_at: self.started_at.map(timestamp),
            identity: self.identity.as_deref().map(Cow::Borrowed),
            destination: self.destination.as_deref().map(Cow::Borrowed),
            receipt: self.receipt.as_deref().map(Cow::Borrowed),
            warning: self.warning.as_deref().map(Cow::Borrowed),
            check: self.check.map(Name::Known),
            steps: Cow::Borrowed(&self.steps),
            error: self.error.as_ref().map(Cow::Borrowed),
        };
        json.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Report {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        use serde::de::Error;

        let json = Json::deserialize(deserializer)?;
        if json.v != FORMAT_VERSION {
            return Err(D::Error::custom(format!(
                "the result has format version {}, and this release reads {FORMAT_VERSION}; \
                 use the release that wrote it, or a later one",
                json.v
            )));
        }
        let started_at = json.started_at.as_deref().map(humantime::parse_rfc3339);
        let decode = |text: Option<Cow<str>>, base64: Option<String>| match base64 {
            Some(base64) => BASE64.decode(base64).map_err(D::Error::custom),
            None => Ok(text.unwrap_or_default().into_owned().into_bytes()),
        };
        let outcome = json.outcome.known();
        let mut report = Self {
            host: json.host.into_owned(),
            subject: None,
            outcome: outcome.unwrap_or(Outcome::Unknown),
            code: outcome.and(json.code),
            signal: json.signal,
            limit: json.limit.and_then(Name::known),
            stdout: decode(json.stdout, json.stdout_base64)?,
            stderr: decode(json.stderr, json.stderr_base64)?,
            stdout_dropped: json.stdout_dropped,
            stderr_dropped: json.stderr_dropped,
            stdin_unread: json.stdin_unread,
            wall: json.wall_ms.map(Duration::from_millis),
            cpu: json.cpu_ms.map(Duration::from_millis),
            max_rss_kib: json.max_rss_kib,
            killed: json.killed,
            left_running: json.left_running,
            survivors: json.survivors,
            file: json.file.and_then(Name::known),
            changed: json.changed,
            changes: json.changes,
            name: json.name.map(Cow::into_owned),
            when: json.when.and_then(Name::known),
            rollback: json.rollback.and_then(Name::known),
            job: json.job.map(Cow::into_owned),
            started_at: started_at.transpose().map_err(D::Error::custom)?,
            identity: json.identity.map(Cow::into_owned),
            destination: json.destination.map(Cow::into_owned),
            receipt: json.receipt.map(Cow::into_owned),
            warning: json.warning.map(Cow::into_owned),
            outlived: None,
            check: json.check.and_then(Name::known),
            steps: json.steps.into_owned(),
            error: json.error.map(Cow::into_owned),
        };
        if report.ok() && !json.ok {
            let reason = "not ok, for a reason that only the release that wrote the result knows";
            let message = format!("{}: {reason}", report.host);
            report.error = Some(Failure::new(ErrorKind::Other, message));
        }
        Ok(report)
    }
}
