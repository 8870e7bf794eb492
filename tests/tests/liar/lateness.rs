//! A result may be late behind output. These lies try to make that wait endless.

use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use bsup::{Slot, Stream, ToController, WINDOW};
use bsup_host::{Error, Timeout};

use crate::mock::{DEADLINE, Liar, against, drip, frame, success};
use crate::{NEVER_ANSWERED, command, in_a_world, mid_run, output, run, verdict};

/// The least that the library waits for, in bytes a second.
const FLOOR: usize = 1024;

/// Sends output at about `rate` bytes a second, for `seconds`.
fn trickle(liar: &mut Liar, slot: Slot, rate: usize, seconds: usize) -> io::Result<()> {
    (0..4 * seconds).try_for_each(|_| {
        thread::sleep(Duration::from_millis(250));
        liar.send(
            slot,
            &ToController::Output(Stream::Stdout, &vec![b'x'; rate / 4]),
        )
    })
}

#[test]
fn output_above_the_floor_is_waited_for() {
    in_a_world(|_| {
        let truth = mid_run(|liar, slot| {
            trickle(liar, slot, 4 * FLOOR, 7)?;
            liar.send(slot, &ToController::Finished(success()))
        });
        let report = against(truth, run);
        assert_eq!((report.code, report.stdout.len()), (Some(0), 28 * FLOOR));
    });
}

#[test]
fn output_below_the_floor_is_given_up_on() {
    in_a_world(|_| {
        let lie = mid_run(|liar, slot| trickle(liar, slot, FLOOR / 4, 60));
        assert_eq!(verdict(&against(lie, run)), NEVER_ANSWERED);
    });
}

#[test]
fn more_output_than_a_shim_could_be_holding_is_given_up_on() {
    in_a_world(|_| {
        let lie = mid_run(|liar, slot| {
            // It keeps to its credit, so that only the time can end it.
            let (mut sent, mut credited, block) = (0, 0, [0; 1 << 16]);
            loop {
                while sent < credited + WINDOW {
                    liar.send(slot, &ToController::Output(Stream::Stdout, &block))?;
                    sent += block.len() as u64;
                }
                credited = liar.next_credit()?;
            }
        });
        let report = against(lie, |host| {
            let mut child = command(host).spawn();
            io::copy(child.stdout.as_mut().unwrap(), &mut io::sink()).unwrap_err();
            child.wait().unwrap_or_else(Error::into_report)
        });
        assert_eq!(verdict(&report), NEVER_ANSWERED);
    });
}

#[test]
fn starting_again_and_again_puts_off_no_deadline() {
    in_a_world(|_| {
        let lie = mid_run(|liar, slot| {
            loop {
                liar.send(slot, &ToController::Started(u64::MAX))?;
                thread::sleep(DEADLINE / 5);
            }
        });
        assert_eq!(verdict(&against(lie, run)), NEVER_ANSWERED);
    });
}

#[test]
fn endless_skips_put_off_no_deadline() {
    in_a_world(|_| {
        let lie = mid_run(|liar, slot| {
            (1..).try_for_each(|step| {
                thread::sleep(DEADLINE / 100);
                liar.send(slot, &ToController::Skip(Stream::Stdout, step << 20))
            })
        });
        assert_eq!(verdict(&against(lie, run)), NEVER_ANSWERED);
    });
}

#[test]
fn a_slow_drip_puts_off_no_deadline() {
    in_a_world(|_| {
        let lie = mid_run(|liar, slot| drip(&liar.out, &output(slot, Stream::Stdout)));
        assert_eq!(verdict(&against(lie, run)), NEVER_ANSWERED);
    });
}

#[test]
fn a_slow_drip_puts_off_no_cancel() {
    in_a_world(|_| {
        let lie = mid_run(|liar, slot| {
            drip(
                &liar.out,
                &frame(slot, &ToController::Output(Stream::Stdout, b"x")),
            )
        });
        let report = against(lie, |host| {
            let mut child = host.command("true", Timeout::NONE).spawn();
            child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
            child.kill();
            child.wait().unwrap_or_else(Error::into_report)
        });
        assert_eq!(verdict(&report), NEVER_ANSWERED);
    });
}

/// No test can wait an hour, so this one reads what the target is told.
#[test]
fn a_run_with_no_deadline_may_go_on_for_an_hour_without_its_controller() {
    in_a_world(|_| {
        let tell_minutes = |liar: &mut Liar| {
            liar.greet()?;
            let (slot, request) = liar.next_request()?;
            let minutes = (request.unattended_ms / 60_000).to_string();
            liar.send(
                slot,
                &ToController::Output(Stream::Stdout, minutes.as_bytes()),
            )?;
            liar.send(slot, &ToController::Finished(success()))
        };
        let report = against(tell_minutes, |host| {
            host.command("true", Timeout::NONE).run().unwrap()
        });
        assert_eq!(report.stdout, b"60");
    });
}
