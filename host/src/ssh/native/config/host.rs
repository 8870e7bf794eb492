//! All that ssh_config says about one host, in the types that a connection needs.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};

use super::algorithms::{Algorithms, List, known_names};
use super::keywords::{KEYWORDS, Role};
use super::resolve::Values;
use crate::ssh::destination::Destination;
use crate::ssh::native::pattern;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::ssh::native) struct HostConfig {
    pub host: String,
    pub user: String,
    pub port: u16,
    pub family: Family,
    pub proxy: Proxy,
    pub connect_timeout: Option<Duration>,
    pub compression: bool,
    pub algorithms: Algorithms,
    pub min_rsa_bits: usize,
    pub trust: TrustConfig,
    pub login: LoginConfig,
    pub environment: Vec<(String, String)>,
    /// The agent forwarding or master connection that is asked for, which only ssh can provide.
    pub ssh_service: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::ssh::native) enum Family {
    Any,
    V4,
    V6,
}

#[derive(Serialize, Deserialize)]
pub(in crate::ssh::native) enum Proxy {
    None,
    Command(String),
    /// Through `last`, which is reached through the hops `before` it or else as ssh_config says.
    Jump {
        last: Destination,
        before: Option<String>,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::ssh::native) struct TrustConfig {
    pub alias: Option<String>,
    pub checking: Checking,
    pub user_files: Vec<PathBuf>,
    pub global_files: Vec<PathBuf>,
    pub hash: bool,
}

/// `StrictHostKeyChecking`. Nobody is asked about a key, so `ask` is `Strict`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(in crate::ssh::native) enum Checking {
    Strict,
    AcceptNew,
    Off,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::ssh::native) struct LoginConfig {
    /// The methods that are switched on, by their protocol names, best first.
    #[serde(deserialize_with = "method_names")]
    pub methods: List,
    pub identity_files: Vec<PathBuf>,
    /// The identity files were named, and are not just the usual ones.
    pub identities_named: bool,
    pub identities_only: bool,
    pub certificate_files: Vec<PathBuf>,
    pub agent: Option<PathBuf>,
    pub batch: bool,
}

const METHODS: [&str; 4] = [
    "gssapi-with-mic",
    "publickey",
    "keyboard-interactive",
    "password",
];

fn method_names<'de, D: Deserializer<'de>>(names: D) -> Result<List, D::Error> {
    known_names(names, &METHODS)
}

impl HostConfig {
    pub(super) fn new(values: &Values, crypto_policy: bool) -> Result<Self, String> {
        check_understood(values)?;
        let user = values.user();
        if user.is_empty() {
            return Err("this uid has no account and no user was named".into());
        }
        // Whether these are expanded depends on OpenSSH's version.
        for (keyword, texts) in [("User", &[user][..]), ("SetEnv", values.all("SetEnv"))] {
            if texts.iter().any(|it| it.contains('%') || it.contains("${")) {
                return Err(format!("only ssh can expand {keyword}"));
            }
        }
        let family = values.parsed("AddressFamily", |family| match family {
            "any" => Some(Family::Any),
            "inet" => Some(Family::V4),
            "inet6" => Some(Family::V6),
            _ => None,
        });
        let min_rsa_bits = values.parsed("RequiredRSASize", |bits| bits.parse().ok())?;
        let connect_timeout = values.parsed("ConnectTimeout", duration)?;
        Ok(Self {
            host: values.host()?,
            user: user.to_owned(),
            port: values.port()?,
            family: family?.unwrap_or(Family::Any),
            proxy: proxy(values)?,
            connect_timeout: connect_timeout.filter(|timeout| !timeout.is_zero()),
            compression: values.flag("Compression", false)?,
            algorithms: Algorithms::new(values, crypto_policy)?,
            min_rsa_bits: min_rsa_bits.unwrap_or(0).max(1024),
            trust: trust(values)?,
            login: login(values)?,
            environment: environment(values),
            ssh_service: ssh_service(values),
        })
    }

    /// Makes relative paths mean what they do in `directory`.
    pub(in crate::ssh::native) fn start_paths_at(&mut self, directory: &Path) {
        let (trust, login) = (&mut self.trust, &mut self.login);
        let records = trust.user_files.iter_mut().chain(&mut trust.global_files);
        let keys = login
            .identity_files
            .iter_mut()
            .chain(&mut login.certificate_files);
        for path in records.chain(keys).chain(&mut login.agent) {
            *path = directory.join(&path);
        }
    }
}

/// Fails if ssh_config asks for something that only ssh can do.
pub(super) fn check_understood(values: &Values) -> Result<(), String> {
    for keyword in KEYWORDS {
        if let Role::OnlySsh(harmless) = keyword.role {
            let is_harmless = |value: &&str| harmless.contains(&&*value.to_ascii_lowercase());
            if !values.all(keyword.name).iter().all(is_harmless) {
                return Err(format!("ssh_config sets {}", keyword.name));
            }
        }
    }
    Ok(())
}

/// Reads a time such as `90` or `1m30s`. Zero is no limit.
fn duration(text: &str) -> Option<Duration> {
    if text == "none" {
        return Some(Duration::ZERO);
    }
    let parts = text.split_inclusive(char::is_alphabetic).map(|part| {
        let digits = part.trim_end_matches(char::is_alphabetic);
        let unit = match &part[digits.len()..] {
            "" | "s" => 1,
            "m" => 60,
            "h" => 3600,
            _ => return None,
        };
        Some(Duration::from_secs(unit) * digits.parse::<u16>().ok()?.into())
    });
    parts.sum()
}

pub(super) fn proxy(values: &Values) -> Result<Proxy, String> {
    if let Some(command) = values.some("ProxyCommand") {
        return Ok(Proxy::Command(values.expand(command)?));
    }
    let Some(hops) = values.some("ProxyJump") else {
        return Ok(Proxy::None);
    };
    let hops = values.expand(hops)?;
    let (before, last) = match hops.rsplit_once(',') {
        Some((before, last)) => (Some(before.to_owned()), last),
        None => (None, &*hops),
    };
    match last.parse() {
        Ok(last) => Ok(Proxy::Jump { last, before }),
        Err(_) => Err(format!("ProxyJump is {hops:?}")),
    }
}

/// A keyword's paths, each once, or else the defaults.
fn paths(values: &Values, keyword: &str, defaults: &[&str]) -> Result<Vec<PathBuf>, String> {
    let named = values.all(keyword);
    let mut paths = Vec::new();
    for text in if named.is_empty() { defaults } else { named } {
        let path = values.path(text)?;
        if !text.eq_ignore_ascii_case("none") && !paths.contains(&path) {
            paths.push(path);
        }
    }
    Ok(paths)
}

pub(super) fn trust(values: &Values) -> Result<TrustConfig, String> {
    let checking = values.parsed("StrictHostKeyChecking", |value| match value {
        "yes" | "true" | "ask" => Some(Checking::Strict),
        "accept-new" => Some(Checking::AcceptNew),
        "no" | "false" | "off" => Some(Checking::Off),
        _ => None,
    });
    let user_files = ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"];
    let folder = values.controller.system_folder.display();
    let global_files = ["", "2"].map(|suffix| format!("{folder}/ssh_known_hosts{suffix}"));
    let global_files = global_files.each_ref().map(String::as_str);
    let named = values.all("GlobalKnownHostsFile");
    if named.iter().any(|path| path.contains(['%', '$'])) {
        return Err("ssh expands no tokens in GlobalKnownHostsFile".into());
    }
    Ok(TrustConfig {
        alias: values.one("HostKeyAlias").map(str::to_ascii_lowercase),
        checking: checking?.unwrap_or(Checking::Strict),
        user_files: paths(values, "UserKnownHostsFile", &user_files)?,
        global_files: paths(values, "GlobalKnownHostsFile", &global_files)?,
        hash: values.flag("HashKnownHosts", false)?,
    })
}

pub(super) fn login(values: &Values) -> Result<LoginConfig, String> {
    let prompts = values.parsed("NumberOfPasswordPrompts", |n| n.parse::<u32>().ok())? != Some(0);
    let interactive = values.flag("KbdInteractiveAuthentication", true)?;
    let password = values.flag("PasswordAuthentication", true)?;
    let gssapi = values.flag("GSSAPIAuthentication", false)?;
    let keys = values.flag("PubkeyAuthentication", true)?;
    let switches = [gssapi, keys, interactive && prompts, password && prompts];
    let enabled = METHODS.into_iter().zip(switches).filter(|(_, on)| *on);
    let mut methods: Vec<_> = enabled.map(|(name, _)| name).collect();
    if let Some(preferred) = values.one("PreferredAuthentications") {
        let rank = |method: &&str| preferred.split(',').position(|name| name == *method);
        methods.retain(|method| rank(method).is_some());
        methods.sort_by_key(rank);
    }

    let usual = [
        "~/.ssh/id_rsa",
        "~/.ssh/id_ecdsa",
        "~/.ssh/id_ecdsa_sk",
        "~/.ssh/id_ed25519",
        "~/.ssh/id_ed25519_sk",
        "~/.ssh/id_mldsa44_ed25519",
    ];
    let first = values.destination.identity_file.as_ref();
    let first = first.map(|path| match path.strip_prefix("~") {
        Ok(rest) => values.controller.home.join(rest),
        Err(_) => path.clone(),
    });
    let usual: &[&str] = if first.is_some() { &[] } else { &usual };
    let mut identity_files = paths(values, "IdentityFile", usual)?;
    identity_files.retain(|path| Some(path) != first.as_ref());

    let variable = |name: &str| std::env::var_os(name).map(PathBuf::from);
    let agent = match values.one("IdentityAgent") {
        None | Some("SSH_AUTH_SOCK") => variable("SSH_AUTH_SOCK"),
        Some("none") => None,
        Some(name) if name.starts_with('$') && !name.starts_with("${") => variable(&name[1..]),
        Some(path) => Some(values.path(path)?),
    };
    Ok(LoginConfig {
        methods,
        identities_named: first.is_some() || values.one("IdentityFile").is_some(),
        identity_files: first.into_iter().chain(identity_files).collect(),
        identities_only: values.flag("IdentitiesOnly", false)?,
        certificate_files: paths(values, "CertificateFile", &[])?,
        agent,
        batch: values.flag("BatchMode", false)?,
    })
}

/// What `SendEnv` and `SetEnv` offer to the server.
pub(super) fn environment(values: &Values) -> Vec<(String, String)> {
    let mut patterns = Vec::new();
    for &wanted in values.all("SendEnv") {
        match wanted.strip_prefix('-') {
            Some(removed) => patterns.retain(|&earlier| !pattern::matches(removed, earlier)),
            None => patterns.push(wanted),
        }
    }
    let own = std::env::vars_os().filter_map(|(name, value)| {
        let name = name.into_string().ok()?;
        let sent = patterns.iter().any(|sent| pattern::matches(sent, &name));
        Some((name, value.into_string().ok().filter(|_| sent)?))
    });
    let set = values.all("SetEnv").iter();
    let set = set.filter_map(|pair| pair.split_once('='));
    own.chain(set.map(|(name, value)| (name.into(), value.into())))
        .collect()
}

fn ssh_service(values: &Values) -> Option<String> {
    if values.flag("ForwardAgent", false) != Ok(false) {
        return Some("ssh_config sets ForwardAgent".into());
    }
    // A master's login may have taken a second factor that can't be repeated.
    match values.path(values.some("ControlPath")?) {
        Ok(path) => {
            let socket = path.metadata().ok()?.file_type().is_socket();
            socket.then(|| format!("a ControlMaster listens at {path:?}"))
        }
        Err(reason) => Some(reason),
    }
}
