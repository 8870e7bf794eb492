//! Lies that a target can tell once the controller has had to come back.

use std::io::{self, Read, Write};
use std::thread;
use std::time::Duration;

use bsup::ToController::{Finished, Heartbeat, Output, Skip, StdinCredit, StdinFrom, Welcome};
use bsup::{FINAL_CREDIT, KEPT_OUTPUT, Kind, Slot, Stream::Stdout, ToController, WINDOW};
use bsup_host::{Command, Error, Host, Job, Report, Timeout};

use crate::mock::{DEADLINE, Liar, against_each, success};
use crate::{BROKE_THE_PROTOCOL, NEVER_ANSWERED};
use crate::{chosen_files, command, fetch, in_a_world, output, report_of, run, verdict};

/// More logins than this in one test's few seconds mean that the pauses do not grow.
const MOST_LOGINS: usize = 15;

/// The first connection takes the input, prints `before` and ends.
/// The second is `lie`, and there must be no third.
fn after_a_cut(
    lie: impl Fn(&mut Liar) -> io::Result<()> + Sync,
    describe: impl FnOnce(Host) -> Command,
) -> Report {
    let each = |number, liar: &mut Liar| {
        if number > 0 {
            return lie(liar).and_then(|()| liar.listen());
        }
        let slot = liar.accept()?;
        liar.read_until(Kind::StdinEnd)?;
        liar.send(slot, &Output(Stdout, b"before"))
    };
    let (report, logins) = against_each(each, |host| report_of(&mut describe(host)));
    assert_eq!(logins, 2, "{report:?}");
    report
}

/// Welcomes the controller, sends `messages`, and claims success.
fn resume_with(messages: &[ToController]) -> impl Fn(&mut Liar) -> io::Result<()> + Sync {
    move |liar| {
        let slot = liar.welcome()?;
        messages.iter().try_for_each(|it| liar.send(slot, it))?;
        let followed = true;
        liar.send(
            slot,
            &Finished(bsup::Finished {
                followed,
                ..success()
            }),
        )
    }
}

fn with_input(host: Host) -> Command {
    command(host).input([0; 1000]).clone()
}

fn in_a_named_job(mut command: Command) -> Command {
    command.job(&Job::named("named").unwrap()).clone()
}

#[test]
fn a_second_connection_is_believed_when_it_keeps_to_the_protocol() {
    in_a_world(|_| {
        let truth = [
            StdinCredit(500),
            StdinFrom(700),
            Output(Stdout, b" and after"),
        ];
        let report = after_a_cut(resume_with(&truth), with_input);
        assert!(
            report.ok() && report.stdout == b"before and after",
            "{report:?}"
        );
    });
}

#[test]
fn nothing_about_a_run_is_believed_before_the_welcome() {
    in_a_world(|_| {
        for message in [Finished(success()), Output(Stdout, b"early"), StdinFrom(0)] {
            let lie = |liar: &mut Liar| {
                liar.greet()
                    .and_then(|()| liar.send(Slot::default(), &message))
            };
            let report = after_a_cut(lie, with_input);
            assert_eq!(
                (verdict(&report), &report.stdout[..]),
                (BROKE_THE_PROTOCOL, &b"before"[..])
            );
        }
    });
}

#[test]
fn impossible_offsets_and_a_second_welcome_are_refused() {
    in_a_world(|_| {
        let lies: [&[_]; 9] = [
            &[Welcome { resumed: false }],
            &[StdinFrom(1001)],
            &[StdinFrom(u64::MAX)],
            &[StdinFrom(0), StdinFrom(0)],
            &[StdinCredit(500), StdinFrom(499)],
            &[StdinCredit(500), StdinCredit(499)],
            &[StdinCredit(1001)],
            &[Skip(Stdout, 5)],
            &[Skip(Stdout, u64::MAX)],
        ];
        for lie in lies {
            let report = after_a_cut(resume_with(lie), with_input);
            assert_eq!(verdict(&report), BROKE_THE_PROTOCOL, "{lie:?}");
        }
    });
}

#[test]
fn output_with_a_hole_is_never_ok() {
    in_a_world(|_| {
        for describe in [command, |host| in_a_named_job(command(host))] {
            let lie = [Skip(Stdout, 106), Output(Stdout, b"after")];
            let report = after_a_cut(resume_with(&lie), describe);
            assert!(!report.ok() && report.stdout_dropped == 100, "{report:?}");
        }
    });
}

#[test]
fn a_file_with_a_hole_is_never_saved() {
    in_a_world(|_| {
        for describe in [fetch, |host| in_a_named_job(fetch(host))] {
            let lie = [Skip(Stdout, 106), Output(Stdout, b"after")];
            assert!(!after_a_cut(resume_with(&lie), describe).ok());
            assert_eq!(chosen_files(), []);
        }
    });
}

#[test]
fn neither_skips_nor_new_connections_buy_more_credit() {
    in_a_world(|_| {
        const MOST: u64 = WINDOW + FINAL_CREDIT + KEPT_OUTPUT;
        // Each connection stays within the bound, and together they pass it.
        let lie = |number, liar: &mut Liar| {
            let slot = if number == 0 {
                liar.accept()?
            } else {
                liar.welcome()?
            };
            liar.send(slot, &Skip(Stdout, (number as u64) << 40))?;
            let frames = if number == 0 { WINDOW } else { MOST * 2 / 3 } / 4096;
            (0..frames).try_for_each(|_| liar.out.write_all(&output(slot, Stdout)))
        };
        let (report, logins) = against_each(lie, |host| {
            let mut child = host.command("true", Timeout::NONE).spawn();
            let report = child.control().wait().unwrap_or_else(Error::into_report);
            let mut held = child.stdout.take().unwrap().take(u64::MAX);
            io::copy(&mut held, &mut io::sink()).unwrap_err();
            assert!(u64::MAX - held.limit() <= MOST);
            report
        });
        assert_eq!((verdict(&report), logins), (BROKE_THE_PROTOCOL, 3));
    });
}

/// Every connection gets as far as the request, and then ends.
fn hang_up_each_time(number: usize, liar: &mut Liar) -> io::Result<()> {
    if number == 0 {
        liar.accept()
    } else {
        liar.welcome()
    }?;
    thread::sleep(DEADLINE / 5);
    Ok(())
}

fn run_with_no_deadline(host: Host) -> Report {
    let host = host.reconnect_timeout(Duration::from_secs(3));
    report_of(&mut host.command("true", Timeout::NONE))
}

#[test]
fn hanging_up_again_and_again_puts_off_no_deadline() {
    in_a_world(|_| {
        let (report, logins) = against_each(hang_up_each_time, run);
        assert_eq!(verdict(&report), NEVER_ANSWERED);
        assert!((3..=MOST_LOGINS).contains(&logins), "{logins}");
    });
}

#[test]
fn nor_does_it_renew_the_reconnect_timeout() {
    in_a_world(|_| {
        let (report, logins) = against_each(hang_up_each_time, run_with_no_deadline);
        assert_eq!(verdict(&report), NEVER_ANSWERED);
        assert!((2..=MOST_LOGINS).contains(&logins), "{logins}");
    });
}

#[test]
fn a_welcome_that_never_comes_is_given_up_on() {
    in_a_world(|_| {
        let lie = |number, liar: &mut Liar| {
            if number == 0 {
                return liar.accept().map(drop);
            }
            liar.greet()?;
            loop {
                liar.send(Slot::default(), &Heartbeat)?;
                thread::sleep(DEADLINE / 5);
            }
        };
        let (report, _) = against_each(lie, run_with_no_deadline);
        assert_eq!(verdict(&report), NEVER_ANSWERED);
    });
}
