//! ssh's flags and `-o` options, all as the lines of ssh_config that they stand for.

use std::fmt::Display;

use crate::error::{Error, Result};

/// One line of ssh_config.
pub struct SshOption {
    keyword: String,
    /// The value, with any quotes around it removed.
    pub value: String,
    line: String,
    /// What the user wrote, for messages.
    written: String,
}

impl SshOption {
    /// The argument of `-o`. Only the library judges whether it is a valid line.
    pub fn parse(line: &str) -> Self {
        let separators = [' ', '\t', '='];
        let trimmed = line.trim_ascii();
        let (keyword, rest) = trimmed.split_once(separators).unwrap_or((trimmed, ""));
        let value = rest.trim_start_matches(separators);
        let unquoted = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
        Self {
            keyword: keyword.into(),
            value: unquoted('"').or(unquoted('\'')).unwrap_or(value).into(),
            line: line.into(),
            written: format!("-o {line}"),
        }
    }

    /// What a flag, or a part of the destination, stands for.
    pub fn new(keyword: &str, value: &str, written: String) -> Self {
        // ssh takes no quotes off a ProxyJump, so they are added only where they are needed.
        let line = match value.contains([' ', '\t', '"', '\'', '\\', '#', '=']) {
            true => {
                let escaped = value.replace('\\', r"\\").replace('"', r#"\""#);
                format!("{keyword}=\"{escaped}\"")
            }
            false => format!("{keyword}={value}"),
        };
        Self {
            keyword: keyword.into(),
            value: value.into(),
            line,
            written,
        }
    }

    fn sets(&self, keyword: &str) -> bool {
        self.keyword.eq_ignore_ascii_case(keyword)
    }

    /// Whether its value is one of `values`, in any case.
    pub fn is(&self, values: &[&str]) -> bool {
        values.iter().any(|it| self.value.eq_ignore_ascii_case(it))
    }

    pub fn refused(&self, why: impl Display) -> Error {
        cannot_honour(&self.written, why)
    }
}

pub fn cannot_honour(what: &str, why: impl Display) -> Error {
    Error::Usage(format!("can't honour {what}: {why}"))
}

pub const YES: &[&str] = &["yes", "true"];
pub const NO: &[&str] = &["no", "false"];
pub const NO_FORWARDING: &str = "bsup forwards no ports, tunnels or displays; use ssh for that";
const NO_MASTER: &str = "bsup makes no master's socket; use --persist to keep the connection";
const NO_LOCAL_COMMAND: &str = "bsup runs nothing on this machine; run it yourself";

/// Keywords that the library ignores. Each has the values for which that is harmless, and the reason
/// for refusing any other value.
#[rustfmt::skip]
const UNSUPPORTED: &[(&str, &[&str], &str)] = &[
    ("ControlMaster", &["no", "false", "auto"], NO_MASTER),
    ("DynamicForward", &[], NO_FORWARDING),
    ("ForkAfterAuthentication", NO, "to leave work running, use bsupctl run --detach"),
    ("ForwardX11", NO, NO_FORWARDING),
    ("LocalCommand", &["none"], NO_LOCAL_COMMAND),
    ("LocalForward", &[], NO_FORWARDING),
    ("PermitLocalCommand", NO, NO_LOCAL_COMMAND),
    ("RemoteCommand", &["none"], "write the command after the host"),
    ("RemoteForward", &[], NO_FORWARDING),
    ("Tunnel", NO, NO_FORWARDING),
];

/// Options in their order of precedence: the first for a keyword wins.
#[derive(Default)]
pub struct SshOptions(pub Vec<SshOption>);

impl SshOptions {
    pub fn get(&self, keyword: &str) -> Option<&SshOption> {
        self.0.iter().find(|option| option.sets(keyword))
    }

    /// Removes the options for a keyword that is not for the library, and gives the one that wins.
    pub fn take(&mut self, keyword: &str) -> Option<SshOption> {
        let taken = Vec::from_iter(self.0.extract_if(.., |option| option.sets(keyword)));
        taken.into_iter().next()
    }

    /// [`take`](Self::take), for a keyword with a fixed set of values. Each comes with its meaning.
    pub fn choice<T: Copy>(
        &mut self,
        keyword: &str,
        choices: &[(&[&str], T)],
    ) -> Result<Option<T>> {
        let meaning = |option: SshOption| {
            let chosen = choices.iter().find(|(values, _)| option.is(values));
            chosen.map(|(_, meaning)| *meaning).ok_or_else(|| {
                let values = Vec::from_iter(choices.iter().map(|(values, _)| values[0]));
                option.refused(format!("{keyword} can be {}", values.join(" or ")))
            })
        };
        self.take(keyword).map(meaning).transpose()
    }

    /// Refuses what would be accepted and then not done.
    pub fn refuse_unsupported(&mut self) -> Result<()> {
        for (keyword, harmless, why) in UNSUPPORTED {
            if let Some(option) = self.take(keyword).filter(|it| !it.is(harmless)) {
                return Err(option.refused(why));
            }
        }
        Ok(())
    }

    pub fn into_lines(self) -> Vec<String> {
        self.0.into_iter().map(|option| option.line).collect()
    }
}
