//! The variables that say how to reach a host, and which of two values wins.

use std::path::PathBuf;
use std::sync::Arc;

use crate::ssh::Destination;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Key {
    Address,
    Port,
    User,
    IdentityFile,
    Connection,
    SshArguments,
}

/// Where a value was written, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Source {
    Group,
    GroupVarsFolder,
    Host,
    HostVarsFolder,
}

/// Ansible's order of precedence: the greater wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    source: Source,
    depth: usize,
    priority: i64,
    group: Option<Arc<str>>,
}

#[derive(Clone, Debug)]
struct Setting {
    key: Key,
    /// Spelled `ansible_ssh_*`, which Ansible prefers wherever the other spelling was written.
    ssh_spelling: bool,
    rank: Rank,
    value: Arc<str>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    settings: Vec<Setting>,
    priority: Option<i64>,
}

impl Settings {
    /// Keeps the variable if it is one that matters here.
    pub(super) fn set(&mut self, source: Source, name: &str, value: &str) {
        let Some(name) = name.strip_prefix("ansible_") else {
            return;
        };
        let plain = name.strip_prefix("ssh_");
        let key = match plain.unwrap_or(name) {
            "host" => Key::Address,
            "port" => Key::Port,
            "user" => Key::User,
            "private_key_file" => Key::IdentityFile,
            "connection" => Key::Connection,
            "args" | "common_args" | "extra_args" => Key::SshArguments,
            "group_priority" if source == Source::Group => {
                self.priority = value.parse().ok();
                return;
            }
            _ => return,
        };
        let rank = Rank {
            source,
            depth: 0,
            priority: 0,
            group: None,
        };
        self.offer(Setting {
            key,
            ssh_spelling: plain.is_some(),
            rank,
            value: value.into(),
        });
    }

    /// Keeps the user and port of a host that was written `user@host:port`.
    pub(super) fn set_login(&mut self, named: &Destination) {
        if let Some(user) = &named.user {
            self.set(Source::Host, "ansible_user", user);
        }
        if let Some(port) = named.port {
            self.set(Source::Host, "ansible_port", &port.to_string());
        }
    }

    fn offer(&mut self, new: Setting) {
        match self.settings.iter_mut().find(|old| old.key == new.key) {
            Some(old) if (old.ssh_spelling, &old.rank) > (new.ssh_spelling, &new.rank) => {}
            Some(old) => *old = new,
            None => self.settings.push(new),
        }
    }

    /// Takes each of `other`'s values that ranks no lower than ours.
    pub(super) fn absorb(&mut self, other: &Self) {
        other
            .settings
            .iter()
            .for_each(|setting| self.offer(setting.clone()));
    }

    pub(super) fn rank_as_group(&mut self, depth: usize, name: &str) {
        for Setting { rank, .. } in &mut self.settings {
            rank.depth = depth;
            rank.priority = self.priority.unwrap_or(1);
            rank.group = Some(name.into());
        }
    }

    fn get(&self, key: Key) -> Option<&str> {
        let setting = self.settings.iter().find(|setting| setting.key == key)?;
        Some(&*setting.value).filter(|value| !value.is_empty())
    }

    pub(super) fn has_ssh_arguments(&self) -> bool {
        self.get(Key::SshArguments).is_some()
    }

    /// Fills in what `named` leaves out. An error is the rest of a sentence about the host.
    pub(super) fn destination(&self, named: &Destination) -> Result<Destination, String> {
        let plain = |key| match self.get(key) {
            Some(value) if value.contains("{{") || value.contains("{%") => Err(format!(
                "is reached through the template {value:?}; write a plain value"
            )),
            value => Ok(value),
        };
        let connection = plain(Key::Connection)?.unwrap_or("ssh");
        let plugin = connection.rsplit('.').next().unwrap_or(connection);
        if !["ssh", "smart", "paramiko", "paramiko_ssh", "libssh"].contains(&plugin) {
            let name = &named.host;
            return Err(format!(
                "has the connection {connection:?}, not SSH; add -x {name}"
            ));
        }
        let bad_port = |port| format!("has the port {port:?}; write a number from 1 to 65535");
        let port = plain(Key::Port)?.map(|port| {
            let parsed = port.parse::<std::num::NonZeroU16>();
            parsed.map(u16::from).map_err(|_| bad_port(port))
        });
        let host = plain(Key::Address)?.unwrap_or(&named.host);
        let destination = Destination {
            host: host.trim_matches(['[', ']']).to_owned(),
            user: named.user.clone().or(plain(Key::User)?.map(str::to_owned)),
            port: named.port.or(port.transpose()?),
            identity_file: plain(Key::IdentityFile)?.map(expand_home),
        };
        let checked = destination.check();
        checked.map_err(|why| format!("has the login {:?}: {why}", destination.to_string()))?;
        Ok(destination)
    }
}

fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
