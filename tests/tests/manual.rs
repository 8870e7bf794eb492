//! The commands and programs that the manual shows.

use std::process::Command;

use bsup_host::Shims;
use bsup_tests::{Rig, stdout_of};

/// The first block of `page` in `language`.
fn block<'a>(page: &'a str, language: &str) -> &'a str {
    let (_, rest) = page.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0
}

#[test]
fn the_readme_command_stops_its_whole_tree() {
    Rig::stub().bsupctl().run(|_| {
        let line = block(include_str!("../../README.md"), "sh")
            .lines()
            .next()
            .unwrap();
        let line = line.replace("cargo run -q --", "bsupctl");
        let output = Command::new("sh").args(["-c", &line]).output().unwrap();
        assert_eq!(output.stdout, b"started\n");
        assert_eq!(output.status.code(), Some(124));
    });
}

#[test]
#[ignore = "needs tests/run"]
fn the_client_on_the_protocol_page_runs_a_command() {
    Rig::real().run(|world| {
        let shims = Shims::default();
        let (_, image) = shims
            .iter()
            .find(|(cpu, _)| *cpu == std::env::consts::ARCH)
            .unwrap();
        world.write("/tmp/bsup", image, 0o755);
        let client = block(include_str!("../../docs/protocol.md"), "python");
        let mut python = Command::new("/usr/bin/python3");
        python.args(["-c", client, "/tmp/bsup", "sh", "-c", "echo hello; exit 3"]);
        assert_eq!(stdout_of(&mut python), "hello\nexited 3\n");
    });
}

#[test]
#[ignore = "needs tests/run"]
fn the_python_program_drives_batch() {
    Rig::real().bsupctl().run(|_| {
        let mut python = Command::new("/usr/bin/python3");
        python.args(["-c", block(include_str!("../../docs/cli.md"), "python")]);
        assert_eq!(stdout_of(&mut python), "HELLO\ntimed_out\n");
    });
}

#[test]
fn each_test_that_a_guarantee_names_exists() {
    let page = include_str!("../../docs/guarantees.md");
    let names: Vec<_> = page
        .lines()
        .filter_map(|line| line.strip_prefix("- `")?.strip_suffix('`'))
        .collect();
    assert!(!names.is_empty());
    for name in names {
        let mut grep = Command::new("grep");
        grep.args([
            "-rq",
            &format!("fn {name}("),
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests"),
        ]);
        assert!(grep.status().unwrap().success(), "{name}");
    }
}
