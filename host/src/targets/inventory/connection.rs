//! Where Ansible would log in for a host, and what of its way there we can't follow.

use std::path::PathBuf;

use super::config::Config;
use super::layer::{ConnectionVariables, USE_ANSIBLE};
use super::tree::VAULT;
use crate::ssh::Destination;
use crate::targets::error::{Advice, Result, TargetError, quoted};

/// Options of ssh that can lead it to another machine or account.
const ROUTING_OPTIONS: [&str; 9] = [
    "canonicaldomains",
    "canonicalizehostname",
    "hostname",
    "include",
    "port",
    "proxycommand",
    "proxyjump",
    "tag",
    "user",
];

/// One host's settings. Each error and note is the rest of a sentence about that host.
pub(super) struct Connection<'a> {
    pub(super) variables: ConnectionVariables,
    pub(super) config: &'a Config,
}

impl Connection<'_> {
    /// Fills in what `named` leaves out.
    pub(super) fn destination(&self, named: &Destination) -> Result<Destination> {
        self.require_plain_ssh(&named.host)?;
        let plain = |setting| plain(self.login_setting(setting));
        let mut destination = parse_address(plain("host")?.unwrap_or(&named.host))?;
        let user = match &named.user {
            Some(user) => Some(user.as_str()),
            None => plain("user")?,
        };
        let port = match named.port {
            Some(port) => Some(port),
            None => plain("port")?.map(parse_port).transpose()?,
        };
        // Ansible passes these as options, which ssh prefers to anything in the address.
        destination.user = user.map(str::to_owned).or(destination.user);
        destination.port = port.or(destination.port);
        destination.identity_file = plain("private_key_file")?.map(expand_home);
        destination.check().map_err(|why| {
            let login = quoted(&destination.to_string());
            TargetError::new(format!(
                "has the login {login}: {why}; set its ansible_host or ansible_user"
            ))
        })?;
        Ok(destination)
    }

    /// Notes on arguments for ssh and on `become`, where Ansible would use them.
    pub(super) fn notes(&self) -> [Option<String>; 2] {
        let becomes = (self.variables.get("ansible_", "become")).or(self.config.get("become"));
        let become_note = "has Ansible's become, which is not used; commands run as the login \
                           unless you ask for another account";
        let unused = self.ssh_arguments().find(|it| !only_tunes_speed(it));
        [
            unused.map(not_given_to_ssh),
            is_true(becomes).then(|| become_note.into()),
        ]
    }

    fn require_plain_ssh(&self, name: &str) -> Result<()> {
        let vault = self.variables.get("", VAULT);
        if let Some(path) = vault.filter(|_| !self.ignores("ignore_vault")) {
            return Err(TargetError::new(format!(
                "has variables in the vault {path:?}, which may change its address or login; \
                 {USE_ANSIBLE}, or set bsup_ignore_vault=true in the inventory if they don't"
            )));
        }
        plain(Some(self.plugin()))?;
        if self.plugin_prefix().is_none() {
            let plugin = quoted(self.plugin());
            let error =
                TargetError::new(format!("has the connection {plugin}, not SSH; exclude it"));
            return Err(error.advise(Advice::Exclude(name.to_owned())));
        }
        let program = self.ssh_setting("executable");
        let program = program.filter(|path| !["ssh", "/usr/bin/ssh"].contains(path));
        let proxy = self.ssh_setting("proxy_command");
        match (program.or(proxy)).or(self.ssh_arguments().find(|it| redirects(it))) {
            Some(route) => Err(TargetError::new(not_given_to_ssh(route))),
            None => Ok(()),
        }
    }

    fn plugin(&self) -> &str {
        let chosen = self.variables.get("ansible_", "connection");
        chosen.or(self.config.get("connection")).unwrap_or("ssh")
    }

    /// How the connection plugin's own variables begin, if it is one for SSH.
    fn plugin_prefix(&self) -> Option<&'static str> {
        match self.plugin().rsplit('.').next()? {
            "ssh" | "smart" => Some("ansible_ssh_"),
            "paramiko" | "paramiko_ssh" => Some("ansible_paramiko_"),
            "libssh" => Some("ansible_libssh_"),
            _ => None,
        }
    }

    /// The most particular spelling that is not null wins, wherever it was written.
    fn setting(&self, prefixes: &[&str], setting: &str) -> Option<&str> {
        let prefixes = self
            .plugin_prefix()
            .into_iter()
            .chain(prefixes.iter().copied());
        let mut values = prefixes.filter_map(|prefix| self.variables.get(prefix, setting));
        let value = values.next().or(self.config.get(setting));
        // Ansible fails on an empty address or port, and leaves any other empty setting out.
        value.filter(|value| !value.is_empty() || ["host", "port"].contains(&setting))
    }

    fn login_setting(&self, setting: &str) -> Option<&str> {
        self.setting(&["ansible_ssh_", "ansible_"], setting)
    }

    /// A setting for the ssh program, unless the user has said that ssh_config covers it.
    fn ssh_setting(&self, setting: &str) -> Option<&str> {
        let value = self.setting(&["ansible_ssh_"], setting);
        value.filter(|_| !self.ignores("ignore_ssh_args"))
    }

    fn ssh_arguments(&self) -> impl Iterator<Item = &str> {
        let settings = ["args", "common_args", "extra_args"].into_iter();
        settings.filter_map(|setting| self.ssh_setting(setting))
    }

    fn ignores(&self, switch: &str) -> bool {
        is_true(self.variables.get("bsup_", switch))
    }
}

fn is_true(value: Option<&str>) -> bool {
    let spellings = ["true", "yes", "on", "1", "y", "t"];
    value.is_some_and(|value| spellings.iter().any(|it| it.eq_ignore_ascii_case(value)))
}

/// Refuses a value that only Ansible can work out.
fn plain(value: Option<&str>) -> Result<Option<&str>> {
    let what = match value {
        Some(value) if value.starts_with(VAULT) => "a value in a vault".into(),
        Some(value) if is_template(value) => format!("the template {}", quoted(value)),
        _ => return Ok(value),
    };
    Err(TargetError::new(format!(
        "is reached through {what}; write a plain value"
    )))
}

/// Reads the word that Ansible gives ssh as the host, which ssh searches for a user.
fn parse_address(address: &str) -> Result<Destination> {
    if address.starts_with("ssh://") {
        let parsed = address.parse::<Destination>();
        return parsed.map_err(|why| TargetError::new(why).after("has a bad address: "));
    }
    let (user, host) = address.rsplit_once('@').unzip();
    Ok(Destination {
        host: host.unwrap_or(address).trim_matches(['[', ']']).to_owned(),
        user: user.map(str::to_owned),
        ..Destination::default()
    })
}

fn parse_port(text: &str) -> Result<u16> {
    let whole = text.trim().strip_suffix(".0").unwrap_or(text.trim());
    whole.parse().ok().filter(|&port| port > 0).ok_or_else(|| {
        let port = quoted(text);
        TargetError::new(format!(
            "has the port {port}; write a number from 1 to 65535"
        ))
    })
}

fn is_template(value: &str) -> bool {
    ["{{", "{%", "{#"].iter().any(|start| value.contains(start))
}

/// The flags, option names and values in arguments for ssh, without `-o`.
fn words(arguments: &str) -> impl Iterator<Item = &str> {
    let words = arguments.split(|c: char| c.is_whitespace() || "='\"".contains(c));
    let words = words.map(|word| word.strip_prefix("-o").unwrap_or(word));
    words.filter(|word| !word.is_empty())
}

/// Whether arguments for ssh may lead it to another machine or account.
fn redirects(arguments: &str) -> bool {
    is_template(arguments)
        || arguments.starts_with(VAULT)
        || words(arguments).any(|word| match word.starts_with('-') {
            true => word.contains(['F', 'J', 'P', 'l', 'p']),
            false => ROUTING_OPTIONS.contains(&&*word.to_ascii_lowercase()),
        })
}

/// Whether the arguments only compress and share connections, as those of most `ansible.cfg` do.
fn only_tunes_speed(arguments: &str) -> bool {
    let mut words = words(arguments);
    while let Some(word) = words.next() {
        if word.to_ascii_lowercase().starts_with("control") {
            // This is the option's value.
            words.next();
        } else if word != "-C" {
            return false;
        }
    }
    true
}

fn not_given_to_ssh(value: &str) -> String {
    format!(
        "has {} for ssh, which is not used; put the same in ssh_config, then set \
         bsup_ignore_ssh_args=true in the inventory",
        quoted(value)
    )
}

fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}
