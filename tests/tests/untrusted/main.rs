//! Programs that loop, flood, crash and fork: the run options, and the harness on top of them.

mod harness;
mod limits;
mod options;
mod terminals;
mod trees;

use std::fs::{self, File};
use std::process::{Command, Output};

use bsup_tests::{Rig, stdout_of};

/// Where [`build`] puts the subject. `/opt` is also the jail.
const SUBJECT: &str = "/opt/subject";

/// Compiles the subject, with `-static` or `-pie`.
fn build(world: &bsup_tests::World, linking: &str) {
    fs::write("/tmp/subject.c", include_str!("subject.c")).unwrap();
    stdout_of(Command::new("gcc").args([
        "-pthread",
        linking,
        "-o",
        "/tmp/built",
        "/tmp/subject.c",
    ]));
    world.write(SUBJECT, fs::read("/tmp/built").unwrap(), 0o755);
}

fn with_subject(test: impl FnOnce()) {
    Rig::stub().bsupctl().run(|world| {
        build(world, "-static");
        test();
    });
}

/// Runs `bsupctl` with these words, which hold no spaces, and this input.
fn bsupctl(words: &str, input: &[u8]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, input).unwrap();
    let mut command = Command::new("bsupctl");
    command
        .args(words.split_whitespace())
        .stdin(File::open(&file).unwrap());
    command.output().unwrap()
}

fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

fn subjects() -> usize {
    let all = bsup_tests::Process::all();
    all.iter()
        .filter(|process| process.name == "subject")
        .count()
}

/// Every byte, a line longer than a terminal's, and no line feed at the end.
fn awkward_input() -> Vec<u8> {
    (0..=255)
        .chain([b'a'; 10_000])
        .chain(*b"\r\n\x04\x04\x7fend")
        .collect()
}
