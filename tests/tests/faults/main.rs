//! A seeded campaign of faults over real sshd, sudo and shims. `docs/faults.md` describes it.
//!
//! A test here starts its own program again in more roles: to hold a world, in which a batch
//! of trials is played, to be the client of one trial, to come back for its results, and to run
//! its syncs again.

mod bsupctl;
mod client;
mod fault;
mod judge;
mod play;
mod running;
mod stage;
mod trees;
mod trial;

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, thread};

use bsup_host::Outcome;
use bsup_tests::Rig;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use fault::Fault;
use stage::{Record, Stage};
use trial::Trial;

const ROLE: &str = "BSUP_FAULTS_ROLE";

/// Sets our lines apart from those of the test harness.
const MARK: &str = "@@";

#[derive(Serialize, Deserialize)]
enum Role {
    World { trials: Vec<usize> },
    Client { trial: usize, destination: String },
    Attach { trial: usize, destination: String },
    Resume { trial: usize, destination: String },
}

#[test]
#[ignore = "needs tests/run"]
fn every_kind_of_fault_keeps_the_promises() {
    campaign(2 * Fault::ALL.len(), 1);
}

#[test]
#[ignore = "needs tests/run"]
fn long_campaign_on_request() {
    campaign(300 * Fault::ALL.len(), 100);
}

fn setting(name: &str) -> Option<usize> {
    let name = format!("BSUP_FAULTS_{name}");
    let text = env::var(&name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number")),
    )
}

fn tell(message: &impl Serialize) {
    println!("{MARK}{}", serde_json::to_string(message).unwrap());
}

/// A line that a kill cut short says nothing.
fn hear<T: DeserializeOwned>(line: &str) -> Option<T> {
    serde_json::from_str(line.split_once(MARK)?.1).ok()
}

fn this_test_as(test: &str, role: &Role) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([test, "--exact", "--ignored", "--nocapture", "--quiet"]);
    command.env(ROLE, serde_json::to_string(role).unwrap());
    command
}

/// Plays `trials` trials, and more of any kind that has struck fewer than `least` times.
fn campaign(trials: usize, least: usize) {
    let test = &thread::current().name().unwrap().to_owned();
    let seed = setting("SEED").unwrap_or(1) as u64;
    match env::var(ROLE).map(|role| serde_json::from_str(&role).unwrap()) {
        Ok(Role::Client { trial, destination }) => {
            return client::main(&Trial::new(seed, trial), &destination);
        }
        Ok(Role::Attach { trial, destination }) => {
            return client::attach(&Trial::new(seed, trial), &destination);
        }
        Ok(Role::Resume { trial, destination }) => {
            return client::resume(&Trial::new(seed, trial), &destination);
        }
        Ok(Role::World { trials }) => return hold_world(test, seed, &trials),
        Err(_) => {}
    }
    let kinds = Fault::ALL.len();
    let (numbers, least) = match (setting("ONLY"), setting("TRIALS")) {
        (Some(number), trials) => (vec![number; trials.unwrap_or(1)], 0),
        (None, Some(trials)) => (chosen(seed).take(trials).collect(), 0),
        (None, None) => ((0..trials).collect(), least),
    };
    let mut records = play(test, seed, &numbers);
    // A fault misses when the client finishes first.
    let lacking = |records: &[Record], kind| {
        let struck = |record: &&Record| record.struck.iter().any(|(it, _)| *it == kind);
        records.iter().filter(struck).count() < least
    };
    for round in 0..20 {
        let next = trials + round * kinds..trials + (round + 1) * kinds;
        let more: Vec<_> = next
            .filter(|number| lacking(&records, number % kinds))
            .collect();
        records.extend(play(test, seed, &more));
    }
    print_tables(&records);
    let broken = records
        .iter()
        .filter(|record| record.broken.is_some())
        .map(|record| record.number);
    assert_eq!(
        Vec::from_iter(broken),
        [0; 0],
        "play one again with BSUP_FAULTS_SEED={seed} and BSUP_FAULTS_ONLY"
    );
    assert!(
        !(0..kinds).any(|kind| lacking(&records, kind)),
        "a kind of fault keeps missing"
    );
}

/// The numbers of the trials whose plan or excuse has the words of `BSUP_FAULTS_WITH`.
fn chosen(seed: u64) -> impl Iterator<Item = usize> {
    let words = env::var("BSUP_FAULTS_WITH").unwrap_or_default();
    (0..1_000_000).filter(move |&number| {
        let trial = Trial::new(seed, number);
        format!("{trial:?} {:?}", judge::excuse(&trial)).contains(&words)
    })
}

/// Spreads the trials over many worlds at once, since they mostly wait.
fn play(test: &str, seed: u64, numbers: &[usize]) -> Vec<Record> {
    let worlds = setting("WORLDS").unwrap_or(4 * thread::available_parallelism().unwrap().get());
    let batches = Mutex::new(numbers.chunks(numbers.len().div_ceil(worlds).clamp(1, 20)));
    let next = || batches.lock().unwrap().next();
    let records = Mutex::new(Vec::new());
    let work = || {
        while let Some(batch) = next() {
            let mut world = this_test_as(
                test,
                &Role::World {
                    trials: batch.into(),
                },
            );
            let output = world.stderr(Stdio::inherit()).output().unwrap();
            let text = String::from_utf8_lossy(&output.stdout);
            assert!(
                output.status.success(),
                "the world of trials {batch:?} failed"
            );
            let mut records = records.lock().unwrap();
            for record in text.lines().filter_map(hear::<Record>) {
                if let Some(why) = &record.broken {
                    println!(
                        "trial {}: {why}\n  {:?}\n",
                        record.number,
                        Trial::new(seed, record.number)
                    );
                }
                records.push(record);
            }
            if text.contains("panicked") {
                println!("{text}");
            }
            println!("{} of {} trials played", records.len(), numbers.len());
        }
    };
    thread::scope(|scope| (0..worlds).for_each(|_| drop(scope.spawn(work))));
    records.into_inner().unwrap()
}

fn hold_world(test: &str, seed: u64, trials: &[usize]) {
    let limit = Duration::from_secs(300) * trials.len() as u32;
    Rig::real().bsupctl().time_limit(limit).run(|world| {
        let stage = Stage::new(world);
        for &trial in trials {
            tell(&stage.play(test, trial, &Trial::new(seed, trial)));
        }
    });
}

fn tally<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

/// Trials in which no fault struck were checked too, and are left out here.
fn print_tables(records: &[Record]) {
    let played = records.len();
    let records = records.iter().filter(|record| !record.struck.is_empty());
    let faults = records.clone().flat_map(|record| &record.struck);
    for (kind, count) in tally(faults.clone().map(|(kind, _)| *kind)) {
        println!("{:?}: {count}", Fault::ALL[kind]);
    }
    println!("during {:?}", tally(faults.map(|(_, during)| during)));
    println!(
        "of {played} trials, by their faults: {:?}, and with bsupctl: {}",
        tally(records.clone().map(|record| record.struck.len())),
        records.clone().filter(|record| record.by_bsupctl).count()
    );
    println!(
        "with {:?}",
        tally(records.clone().flat_map(|record| &record.features))
    );
    let unknown = records
        .clone()
        .filter(|it| it.outcomes.contains(&Outcome::Unknown));
    println!(
        "unknown at first after {:#?}",
        tally(unknown.map(|it| &it.excuse))
    );
    for (had_to_know, title) in [(true, "had to know"), (false, "others")] {
        let chosen = records.clone().filter(|it| it.had_to_know == had_to_know);
        println!(
            "{title}: {} trials, with outcomes {:?}, and through receipts {:?}",
            chosen.clone().count(),
            tally(chosen.clone().flat_map(|record| &record.outcomes)),
            tally(chosen.flat_map(|record| &record.recovered)),
        );
    }
}
