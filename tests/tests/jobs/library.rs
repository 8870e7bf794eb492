//! The parts of a fleet's jobs that `bsupctl` does not use.

use std::time::Duration;

use bsup_host::fleet::{Event, Fleet, Work};
use bsup_host::{Command, Host, Job, Outcome, Report, Timeout, run_job};
use bsup_tests::Rig;

fn shell(host: &Host, text: &str) -> Command {
    host.command("sh", Timeout::NONE).args(["-c", text]).clone()
}

fn perform(work: impl Fn(&Host) -> Work) -> Report {
    let mut result = None;
    Fleet::default().run([Host::local()], work, |event| {
        if let Event::Finished { report, .. } = event {
            result = Some(*report);
        }
    });
    result.unwrap()
}

#[test]
fn a_named_chain_runs_each_step_once() {
    Rig::stub().run(|_| {
        let (host, job) = (Host::local(), Job::named("release").unwrap());
        for _ in 0..2 {
            let reports = run_job(
                &job,
                ["echo 1 >>log", "echo 2 >>log"].map(|it| shell(&host, it)),
            );
            assert!(reports.iter().all(Report::ok), "{reports:?}");
        }
        assert_eq!(std::fs::read("log").unwrap(), b"1\n2\n");
    });
}

#[test]
fn a_task_takes_its_turn_among_the_commands() {
    Rig::stub().run(|_| {
        for (first, expected) in [("touch made", Outcome::Failed), ("false", Outcome::Skipped)] {
            let report = perform(|host| {
                let task = |_| async {
                    assert!(std::fs::exists("made").unwrap());
                    Report::new("local", Outcome::Failed, None)
                };
                Work::command(shell(host, first))
                    .then_task(task)
                    .then(shell(host, "true"))
            });
            let outcomes: Vec<_> = report.steps.iter().map(|step| step.outcome).collect();
            assert_eq!(outcomes, [Outcome::Exited, expected, Outcome::Skipped]);
        }
    });
}

#[test]
fn work_with_a_check_is_not_detached() {
    Rig::stub().run(|_| {
        let report = perform(|host| {
            let work = Work::command(shell(host, "touch ran"));
            work.check(shell(host, "true"), Duration::MAX).detach(true)
        });
        assert_eq!(report.outcome, Outcome::NotStarted);
        assert!(!std::fs::exists("ran").unwrap());
    });
}
