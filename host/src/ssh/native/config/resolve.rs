//! Which lines apply to a host, and what `%` tokens mean for it.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::num::NonZeroU16;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};
use sha1::{Digest, Sha1};

use super::controller::Controller;
use super::keywords::{Keyword, Role};
use super::parse::{Criterion, Line};
use crate::ssh::deadline::Deadline;
use crate::ssh::destination::Destination;
use crate::ssh::native::pattern;
use crate::ssh::system::shell;

/// The values that apply to one host. An `Err` names what only ssh can judge.
pub(super) struct Values<'a> {
    pub(super) controller: &'a Controller,
    pub(super) destination: &'a Destination,
    values: HashMap<&'static str, Vec<&'a str>>,
    /// The host's real name, which is settled before the final pass.
    settled: Option<String>,
}

impl<'a> Values<'a> {
    pub(super) fn new(controller: &'a Controller, destination: &'a Destination) -> Self {
        Self {
            controller,
            destination,
            values: HashMap::new(),
            settled: None,
        }
    }

    /// Takes in the lines that apply. Without a deadline, `Match exec` runs nothing and fails.
    pub(super) fn apply(
        &mut self,
        lines: &'a [Line],
        deadline: Option<&Deadline>,
    ) -> Result<(), String> {
        let mut active = true;
        for line in lines {
            match line {
                Line::Host(patterns) => {
                    let host = self.settled.as_ref().unwrap_or(&self.destination.host);
                    active = pattern::selects(patterns, host);
                }
                Line::Match(criteria) => {
                    active = true;
                    for criterion in criteria {
                        active = active && self.meets(criterion, deadline)? != criterion.negated;
                    }
                }
                Line::Include(lines) if active => self.apply(lines, deadline)?,
                Line::Set(keyword, words) if active => self.set(keyword, words),
                Line::Include(_) | Line::Set(..) => {}
            }
        }
        Ok(())
    }

    pub(super) fn set(&mut self, keyword: &Keyword, words: &'a [String]) {
        let proxies = ["ProxyCommand", "ProxyJump"];
        if proxies.contains(&keyword.name) && proxies.iter().any(|name| self.one(name).is_some()) {
            return;
        }
        let values = self.values.entry(keyword.name).or_default();
        if values.is_empty() || keyword.role == Role::Gathered {
            values.extend(words.iter().map(String::as_str));
        }
    }

    /// Fixes the host's real name, as ssh does between its two passes.
    pub(super) fn settle(&mut self) -> Result<(), String> {
        let host = self.host()?;
        self.settled = Some(match host.parse::<IpAddr>() {
            Ok(address) => address.to_string(),
            Err(_) if host.split('.').all(is_number) => {
                return Err(format!("only ssh can tell which address {host:?} is"));
            }
            // A zone names an interface, where case counts.
            Err(_) if host.contains([':', '%']) => host,
            Err(_) => host.to_ascii_lowercase(),
        });
        Ok(())
    }

    fn meets(&self, criterion: &Criterion, deadline: Option<&Deadline>) -> Result<bool, String> {
        let list = &criterion.argument;
        Ok(match &*criterion.name {
            "canonical" | "final" => self.settled.is_some(),
            "exec" => {
                let command = self.expand(list)?;
                deadline.map_or(Ok(false), |deadline| succeeds(&command, deadline))?
            }
            "host" => pattern::selects_host(list, &self.host()?),
            "localuser" => pattern::selects(list.split(','), &self.controller.user),
            "originalhost" => pattern::selects_host(list, &self.destination.host),
            "user" => pattern::selects(list.split(','), self.user()),
            _all => true,
        })
    }

    /// Every keyword that has a value, in an order that does not vary.
    pub(super) fn sorted(&self) -> BTreeMap<&&str, &Vec<&'a str>> {
        self.values.iter().collect()
    }

    pub(super) fn all(&self, keyword: &str) -> &[&'a str] {
        self.values.get(keyword).map_or(&[], Vec::as_slice)
    }

    pub(super) fn one(&self, keyword: &str) -> Option<&'a str> {
        self.all(keyword).first().copied()
    }

    /// A value, unless it is `none`.
    pub(super) fn some(&self, keyword: &str) -> Option<&'a str> {
        let value = self.one(keyword);
        value.filter(|value| !value.eq_ignore_ascii_case("none"))
    }

    pub(super) fn parsed<T>(
        &self,
        keyword: &str,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, String> {
        let parse = |value: &str| {
            parse(&value.to_ascii_lowercase()).ok_or_else(|| format!("{keyword} is {value:?}"))
        };
        self.one(keyword).map(parse).transpose()
    }

    pub(super) fn flag(&self, keyword: &str, default: bool) -> Result<bool, String> {
        let flag = self.parsed(keyword, |value| match value {
            "yes" | "true" => Some(true),
            "no" | "false" => Some(false),
            _ => None,
        });
        Ok(flag?.unwrap_or(default))
    }

    pub(super) fn host(&self) -> Result<String, String> {
        let alias = &self.destination.host;
        match (&self.settled, self.one("HostName")) {
            (Some(host), _) => Ok(host.clone()),
            (None, Some(name)) => substitute(name, |token| (token == 'h').then(|| alias.clone())),
            (None, None) => Ok(alias.clone()),
        }
    }

    pub(super) fn user(&self) -> &str {
        let user = self.destination.user.as_deref().or(self.one("User"));
        user.unwrap_or(&self.controller.user)
    }

    pub(super) fn port(&self) -> Result<u16, String> {
        let configured = self.parsed("Port", |port| port.parse::<NonZeroU16>().ok())?;
        let port = self.destination.port.or(configured.map(u16::from));
        Ok(port.unwrap_or(22))
    }

    /// Replaces `%` tokens.
    pub(super) fn expand(&self, text: &str) -> Result<String, String> {
        if !text.contains('%') {
            return Ok(text.to_owned());
        }
        let (host, port, controller) = (self.host()?, self.port()?, self.controller);
        let alias = &self.destination.host;
        substitute(text, |token| {
            Some(match token {
                // OpenSSH's versions differ on whether the jump host is part of the hash.
                'C' if self.some("ProxyJump").is_none() => {
                    let connection = format!("{}{host}{port}{}", controller.hostname, self.user());
                    format!("{:x}", Sha1::digest(connection))
                }
                'd' => controller.home.to_str()?.to_owned(),
                'h' => host.clone(),
                'i' => controller.uid.to_string(),
                'k' => self.one("HostKeyAlias").unwrap_or(alias).to_owned(),
                'L' => controller.hostname.split('.').next()?.to_owned(),
                'l' => controller.hostname.clone(),
                'n' => alias.clone(),
                'p' => port.to_string(),
                'r' => self.user().to_owned(),
                'u' => controller.user.clone(),
                _ => return None,
            })
        })
    }

    /// Replaces a leading `~`, `%` tokens and `${VARIABLES}`.
    pub(super) fn path(&self, text: &str) -> Result<PathBuf, String> {
        let unexpandable = || format!("only ssh can expand {text:?}");
        let (mut path, mut rest) = match text.strip_prefix('~') {
            Some(rest) if rest.starts_with('/') => (self.controller.home.clone().into(), rest),
            Some(_) => return Err(unexpandable()),
            None => (std::ffi::OsString::new(), text),
        };
        while let Some((before, after)) = rest.split_once("${") {
            let (name, after) = after.split_once('}').ok_or_else(unexpandable)?;
            path.push(self.expand(before)?);
            path.push(std::env::var_os(name).ok_or_else(|| format!("${{{name}}} is not set"))?);
            rest = after;
        }
        path.push(self.expand(rest)?);
        Ok(path.into())
    }
}

/// Whether this could be part of an address in an old spelling, such as `10.1` or `10.0.0.01`.
fn is_number(text: &str) -> bool {
    let hex = text.strip_prefix("0x").or(text.strip_prefix("0X"));
    u32::from_str_radix(hex.unwrap_or(text), hex.map_or(10, |_| 16)).is_ok()
}

fn substitute(text: &str, value: impl Fn(char) -> Option<String>) -> Result<String, String> {
    let mut result = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        if c != '%' {
            result.push(c);
            continue;
        }
        let replacement = match chars.next() {
            Some('%') => Some("%".to_owned()),
            token => token.and_then(&value),
        };
        result += &replacement.ok_or_else(|| format!("only ssh can expand {text:?}"))?;
    }
    Ok(result)
}

/// Runs the command of a `Match exec`.
fn succeeds(text: &str, deadline: &Deadline) -> Result<bool, String> {
    let failed = |why: &dyn std::fmt::Display| format!("Match exec {text:?} failed: {why}");
    let mut command: Command = shell(text);
    let quiet = command.stdin(Stdio::null()).stdout(Stdio::null());
    let child = quiet.stderr(Stdio::null()).process_group(0).spawn();
    let mut child = child.map_err(|error| failed(&error))?;
    let pid = Pid::from_child(&child);
    let (running, ended) = mpsc::channel::<()>();
    // The child stays unreaped, so that its id is still its own if it has to be killed.
    let watcher = std::thread::Builder::new().spawn(move || {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), options));
        drop(running);
    });
    let waited = ended.recv_timeout(deadline.left());
    if watcher.is_err() || waited == Err(mpsc::RecvTimeoutError::Timeout) {
        let _ = kill_process_group(pid, Signal::KILL);
    }
    let status = child.wait().map_err(|error| failed(&error))?;
    status.code().map(|code| code == 0).ok_or(failed(&status))
}
