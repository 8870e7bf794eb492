//! Each feature, small and large, through each interface and transport.

use std::fs::{self, File};
use std::process::{Command as Process, Stdio};
use std::time::Duration;

use bsup_host::ssh::{Client, Transport};
use bsup_host::{Capture, Command, Host, Pty, Timeout};
use serde_json::{Value, json};

use crate::Stage;
use crate::race::{Partner, Race, lines, milliseconds, timed, words};

const SOURCE: &str = "/mnt/source";
const COPY: &str = "/mnt/copy";
const MASTER: &str = "ssh -S /tmp/master 127.0.0.1";

#[derive(Clone, Copy, PartialEq)]
enum Feature {
    Stdout,
    Stdin,
    Tail,
    Arguments,
    Pty,
    MaxProcs,
    Put,
    Get,
}

/// A feature at one size. Its data is in `SOURCE`.
struct Case {
    feature: Feature,
    argv: Vec<String>,
    data: String,
    /// The stdout of a command, or the content of a copy.
    expected: String,
}

impl Case {
    fn new(feature: Feature, size: usize) -> Self {
        let owned = |argv: &[&str]| argv.iter().map(|&word| word.to_owned()).collect();
        let data = lines(size);
        let count = format!("{size}\n");
        let (argv, expected) = match feature {
            Feature::Stdout | Feature::Pty | Feature::Put | Feature::Get => {
                (owned(&["cat", SOURCE]), data.clone())
            }
            Feature::Stdin => (owned(&["wc", "-l"]), count),
            Feature::Tail => (owned(&["cat", SOURCE]), data[data.len() - 16..].into()),
            Feature::Arguments => {
                let mut argv: Vec<_> = owned(&["sh", "-c", "echo $#", "sh"]);
                argv.extend(data.lines().map(Into::into));
                (argv, count)
            }
            Feature::MaxProcs => {
                let script = format!("while read n; do /bin/true; done <{SOURCE}; echo {size}");
                (owned(&["sh", "-c", &script]), count)
            }
        };
        fs::write(SOURCE, &data).unwrap();
        Self {
            feature,
            argv,
            data,
            expected,
        }
    }

    fn command(&self, host: &Host) -> Command {
        let mut command = match self.feature {
            Feature::Put => host.put(COPY, Timeout::NONE),
            Feature::Get => host.get(SOURCE, Timeout::NONE),
            _ => host
                .command(&self.argv[0], Timeout::NONE)
                .args(&self.argv[1..])
                .clone(),
        };
        match self.feature {
            Feature::Stdout | Feature::Arguments => &mut command,
            Feature::Stdin => command.input_shared(self.data.clone()),
            Feature::Tail => command.stdout(Capture::tail(16)),
            Feature::Pty => command.pty(Pty::InputAndOutput),
            Feature::MaxProcs => command.max_procs(10),
            Feature::Put => command.input_file(SOURCE),
            Feature::Get => command.save_as(COPY),
        };
        command
    }

    fn request(&self) -> Option<Value> {
        let argv = &self.argv;
        Some(match self.feature {
            Feature::Stdout | Feature::Arguments => json!({"argv": argv}),
            Feature::Stdin => json!({"argv": argv, "stdin": self.data}),
            Feature::Tail => json!({"argv": argv, "tail": 16}),
            Feature::Pty => json!({"argv": argv, "pty": true}),
            Feature::MaxProcs => json!({"argv": argv, "max_procs": 10}),
            Feature::Put => json!({"put": {"from": SOURCE, "to": COPY}}),
            Feature::Get => return None,
        })
    }

    fn bsupctl(&self, targets: &str) -> Process {
        let flags = match self.feature {
            Feature::Put => return words(&format!("bsupctl put {targets} {SOURCE} {COPY}")),
            Feature::Get => return words(&format!("bsupctl get {targets} {SOURCE} /mnt/got")),
            Feature::Stdout | Feature::Stdin | Feature::Arguments => "",
            Feature::Tail => "--tail 16",
            Feature::Pty => "--pty",
            Feature::MaxProcs => "--max-procs 10",
        };
        let mut process = words(&format!("bsupctl run {targets} {flags} --"));
        process.args(&self.argv);
        process
    }

    /// The nearest thing without bsup, run by `shell`. It enforces no limit.
    fn peer(&self, shell: &str) -> Option<Process> {
        let quoted = shlex::try_join(self.argv.iter().map(String::as_str)).unwrap();
        let line = match self.feature {
            Feature::Tail => format!("{quoted} | tail -c 16"),
            Feature::Put => format!("cat >{COPY}"),
            Feature::Pty => return None,
            _ => quoted,
        };
        let mut process = words(shell);
        // A shell's text is one argument, which Linux limits.
        (line.len() < 128 << 10).then(|| process.arg(line))?;
        Some(process)
    }

    /// Times a whole process, with files for its input and any copy that it prints.
    fn time_process(&self, process: &mut Process, copy: &str) -> Duration {
        match self.feature {
            Feature::Stdin | Feature::Put => process.stdin(File::open(SOURCE).unwrap()),
            Feature::Get => process.stdout(File::create(COPY).unwrap()),
            _ => process.stdin(Stdio::null()),
        };
        let (output, time) = timed(|| process.output().unwrap());
        assert!(
            output.status.success(),
            "{:?}",
            output.stderr.escape_ascii()
        );
        self.check(&output.stdout, copy);
        time
    }

    fn check(&self, stdout: &[u8], copy: &str) {
        if let Feature::Put | Feature::Get = self.feature {
            assert!(fs::read_to_string(copy).unwrap() == self.expected);
            fs::remove_file(copy).unwrap();
        } else {
            assert!(stdout == self.expected.as_bytes(), "{}", self.argv[0]);
        }
    }
}

/// One way to the target, with its connections open.
struct Way {
    host: Host,
    targets: &'static str,
    batch: Partner,
}

impl Way {
    fn new(host: Host, targets: &'static str) -> Self {
        let batch = Partner::start(words(&format!("bsupctl batch {targets}")));
        Self {
            host,
            targets,
            batch,
        }
    }

    fn over_ssh(transport: Transport, targets: &'static str) -> Self {
        let client = Client::default().transport(transport);
        Self::new(
            Host::ssh_with(&client, "127.0.0.1".parse().unwrap()),
            targets,
        )
    }

    fn enter<'a>(&'a mut self, race: &mut Race<'a>, case: &'a Case) {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        for runtime in [None, Some(runtime)] {
            let command = case.command(&self.host);
            race.enter_timed("library", move || {
                let (report, time) = timed(|| match &runtime {
                    None => command.run().unwrap(),
                    Some(runtime) => runtime.block_on(command.run_async()).unwrap(),
                });
                assert!(report.ok());
                case.check(&report.stdout, COPY);
                time
            });
        }
        let batch = &mut self.batch;
        race.enter_if("batch", case.request(), move |request| {
            let line = request.to_string();
            let (answer, time) = timed(|| batch.ask(&line));
            let answer: Value = serde_json::from_str(&answer).unwrap();
            assert_eq!(answer["error"], Value::Null);
            case.check(answer["stdout"].as_str().unwrap().as_bytes(), COPY);
            time
        });
        let mut bsupctl = case.bsupctl(self.targets);
        let copy = match case.feature {
            Feature::Get => format!("/mnt/got/{}/source", self.host.name()),
            _ => COPY.into(),
        };
        race.enter_timed("bsupctl", move || case.time_process(&mut bsupctl, &copy));
    }
}

pub fn run(_: &Stage) {
    assert!(words(&format!("{MASTER} -fNM")).status().unwrap().success());
    table(
        "Locally",
        &mut [Way::new(Host::local(), "--local")],
        ("`sh`", "sh -c"),
    );
    let mut ways = [
        Way::over_ssh(Transport::Ssh2, "-w 127.0.0.1 --transport ssh2"),
        Way::over_ssh(Transport::OpenSsh, "-w 127.0.0.1 --transport openssh"),
    ];
    table(
        "Over SSH (libssh2 / system `ssh`)",
        &mut ways,
        ("ControlMaster", MASTER),
    );
    assert!(
        words(&format!("{MASTER} -q -O exit"))
            .status()
            .unwrap()
            .success()
    );
}

fn table(title: &str, ways: &mut [Way], (peer, shell): (&str, &str)) {
    const INTERFACES: usize = 4;
    println!(
        "\n| {title}, median of 5, ms | size | blocking | async | `batch` | `bsupctl` | {peer} |\n\
         |---|--:|---|---|---|---|---|"
    );
    for (name, feature, large) in [
        ("lines of stdout", Feature::Stdout, 1_000_000),
        ("lines of stdin", Feature::Stdin, 1_000_000),
        ("lines, of which a tail is kept", Feature::Tail, 1_000_000),
        ("lines through a pty", Feature::Pty, 100_000),
        ("arguments", Feature::Arguments, 100_000),
        ("forks under a process limit", Feature::MaxProcs, 1000),
        ("lines in a put", Feature::Put, 1_000_000),
        ("lines in a get", Feature::Get, 1_000_000),
    ] {
        for size in [10, large] {
            let case = Case::new(feature, size);
            let mut race = Race::default();
            ways.iter_mut().for_each(|way| way.enter(&mut race, &case));
            race.enter_if(peer, case.peer(shell), |peer| case.time_process(peer, COPY));
            let cell = |(_, time): (_, Option<_>)| time.map_or("-".into(), milliseconds);
            let mut cells: Vec<_> = race.medians(5, 1).map(cell).collect();
            let peer = cells.pop().unwrap();
            let column = |first: usize| {
                let each_way = cells[first..].iter().step_by(INTERFACES).cloned();
                each_way.collect::<Vec<_>>().join(" / ")
            };
            let columns: Vec<_> = (0..INTERFACES).map(column).collect();
            println!("| {name} | {size} | {} | {peer} |", columns.join(" | "));
        }
    }
}
