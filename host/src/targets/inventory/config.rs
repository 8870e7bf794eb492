//! The defaults that Ansible takes from `ansible.cfg` and from its environment variables.

use std::collections::HashMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::targets::error::Result;
use crate::targets::text_file;

/// Each setting by the end of its variable's name, with its environment variable and its key.
#[rustfmt::skip]
const SETTINGS: [(&str, &str, &str); 10] = [
    ("user",             "ANSIBLE_REMOTE_USER",      "defaults.remote_user"),
    ("port",             "ANSIBLE_REMOTE_PORT",      "defaults.remote_port"),
    ("private_key_file", "ANSIBLE_PRIVATE_KEY_FILE", "defaults.private_key_file"),
    ("connection",       "ANSIBLE_TRANSPORT",        "defaults.transport"),
    ("hash_behaviour",   "ANSIBLE_HASH_BEHAVIOUR",   "defaults.hash_behaviour"),
    ("become",           "ANSIBLE_BECOME",           "privilege_escalation.become"),
    ("executable",       "ANSIBLE_SSH_EXECUTABLE",   "ssh_connection.ssh_executable"),
    ("args",             "ANSIBLE_SSH_ARGS",         "ssh_connection.ssh_args"),
    ("common_args",      "ANSIBLE_SSH_COMMON_ARGS",  "ssh_connection.ssh_common_args"),
    ("extra_args",       "ANSIBLE_SSH_EXTRA_ARGS",   "ssh_connection.ssh_extra_args"),
];

pub(super) struct Config {
    values: HashMap<&'static str, String>,
    /// Whether a mapping adds to a weaker one of the same name, rather than replacing it.
    pub(super) merges_mappings: bool,
    /// Where Ansible would be run.
    pub(super) working_folder: Option<PathBuf>,
}

impl Config {
    /// Reads the first file that exists of those that Ansible looks for.
    pub(super) fn find() -> Result<Self> {
        let named = std::env::var_os("ANSIBLE_CONFIG").map(PathBuf::from);
        let named = named.map(|path| match path.is_dir() {
            true => path.join("ansible.cfg"),
            false => path,
        });
        // Anyone could have put a file in a folder that all may write.
        let mode = Path::new(".").metadata().map(|it| it.permissions().mode());
        let here = mode.is_ok_and(|mode| mode & 0o002 == 0);
        let candidates = [
            named,
            here.then(|| "ansible.cfg".into()),
            std::env::home_dir().map(|home| home.join(".ansible.cfg")),
            Some("/etc/ansible/ansible.cfg".into()),
        ];
        let path = candidates.into_iter().flatten().find(|path| path.exists());
        let mut config = Self::read(path.as_deref(), |name| std::env::var(name).ok())?;
        config.working_folder = Some(".".into());
        Ok(config)
    }

    pub(super) fn read(
        path: Option<&Path>,
        environment: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let mut keys = HashMap::new();
        if let Some(path) = path {
            keys = parse(&text_file::read(path).map_err(|error| error.in_file(path))?);
            let key_file = keys.get_mut("defaults.private_key_file");
            if let Some(file) = key_file.filter(|it| !it.is_empty() && !it.starts_with('~')) {
                let beside = path.with_file_name(&*file);
                *file = std::path::absolute(&beside)
                    .unwrap_or(beside)
                    .to_string_lossy()
                    .into();
            }
        }
        let values = SETTINGS.into_iter().filter_map(|(setting, variable, key)| {
            Some((setting, environment(variable).or(keys.remove(key))?))
        });
        let values: HashMap<_, _> = values.collect();
        Ok(Self {
            merges_mappings: values.get("hash_behaviour").is_some_and(|it| it == "merge"),
            values,
            working_folder: None,
        })
    }

    pub(super) fn get(&self, setting: &str) -> Option<&str> {
        self.values.get(setting).map(String::as_str)
    }
}

/// The values of a file for Python's `configparser`, by `section.key`.
fn parse(text: &str) -> HashMap<String, String> {
    let mut keys = HashMap::<String, String>::new();
    let mut section = "";
    // The latest key and its indentation. A line that is indented further continues its value.
    let mut latest: Option<(String, usize)> = None;
    for line in text.lines() {
        let indentation = line.len() - line.trim_start().len();
        let comment = [" ;", "\t;"].iter().filter_map(|it| line.find(it)).min();
        let line = line[..comment.unwrap_or(line.len())].trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some((key, _)) = latest.as_ref().filter(|(_, outer)| indentation > *outer) {
            *keys.entry(key.clone()).or_default() += &format!("\n{line}");
        } else if let Some((name, _)) = line.strip_prefix('[').and_then(|it| it.rsplit_once(']')) {
            (section, latest) = (name, None);
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            let key = format!("{section}.{}", key.trim().to_lowercase());
            keys.insert(key.clone(), unquoted(value.trim()).to_owned());
            latest = Some((key, indentation));
        }
    }
    keys
}

fn unquoted(value: &str) -> &str {
    let inside = |quote| value.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(value)
}
