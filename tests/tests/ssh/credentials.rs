//! Keys, agents and prompts for the tests to log in with.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

use bsup_host::ssh::{Client, Transport};
use bsup_tests::{World, stdout_of, wait_until};

use crate::client;

/// An ssh-agent at `/tmp/agent`.
pub struct Agent(Child);

impl Agent {
    /// `arguments` are those of `ssh-add`.
    pub fn holding(arguments: &[impl AsRef<OsStr>]) -> Self {
        let mut agent = Command::new("ssh-agent");
        agent.args(["-D", "-a", "/tmp/agent"]).stdout(Stdio::null());
        let agent = Self(agent.spawn().unwrap());
        wait_until("the agent", || UnixStream::connect("/tmp/agent").is_ok());
        let mut add = Command::new("ssh-add");
        stdout_of(
            add.env("SSH_AUTH_SOCK", "/tmp/agent")
                .arg("-q")
                .args(arguments),
        );
        agent
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
        fs::remove_file("/tmp/agent").unwrap();
    }
}

/// A client that answers every question with `answer`, and the questions that it was asked.
pub fn answering(transport: Transport, answer: &'static str) -> (Client, Arc<Mutex<Vec<String>>>) {
    let questions = Arc::new(Mutex::new(Vec::new()));
    let asked = Arc::clone(&questions);
    let prompt = move |question: &str| {
        asked.lock().unwrap().push(question.to_owned());
        Some(answer.into())
    };
    (client(transport).prompt(prompt), questions)
}

pub fn authorize(world: &World, lines: &str) {
    world
        .account("operator")
        .write(".ssh/authorized_keys", lines);
}

pub fn ed25519_keys(world: &World, count: usize) -> Vec<PathBuf> {
    let key = |number| world.keygen(format!("/tmp/key{number}"), &["-t", "ed25519"]);
    (0..count).map(key).collect()
}
