//! `completions` and `man`, which are made from the definitions of the flags.

use std::path::PathBuf;

use clap::{Args, Command};

use crate::console::Console;
use crate::error::{Error, Result};

#[derive(Args)]
pub struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self, mut cli: Command) -> Result<u8> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut cli, "bsupctl", &mut script);
        Console::stdout().write(script).map(|()| 0)
    }
}

#[derive(Args)]
pub struct Man {
    /// The folder to write them in, such as /usr/local/share/man/man1
    dir: PathBuf,
}

impl Man {
    pub fn run(self, cli: Command) -> Result<u8> {
        std::fs::create_dir_all(&self.dir)
            .and_then(|()| clap_mangen::generate_to(cli, &self.dir))
            .map_err(|error| {
                Error::Local(format!("can't write {}: {error}", self.dir.display()))
            })?;
        Ok(0)
    }
}
