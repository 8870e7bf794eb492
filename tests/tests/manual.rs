//! The commands and programs that the manual shows.

#[path = "cli/support.rs"]
mod support;

use std::fs;
use std::path::Path;
use std::process::Command;

use bsup_host::Shims;
use bsup_tests::{Fault, Process, Relay, Rig, World, stdout_of, wait_until};

use support::{Running, start};

const README: &str = include_str!("../../README.md");

/// The code blocks of `page`, each with its language.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    let fenced = page.split("```").skip(1).step_by(2);
    fenced.map(|block| block.split_once('\n').unwrap())
}

/// The first block of `page` in `language`.
fn block<'a>(page: &'a str, language: &str) -> &'a str {
    blocks(page).find(|(it, _)| *it == language).unwrap().1
}

/// The commands of a `console` block, each with the lines that it is shown to print.
fn session(block: &str) -> Vec<(&str, Vec<&str>)> {
    let mut commands = Vec::<(_, Vec<_>)>::new();
    for line in block.lines() {
        match line.strip_prefix("$ ") {
            Some(command) => commands.push((command, Vec::new())),
            None => commands.last_mut().unwrap().1.push(line),
        }
    }
    commands
}

/// Starts sshd with a host name, a `/srv` and receipts of its own, as another machine would have.
const SSHD_APART: &str = r#"exec unshare --mount --uts sh -ec '
hostname "$(cat /opt/next-host)"
mount -t tmpfs -o mode=755 srv /srv
mount -t tmpfs -o mode=700 home /root
mount -t tmpfs -o mode=700,uid="$(id -u operator)" state /home/operator/.local
exec /opt/sshd "$@"' sh "$@""#;

/// Makes hosts that ssh knows by these names, and returns the network that leads to each.
fn hosts<const N: usize>(world: &World, names: [&str; N]) -> [Relay; N] {
    world.bind("/usr/sbin/sshd", "/opt/sshd");
    world.bind(world.script("sshd-apart", SSHD_APART), "/usr/sbin/sshd");
    fs::create_dir("/home/operator/.local").unwrap();
    let mut config = String::from("HostName 127.0.0.1\n");
    let relays = names.map(|name| {
        world.write("/opt/next-host", name, 0o644);
        let relay = world.relay(world.sshd().start().port());
        config += &format!("Host {name}\nPort {}\n", relay.port());
        relay
    });
    world.ssh_config(&config);
    relays
}

/// One shell that a reader types into, with stdout and stderr together as on a terminal.
struct Shell(Running);

impl Shell {
    const ENDED: &str = "--- ended with ";

    fn start() -> Self {
        Self(start("exec bash 2>&1"))
    }

    fn enter(&mut self, command: &str) {
        let report = format!("s=$?; echo \"{}$s\"; (exit $s)", Self::ENDED);
        self.0
            .send(&format!("{{ {command}\n}} </dev/null; {report}"));
    }

    /// The rest of the last command's output, and its exit code.
    fn finish(&mut self) -> (Vec<String>, u8) {
        let mut lines = Vec::new();
        loop {
            let line = self.0.line();
            match line.strip_prefix(Self::ENDED) {
                Some(code) => return (lines, code.parse().unwrap()),
                None => lines.push(line),
            }
        }
    }

    fn run(&mut self, command: &str) -> (Vec<String>, u8) {
        self.enter(command);
        self.finish()
    }

    fn close(self) {
        self.0.wait();
        wait_until("the shims to leave", || Process::named("bsup").is_empty());
    }
}

/// Prints two lines, and then waits until the test has cut the network.
const MIGRATE: &str = "echo 'copying users'; echo 'copying orders'
until [ -e /tmp/is-cut ]; do sleep 0.02; done
echo 'copying invoices'; touch /tmp/has-printed
until [ -e /tmp/is-mended ]; do sleep 0.02; done
echo 'migrated 3 tables'";

#[test]
#[ignore = "needs tests/run"]
fn the_readme_session_loses_its_connection_and_nothing_else() {
    Rig::real().bsupctl().run(|world| {
        let [network] = hosts(world, ["db1"]);
        world.script("migrate", MIGRATE);
        let [(command, shown), (question, answer)] = &session(block(README, "console"))[..] else {
            panic!("the session has changed");
        };
        let mut shell = Shell::start();
        shell.enter(command);
        let mut seen = vec![shell.0.line(), shell.0.line()];
        network.cause(Fault::Outage);
        seen.push(shell.0.line());
        fs::write("/tmp/is-cut", "").unwrap();
        wait_until("more output", || fs::exists("/tmp/has-printed").unwrap());
        network.resume();
        fs::write("/tmp/is-mended", "").unwrap();
        seen.extend(shell.finish().0);
        assert_eq!(seen, *shown);
        assert_eq!(shell.run(question).0, *answer);
        shell.close();
    });
}

/// The lines without what differs between runs: a job's id, and the order in which hosts answer.
fn comparable(lines: &[impl AsRef<str>]) -> Vec<&str> {
    let lines = lines.iter().map(AsRef::as_ref);
    let mut lines = Vec::from_iter(lines.filter_map(|it| it.split("bsupctl attach ").next()));
    lines.sort_unstable();
    lines
}

#[test]
#[ignore = "needs tests/run"]
fn each_command_of_the_guide_prints_what_it_shows() {
    Rig::real().bsupctl().run(|world| {
        hosts(world, ["web01", "web02", "web03"]);
        let mut shell = Shell::start();
        for (language, text) in blocks(include_str!("../../docs/guide.md")) {
            match language {
                "yaml" => fs::write("release.yml", text).unwrap(),
                "sh" => {
                    let (lines, code) = shell.run(text.trim_end());
                    assert_eq!(code, 0, "{text}{lines:#?}");
                }
                _ => {
                    for (command, shown) in session(text) {
                        let (seen, _) = shell.run(command);
                        assert_eq!(comparable(&seen), comparable(&shown), "{command}");
                    }
                }
            }
        }
        shell.close();
    });
}

#[test]
fn the_readme_command_stops_its_whole_tree() {
    Rig::stub().bsupctl().run(|_| {
        let line = block(README, "sh").lines().next().unwrap();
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
        python.args([
            "-c",
            block(include_str!("../../docs/requests.md"), "python"),
        ]);
        assert_eq!(stdout_of(&mut python), "HELLO\ntimed_out\n");
    });
}

#[test]
fn each_test_that_a_guarantee_names_exists() {
    let page = include_str!("../../docs/guarantees.md");
    let last_cells = page.lines().filter_map(|line| line.split('|').nth(2));
    let names = Vec::from_iter(last_cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)));
    assert!(!names.is_empty());
    for name in names {
        let mut grep = Command::new("grep");
        grep.args([
            "-rq",
            &format!("fn {name}("),
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests"),
            concat!(env!("CARGO_MANIFEST_DIR"), "/../host/src"),
        ]);
        assert!(grep.status().unwrap().success(), "{name}");
    }
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let kept = |c: &char| c.is_alphanumeric() || " -_".contains(*c);
    let words = String::from_iter(heading.chars().filter(kept));
    words.trim().to_lowercase().replace(' ', "-")
}

#[test]
fn each_link_leads_somewhere_and_the_readme_lists_each_page() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let mut pages = vec![root.join("README.md"), root.join("CHANGELOG.md")];
    let mut faults = Vec::new();
    for entry in fs::read_dir(root.join("docs")).unwrap() {
        let name = entry.as_ref().unwrap().file_name().into_string().unwrap();
        if name.ends_with(".md") {
            pages.push(entry.unwrap().path());
            let is_listed = README.contains(&format!("(docs/{name})"));
            faults.extend((!is_listed).then(|| format!("README.md lacks {name}")));
        }
    }
    for page in pages {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|it| it.split_once(')'));
        for (link, _) in links.filter(|(link, _)| !link.starts_with("https:")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = match file {
                "" => page.clone(),
                _ => page.with_file_name(file),
            };
            let content = fs::read_to_string(&target).unwrap_or_default();
            let mut headings = content.lines().filter(|it| it.starts_with('#'));
            let has_heading = heading.is_empty() || headings.any(|it| anchor(it) == heading);
            if !(target.exists() && has_heading) {
                faults.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(faults, [""; 0]);
}
