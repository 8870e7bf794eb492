//! Running `bsupctl` and reading what it printed. The fleet's tests share this file.
#![allow(dead_code, reason = "each test program uses a part")]

use std::collections::BTreeMap;
use std::io::Write;
use std::process::{Child, Command, Stdio};

use bsup_tests::{Rig, World};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

/// Flags that make any name a host on this machine, whose commands find the name in `$LC_HOST`.
pub const PRETEND: &str = "--via '/tmp/enter {host}'";

/// Runs `test` in a stub world where [`PRETEND`] works. A host named `dead*` can't be reached.
pub fn in_world(test: impl FnOnce(&World)) {
    Rig::stub().bsupctl().run(|world| {
        let enter = "#!/bin/sh\n\
                     case $1 in dead*) echo 'no route' >&2; exit 255; esac\n\
                     export HOME=/tmp/hosts/$1 LC_HOST=$1\n\
                     shift; mkdir -p $HOME; cd; exec \"$@\"\n";
        world.write("/tmp/enter", enter, 0o755);
        test(world);
    });
}

/// A shell line that is running, in a process group of its own as a terminal would have it.
pub struct Running(pub Child);

/// A shell line that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

pub fn start(line: &str) -> Running {
    use std::os::unix::process::CommandExt;
    let mut shell = Command::new("bash");
    shell.args(["-c", line]).process_group(0);
    shell
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    Running(shell.spawn().unwrap())
}

pub fn sh(line: &str) -> Ran {
    start(line).wait()
}

/// `bsupctl run` on pretended hosts.
pub fn run_on(hosts: &str, rest: &str) -> Ran {
    start_on(hosts, rest).wait()
}

pub fn start_on(hosts: &str, rest: &str) -> Running {
    start(&format!("exec bsupctl run {PRETEND} -w '{hosts}' {rest}"))
}

impl Running {
    pub fn send(&mut self, line: &str) {
        writeln!(self.0.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Reads one line of stdout, and nothing past it.
    pub fn line(&mut self) -> String {
        read_line(self.0.stdout.as_mut().unwrap())
    }

    pub fn error_line(&mut self) -> String {
        read_line(self.0.stderr.as_mut().unwrap())
    }

    pub fn signal(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn wait(self) -> Ran {
        let output = self.0.wait_with_output().unwrap();
        Ran {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

fn read_line(stream: &mut impl std::io::Read) -> String {
    let (mut line, mut byte) = (Vec::new(), [0]);
    while stream.read(&mut byte).unwrap() == 1 && byte != *b"\n" {
        line.push(byte[0]);
    }
    String::from_utf8(line).unwrap()
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        self
    }

    #[track_caller]
    pub fn prints(self, stdout: &str) -> Self {
        assert_eq!(self.stdout, stdout, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, part_of_stderr: &str) -> Self {
        assert!(
            self.stderr.contains(part_of_stderr),
            "no {part_of_stderr:?} in {self:#?}"
        );
        self
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = self.stdout.lines().collect();
        lines.sort_unstable();
        lines
    }

    pub fn json(&self) -> Vec<Value> {
        self.stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Each host's line. No host may have two.
    #[track_caller]
    pub fn by_host(&self) -> BTreeMap<String, Value> {
        let keyed = |line: Value| (line["host"].as_str().unwrap().to_owned(), line);
        let lines: BTreeMap<_, _> = self.json().into_iter().map(keyed).collect();
        assert_eq!(lines.len(), self.stdout.lines().count(), "{self:#?}");
        lines
    }

    /// `host=outcome` for each host, in order of name.
    #[track_caller]
    pub fn outcomes(&self) -> String {
        let lines = self.by_host().into_iter();
        let pairs = lines.map(|(host, it)| format!("{host}={}", it["outcome"].as_str().unwrap()));
        pairs.collect::<Vec<_>>().join(" ")
    }
}

/// The code block of a page under `docs/` that begins with `start`.
#[track_caller]
pub fn documented(page: &str, start: &str) -> String {
    let path = format!("{}/../docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    let blocks = text.split("```").skip(1).step_by(2);
    let mut bodies = blocks.map(|block| block.split_once('\n').unwrap().1);
    bodies
        .find(|body| body.starts_with(start))
        .expect(start)
        .to_owned()
}
