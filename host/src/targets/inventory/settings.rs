//! The variables that say how to reach a host, and which of two values wins.

use std::path::PathBuf;
use std::sync::Arc;

use super::{USE_ANSIBLE, VAULT, quoted};
use crate::ssh::Destination;

/// The variable that says that ssh_config does what the inventory's arguments for ssh do.
const IGNORE_SSH_ARGS: &str = "bsup_ignore_ssh_args";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Key {
    Address,
    Port,
    User,
    IdentityFile,
    Connection,
    SshProgram,
    SshArgs,
    SshCommonArgs,
    SshExtraArgs,
    IgnoreSshArgs,
    Become,
    /// The path of an encrypted file of variables.
    Vault,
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
        let key = match name {
            "ansible_host" | "ansible_ssh_host" => Key::Address,
            "ansible_port" | "ansible_ssh_port" => Key::Port,
            "ansible_user" | "ansible_ssh_user" => Key::User,
            "ansible_private_key_file" | "ansible_ssh_private_key_file" => Key::IdentityFile,
            "ansible_connection" => Key::Connection,
            "ansible_ssh_executable" => Key::SshProgram,
            "ansible_ssh_args" => Key::SshArgs,
            "ansible_ssh_common_args" => Key::SshCommonArgs,
            "ansible_ssh_extra_args" => Key::SshExtraArgs,
            "ansible_become" => Key::Become,
            IGNORE_SSH_ARGS => Key::IgnoreSshArgs,
            VAULT => Key::Vault,
            "ansible_group_priority" if source == Source::Group => {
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
            ssh_spelling: name.starts_with("ansible_ssh_"),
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

    fn is_true(&self, key: Key) -> bool {
        let value = self.get(key).unwrap_or_default().to_ascii_lowercase();
        ["true", "yes", "on", "1", "y", "t"].contains(&&*value)
    }

    /// The value, unless the user has said that ssh_config covers it.
    fn for_ssh(&self, key: Key) -> Option<&str> {
        self.get(key).filter(|_| !self.is_true(Key::IgnoreSshArgs))
    }

    fn ssh_arguments(&self) -> impl Iterator<Item = &str> {
        let keys = [Key::SshArgs, Key::SshCommonArgs, Key::SshExtraArgs];
        keys.into_iter().filter_map(|key| self.for_ssh(key))
    }

    pub(super) fn ssh_note(&self) -> Option<String> {
        self.ssh_arguments().next().map(not_given_to_ssh)
    }

    pub(super) fn become_note(&self) -> Option<String> {
        let note = "has ansible_become, which is not used; only --sudo and --as change the account";
        self.is_true(Key::Become).then(|| note.into())
    }

    pub(super) fn vault_note(&self) -> Option<String> {
        let path = self.get(Key::Vault)?;
        Some(format!(
            "has variables in the vault {path:?}, which is not read; if it holds an address or a \
             login, {USE_ANSIBLE}"
        ))
    }

    /// Fills in what `named` leaves out. An error is the rest of a sentence about the host.
    pub(super) fn destination(&self, named: &Destination) -> Result<Destination, String> {
        let plain = |key| match self.get(key) {
            Some(value) if value.starts_with(VAULT) => {
                Err("is reached through a value in a vault; write a plain value".into())
            }
            Some(value) if is_template(value) => Err(format!(
                "is reached through the template {}; write a plain value",
                quoted(value)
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
        let program = self.for_ssh(Key::SshProgram);
        let program = program.filter(|path| !["ssh", "/usr/bin/ssh"].contains(path));
        if let Some(route) = program.or(self.ssh_arguments().find(|it| redirects(it))) {
            return Err(not_given_to_ssh(route));
        }
        let user = match &named.user {
            Some(user) => Some(user.as_str()),
            None => plain(Key::User)?,
        };
        let port = match named.port {
            Some(port) => Some(port),
            None => plain(Key::Port)?.map(parse_port).transpose()?,
        };
        let host = plain(Key::Address)?.unwrap_or(&named.host);
        let destination = Destination {
            host: host.trim_matches(['[', ']']).to_owned(),
            user: user.map(str::to_owned),
            port,
            identity_file: plain(Key::IdentityFile)?.map(expand_home),
        };
        let checked = destination.check();
        checked.map_err(|why| format!("has the login {:?}: {why}", destination.to_string()))?;
        Ok(destination)
    }
}

fn parse_port(text: &str) -> Result<u16, String> {
    let port = text.parse().ok().filter(|&port| port > 0);
    port.ok_or_else(|| {
        format!(
            "has the port {}; write a number from 1 to 65535",
            quoted(text)
        )
    })
}

fn is_template(value: &str) -> bool {
    value.contains("{{") || value.contains("{%")
}

/// Whether arguments for ssh may lead it to another machine or account.
fn redirects(arguments: &str) -> bool {
    let mut words = arguments.split(|c: char| c.is_whitespace() || "='\"".contains(c));
    is_template(arguments)
        || arguments.starts_with(VAULT)
        || words.any(|word| match word.strip_prefix("-o").unwrap_or(word) {
            flags if flags.starts_with('-') => flags.contains(['F', 'J', 'l', 'p']),
            keyword => ["hostname", "port", "proxycommand", "proxyjump", "user"]
                .contains(&&*keyword.to_ascii_lowercase()),
        })
}

fn not_given_to_ssh(value: &str) -> String {
    format!(
        "has {} for ssh, which is not used; put the same in ssh_config, then set \
         {IGNORE_SSH_ARGS}=true in the inventory",
        quoted(value)
    )
}

fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
