//! A host's settings as the system's ssh resolves them, which is what `ssh -G` prints.

use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

use crate::ssh::description::{Description, Transport};
use crate::transport::Fingerprint;

pub(super) struct ResolvedSettings(pub(super) String);

impl ResolvedSettings {
    fn all(&self, keyword: &'static str) -> impl Iterator<Item = &str> {
        let lines = self.0.lines().filter_map(|line| line.split_once(' '));
        lines.filter_map(move |(name, value)| (name == keyword).then_some(value))
    }

    fn one(&self, keyword: &'static str) -> Option<&str> {
        self.all(keyword).next().filter(|value| *value != "none")
    }

    fn known_hosts_files(&self) -> impl Iterator<Item = &str> {
        let lists = self.all("userknownhostsfile");
        let lists = lists.chain(self.all("globalknownhostsfile"));
        lists.flat_map(|list| list.split(' '))
    }

    pub(super) fn jump_hosts(&self) -> impl Iterator<Item = &str> {
        self.one("proxyjump")
            .into_iter()
            .flat_map(|it| it.split(','))
    }

    /// Whether ssh may find a master of the user's own. An old ssh leaves the path unexpanded.
    pub(super) fn may_find_master(&self) -> bool {
        let is_socket = |path| std::fs::metadata(path).is_ok_and(|it| it.file_type().is_socket());
        (self.one("controlpath")).is_some_and(|path| path.contains(['%', '~']) || is_socket(path))
    }

    pub(super) fn describe(&self, reason: String) -> Description {
        let text = |keyword| self.all(keyword).next().unwrap_or_default();
        let proxy = self.jump_hosts().last().or(self.one("proxycommand"));
        Description {
            host: text("hostname").into(),
            user: text("user").into(),
            port: text("port").parse().unwrap_or(22),
            proxy: proxy.map(Into::into),
            identity_files: self.all("identityfile").map(Into::into).collect(),
            known_hosts_files: self.known_hosts_files().map(Into::into).collect(),
            transport: Transport::OpenSsh,
            reason,
        }
    }

    /// The agent that ssh would ask.
    #[cfg(feature = "ssh2")]
    pub(super) fn agent(&self) -> Option<PathBuf> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from);
        match self.all("identityagent").next() {
            None | Some("SSH_AUTH_SOCK") => variable("SSH_AUTH_SOCK"),
            Some(text) => text
                .strip_prefix('$')
                .map_or_else(|| Some(self.path(text)), variable),
        }
    }

    pub(super) fn add_to(&self, fingerprint: &mut Fingerprint) {
        fingerprint.add(&self.0);
        // ssh has not split these for us, and a path may hold a space.
        let whole = ["userknownhostsfile", "globalknownhostsfile"].map(|it| self.all(it));
        let pieces = whole
            .into_iter()
            .flatten()
            .flat_map(|list| list.split(" /"));
        let absolute = pieces.map(|path| format!("/{}", path.trim_start_matches('/')));
        for path in self.known_hosts_files().map(Into::into).chain(absolute) {
            fingerprint.add_known_hosts(&self.path(&path));
        }
        let keys = ["identityfile", "certificatefile", "revokedhostkeys"].map(|it| self.all(it));
        for path in keys.into_iter().flatten() {
            fingerprint.add_identity_file(&self.path(path));
        }
        match self.one("proxycommand").or(self.one("knownhostscommand")) {
            Some(command) => fingerprint.add_command(command),
            None => fingerprint.add_environment(),
        }
    }

    /// Expands what ssh leaves unexpanded in the names of key files.
    fn path(&self, text: &str) -> PathBuf {
        let mut text = text
            .strip_prefix("~/")
            .map_or(text.into(), |it| format!("%d/{it}"));
        let home = std::env::home_dir().unwrap_or_default();
        text = text.replace("%d", &home.to_string_lossy());
        for (token, keyword) in [
            ("%h", "hostname"),
            ("%n", "host"),
            ("%p", "port"),
            ("%r", "user"),
        ] {
            text = text.replace(token, self.one(keyword).unwrap_or_default());
        }
        text.into()
    }
}
