//! Timing contestants in turns, so that drift in the machine's speed falls on all alike.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use crate::ratios;

pub const PEERS: &str = "/var/cache/bsup-tests/peers/bin";

/// Does the work once, checks its result, and returns how long it took.
type Contestant<'a> = Box<dyn FnMut() -> Duration + 'a>;

#[derive(Default)]
pub struct Race<'a>(Vec<(String, Option<Contestant<'a>>)>);

impl<'a> Race<'a> {
    /// Adds a contestant that times itself.
    pub fn enter_timed(&mut self, name: impl Into<String>, work: impl FnMut() -> Duration + 'a) {
        self.0.push((name.into(), Some(Box::new(work))));
    }

    /// Adds a contestant that times itself, and sits the race out if it has no `means`.
    pub fn enter_if<T: 'a>(
        &mut self,
        name: &str,
        means: Option<T>,
        mut work: impl FnMut(&mut T) -> Duration + 'a,
    ) {
        let work = means.map(|mut means| Box::new(move || work(&mut means)) as Contestant);
        self.0.push((name.into(), work));
    }

    pub fn enter(&mut self, name: impl Into<String>, mut work: impl FnMut() + 'a) {
        self.enter_timed(name, move || timed(&mut work).1);
    }

    /// Adds a shell pipeline that must succeed and print `expected`.
    pub fn enter_shell(&mut self, name: impl Into<String>, line: &str, expected: &str) {
        let mut bash = Command::new("bash");
        bash.args(["-o", "pipefail", "-c", line]);
        self.enter_process(name, bash, expected);
    }

    /// Adds a whole process that must succeed and print `expected`.
    pub fn enter_process(&mut self, name: impl Into<String>, mut command: Command, expected: &str) {
        let expected = expected.to_owned();
        self.enter(name, move || {
            let output = command.output().unwrap();
            assert!(output.status.success(), "{command:?}: {output:?}");
            assert_eq!(
                String::from_utf8_lossy(&output.stdout).trim(),
                expected,
                "{command:?}"
            );
        });
    }

    /// Gives each contestant `rounds` turns of `streak` runs, and yields its name and median.
    pub fn medians(
        mut self,
        rounds: usize,
        streak: usize,
    ) -> impl Iterator<Item = (String, Option<Duration>)> {
        let mut times = vec![Vec::new(); self.0.len()];
        for _ in 0..rounds {
            for ((_, work), times) in self.0.iter_mut().zip(&mut times) {
                if let Some(work) = work {
                    times.extend((0..streak).map(|_| work()));
                }
            }
        }
        let results = self.0.into_iter().zip(times);
        results.map(|((name, work), times)| (name, work.map(|_| percentile(times, 50))))
    }

    /// Prints the medians as a table.
    pub fn run(self, title: &str, rounds: usize, streak: usize) -> Medians {
        let runs = match rounds * streak {
            1 => "one run".into(),
            runs => format!("median of {runs}"),
        };
        println!("\n| {title} | {runs}, ms |\n|---|---|");
        let medians = self.medians(rounds, streak).map(|(name, median)| {
            println!("| {name} | {} |", milliseconds(median.unwrap()));
            (name, median.unwrap())
        });
        Medians(medians.collect())
    }
}

/// Each contestant's time, by its name.
pub struct Medians(HashMap<String, Duration>);

impl Medians {
    /// Adds the ratio of two contestants to the summary. `peer` is what that calls `theirs`.
    pub fn compare(&self, work: &str, ours: &str, theirs: &str, peer: &str) {
        ratios::add(work, peer, self.0[theirs].div_duration_f64(self.0[ours]));
    }
}

pub fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (work(), start.elapsed())
}

/// Short lines of random digits.
pub fn lines(count: usize) -> String {
    (0..count)
        .map(|_| format!("{}\n", fastrand::u32(1000..10_000_000)))
        .collect()
}

/// Writes a file of random bytes, which repeat only after more than a compressor remembers.
pub fn write_random(path: &str, size: usize) {
    let mut block = vec![0; size.min(1 << 20)];
    fastrand::fill(&mut block);
    let mut file = std::fs::File::create(path).unwrap();
    (0..size / block.len()).for_each(|_| file.write_all(&block).unwrap());
}

pub fn percentile<T: Ord>(mut values: Vec<T>, percent: usize) -> T {
    values.sort();
    values.swap_remove(values.len() * percent / 100)
}

/// To three figures, or to the whole millisecond.
pub fn milliseconds(time: Duration) -> String {
    let value = time.as_secs_f64() * 1000.0;
    let decimals = [1.0, 10.0, 100.0]
        .iter()
        .filter(|&&bound| value < bound)
        .count();
    format!("{value:.decimals$}")
}

pub fn home() -> PathBuf {
    std::env::home_dir().unwrap()
}

/// A command from words that hold no spaces.
pub fn words(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap());
    command.args(words).stdin(Stdio::null());
    command
}

pub fn python(arguments: &[&str]) -> Command {
    let mut command = Command::new(format!("{PEERS}/python"));
    command
        .args(["-c", include_str!("peers.py")])
        .args(arguments);
    command
}

/// A process that answers each line with a line.
pub struct Partner(Child, BufReader<ChildStdout>);

impl Partner {
    pub fn start(mut command: Command) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let answers = BufReader::new(child.stdout.take().unwrap());
        Self(child, answers)
    }

    pub fn ask(&mut self, line: &str) -> String {
        self.0
            .stdin
            .as_ref()
            .unwrap()
            .write_all(format!("{line}\n").as_bytes())
            .unwrap();
        let mut answer = String::new();
        self.1.read_line(&mut answer).unwrap();
        answer
    }

    /// A Python peer that times itself, so that its figure holds none of this exchange.
    pub fn peer(arguments: &[&str]) -> impl FnMut() -> Duration + use<> {
        let mut peer = Self::start(python(arguments));
        move || Duration::from_secs_f64(peer.ask("").trim().parse().unwrap())
    }
}

impl Drop for Partner {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}
