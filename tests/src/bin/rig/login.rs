//! Becoming another account without privilege: a user namespace gives our uid another number.

use std::fs;
use std::process::Command;

pub struct Login {
    pub name: String,
    pub id: String,
    pub home: String,
    pub shell: String,
}

impl Login {
    /// Finds an account by name or by uid.
    pub fn find(key: &str) -> Option<Self> {
        fs::read_to_string("/etc/passwd")
            .unwrap()
            .lines()
            .find_map(|line| {
                let [name, _, id, _, _, home, shell] = line
                    .split(':')
                    .map(String::from)
                    .collect::<Vec<_>>()
                    .try_into()
                    .ok()?;
                (name == key || id == key).then_some(Self {
                    name,
                    id,
                    home,
                    shell,
                })
            })
    }

    pub fn current() -> Self {
        Self::find(&rustix::process::getuid().as_raw().to_string()).unwrap()
    }

    /// Runs the words that are added to it as this account, in a new environment.
    pub fn command(&self) -> Command {
        let mut command = Command::new("unshare");
        command.args([
            format!("--map-user={}", self.id),
            format!("--map-group={}", self.id),
        ]);
        command
            .arg("--")
            .env_clear()
            .env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.envs([("USER", &self.name), ("LOGNAME", &self.name)]);
        command.envs([("HOME", &self.home), ("SHELL", &self.shell)]);
        command
    }
}
