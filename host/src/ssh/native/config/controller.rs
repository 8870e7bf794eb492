//! Facts about the controller that ssh_config can refer to.

use std::path::{Path, PathBuf};

use nix::unistd::{Gid, Group, Uid, User};

pub(super) struct Controller {
    pub(super) uid: u32,
    /// Empty for a uid with no account, as in some containers.
    pub(super) user: String,
    pub(super) home: PathBuf,
    pub(super) hostname: String,
    /// Where ssh keeps the system's files, usually `/etc/ssh`.
    pub(super) system_folder: PathBuf,
}

impl Controller {
    /// Like ssh, takes the home from the account database and not from `$HOME`.
    pub(super) fn discover(system_folder: PathBuf) -> std::io::Result<Self> {
        let uid = Uid::current();
        let (user, home) = match User::from_uid(uid)? {
            Some(account) => (account.name, account.dir),
            None => (String::new(), std::env::home_dir().unwrap_or("/".into())),
        };
        Ok(Self {
            uid: uid.as_raw(),
            user,
            home,
            system_folder,
            hostname: rustix::system::uname().nodename().to_string_lossy().into(),
        })
    }

    /// SUSE ships its defaults under `/usr`, and its ssh reads them if `/etc` has no ssh_config.
    pub(super) fn system_config(&self) -> PathBuf {
        let path = self.system_folder.join("ssh_config");
        match self.system_folder == Path::new("/etc/ssh") && !path.exists() {
            true => "/usr/etc/ssh/ssh_config".into(),
            false => path,
        }
    }

    /// The home of `Include`'s paths, the one place where ssh heeds `$HOME`.
    pub(super) fn include_home(&self) -> PathBuf {
        std::env::home_dir().unwrap_or_else(|| self.home.clone())
    }

    /// Whether `gid` is the user's private group.
    pub(super) fn is_alone_in(&self, gid: u32) -> bool {
        let group = Group::from_gid(Gid::from_raw(gid)).ok().flatten();
        group.is_some_and(|group| {
            group.name == self.user && group.mem.iter().all(|member| *member == self.user)
        })
    }
}
