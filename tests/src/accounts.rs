//! The world's accounts and what sudo lets them do.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::files::{self, set_line};
use crate::{World, stdout_of};

/// The account that a test runs as and logs in to.
pub const OPERATOR: &str = "operator";
/// A service account that every world has.
pub const ACCOUNT: &str = "app";
/// The operator's password under [`Sudo::Password`].
pub const PASSWORD: &str = "correct horse $battery 'stäple'";

pub(crate) const OPERATOR_ID: u32 = 1000;

/// Where `tests/install` puts sudo-rs.
const SUDO_RS: &str = "/var/cache/bsup-tests/sudo-rs/bin/sudo";

/// What sudo lets the operator do, in a stub world or a real one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sudo {
    /// Anything. A world starts this way.
    NoPassword,
    /// Anything, after [`PASSWORD`], which is asked for each time.
    Password,
    /// Nothing: the refusal quotes the command line.
    Denied,
}

pub(crate) fn home_of(name: &str) -> PathBuf {
    match name {
        "root" => "/root".into(),
        _ => Path::new("/home").join(name),
    }
}

/// An account in the world. Each setter takes effect at once.
#[derive(Clone)]
pub struct Account<'w> {
    world: &'w World,
    name: String,
    id: u32,
}

impl World {
    /// The account of this name. A new one has `/bin/sh`, no password and a home of mode 0700.
    pub fn account(&self, name: &str) -> Account<'_> {
        let mut ids = self.account_ids.lock().unwrap();
        let known = ids.get(name).copied();
        let next = if ids.is_empty() {
            0
        } else {
            OPERATOR_ID + ids.len() as u32 - 1
        };
        let id = *ids.entry(name.into()).or_insert(next);
        let account = Account {
            world: self,
            name: name.into(),
            id,
        };
        if known.is_some() {
            return account;
        }
        self.as_root(|| {
            set_line("/etc/group", &format!("{name}:"), &format!("x:{id}:"));
            account.set_hash("*");
            fs::create_dir_all(account.home()).unwrap();
            fs::set_permissions(account.home(), Permissions::from_mode(0o700)).unwrap();
            account.own(&account.home());
        });
        account.shell("/bin/sh")
    }

    /// Sets what sudo lets the operator do.
    pub fn sudo(&self, rule: Sudo) {
        self.sudo_with(rule, "");
    }

    /// As [`sudo`](Self::sudo), followed by more lines of sudoers, which the stub ignores.
    pub fn sudo_with(&self, rule: Sudo, more: &str) {
        if rule != Sudo::NoPassword {
            self.account(OPERATOR).password(PASSWORD);
        }
        let allowed = match rule {
            Sudo::NoPassword => "NOPASSWD: ALL",
            Sudo::Password => "ALL",
            Sudo::Denied => "/bin/false",
        };
        self.sudoers(&format!("{OPERATOR} ALL=(ALL:ALL) {allowed}\n{more}"));
    }

    /// Replaces sudoers with `rules`. Root may still do anything, and no password is remembered.
    pub fn sudoers(&self, rules: &str) {
        let text = format!(
            "Defaults secure_path=\"{}\"\nDefaults timestamp_timeout=0\n\
             root ALL=(ALL:ALL) NOPASSWD: ALL\n{rules}\n",
            files::PATH
        );
        self.write("/etc/sudoers", text, 0o440);
    }

    /// Makes `sudo` be sudo-rs.
    pub fn use_sudo_rs(&self) {
        let program = fs::read(SUDO_RS).expect("sudo-rs is missing: run tests/install");
        self.write("/run/rig/sudo-rs", program, 0o4755);
        self.bind("/run/rig/sudo-rs", "/usr/bin/sudo");
    }
}

impl Account<'_> {
    /// Its uid, which is also its gid.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// Its home folder.
    pub fn home(&self) -> PathBuf {
        home_of(&self.name)
    }

    /// Sets its login shell.
    pub fn shell(self, shell: &str) -> Self {
        let Self { name, id, .. } = &self;
        let entry = format!("x:{id}:{id}::{}:{shell}", self.home().display());
        self.world.as_root(|| {
            set_line("/etc/passwd", &format!("{name}:"), &entry);
            set_line("/etc/shells", shell, "");
        });
        self
    }

    /// Sets its password.
    pub fn password(self, password: &str) -> Self {
        let hash = match self.world.is_real() {
            true => stdout_of(Command::new("openssl").args(["passwd", "-5", "--", password])),
            // The stub sudo compares plain text.
            false => password.into(),
        };
        self.world
            .as_root(|| self.set_hash(hash.trim_end_matches('\n')));
        self
    }

    /// Writes a private file of its own, at a path from its home, and returns the whole path.
    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let (home, content) = (self.home(), content.as_ref());
        let path = home.join(path);
        self.world.as_root(|| {
            files::write(&path, content, 0o600);
            self.own(&path);
            path.ancestors()
                .filter(|p| p.starts_with(&home))
                .for_each(|p| self.own(p));
        });
        path
    }

    /// Lets the operator's key, [`World::login_key`], log in to it.
    pub fn authorize(self) -> Self {
        let key = self.world.login_key().with_extension("pub");
        self.write(".ssh/authorized_keys", fs::read(key).unwrap());
        self
    }

    fn set_hash(&self, hash: &str) {
        set_line(
            "/etc/shadow",
            &format!("{}:", self.name),
            &format!("{hash}:19000::::::"),
        );
    }

    fn own(&self, path: &Path) {
        if self.world.is_real() {
            chown(path, Some(self.id), Some(self.id)).unwrap();
        }
    }
}
