//! A seeded campaign of faults over real sshd, sudo and shims. `docs/faults.md` describes it.
//!
//! A test here starts its own program again in two more roles: to hold a world, in which a batch
//! of trials is played, and to be the client of one trial.

mod client;
mod fault;
mod judge;
mod stage;
mod trial;

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;
use std::{env, thread};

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
        Ok(Role::World { trials }) => return hold_world(test, seed, &trials),
        Err(_) => {}
    }
    let kinds = Fault::ALL.len();
    let (numbers, least) = match (setting("ONLY"), setting("TRIALS")) {
        (Some(number), trials) => (vec![number; trials.unwrap_or(1)], 0),
        (None, Some(trials)) => ((0..trials).collect(), 0),
        (None, None) => ((0..trials).collect(), least),
    };
    let mut records = play(test, seed, &numbers);
    // A fault misses when the client finishes first.
    let lacking = |records: &[Record], kind| {
        let struck = |record: &&Record| record.number % kinds == kind && record.during.is_some();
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
    let limit = Duration::from_secs(120) * trials.len() as u32;
    Rig::real().time_limit(limit).run(|world| {
        let stage = Stage::new(world);
        for &trial in trials {
            let client = |destination: &str| {
                this_test_as(
                    test,
                    &Role::Client {
                        trial,
                        destination: destination.into(),
                    },
                )
            };
            tell(&stage.play(trial, &Trial::new(seed, trial), client));
        }
    });
}

fn print_tables(records: &[Record]) {
    let (mut kinds, mut outcomes) = (
        BTreeMap::<_, BTreeMap<_, usize>>::new(),
        BTreeMap::<_, usize>::new(),
    );
    for record in records {
        let Some(during) = &record.during else {
            continue;
        };
        *kinds
            .entry(record.number % Fault::ALL.len())
            .or_default()
            .entry(during)
            .or_default() += 1;
        for outcome in &record.outcomes {
            *outcomes.entry(outcome).or_default() += 1;
        }
    }
    for (&kind, phases) in &kinds {
        println!(
            "{:?}: {} {phases:?}",
            Fault::ALL[kind],
            phases.values().sum::<usize>()
        );
    }
    let faults: usize = kinds.values().flat_map(BTreeMap::values).sum();
    println!(
        "{faults} faults in {} trials, with outcomes {outcomes:?}",
        records.len()
    );
}
