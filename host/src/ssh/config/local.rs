//! Facts about the controller that ssh_config can refer to.

use std::path::PathBuf;

use nix::unistd::{Gid, Group, Uid, User};

pub(super) struct Local {
    pub(super) uid: u32,
    /// Empty for a uid with no account, as in some containers.
    pub(super) user: String,
    pub(super) home: PathBuf,
    pub(super) hostname: String,
}

impl Local {
    /// Like ssh, takes the home from the account database and not from `$HOME`.
    pub(super) fn discover() -> std::io::Result<Self> {
        let uid = Uid::current();
        let (user, home) = match User::from_uid(uid)? {
            Some(account) => (account.name, account.dir),
            None => (String::new(), std::env::home_dir().unwrap_or("/".into())),
        };
        Ok(Self {
            uid: uid.as_raw(),
            user,
            home,
            hostname: rustix::system::uname().nodename().to_string_lossy().into(),
        })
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
