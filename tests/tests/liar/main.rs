//! A broken or compromised target may send anything.
//!
//! Beyond what each test asserts, [`mock::contained`] holds every lie to bounded time and memory,
//! to the chosen folder, and away from other hosts.

mod lateness;
mod listings;
mod mock;
mod reconnecting;
mod ssh;

use std::fs;
use std::io::{self, Read, Write};

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use bsup::{
    FINAL_CREDIT, Finished, Kind, MAX_DATA, Names, Slot, Stream, ToController, WINDOW, header,
};

use bsup_host::{Capture, Command, Error, ErrorKind, Host, Outcome, Report, Timeout};
use bsup_tests::{Rig, World};
use mock::{CHOSEN, DEADLINE, Liar, against, drip, flood, frame, sentinel, success};
use rustix::mount::MountFlags;

const BROKE_THE_PROTOCOL: (Outcome, ErrorKind) = (Outcome::Unknown, ErrorKind::Protocol);
const NEVER_ANSWERED: (Outcome, ErrorKind) = (Outcome::Unknown, ErrorKind::ConnectionLost);

fn in_a_world(test: impl FnOnce(&World)) {
    Rig::stub().run(|world| {
        world.mount_tmpfs("/run/liar", MountFlags::empty(), "size=64k,mode=1777");
        world.mount_tmpfs(CHOSEN, MountFlags::empty(), "size=8m,mode=1777");
        test(world);
    });
}

fn command(host: Host) -> Command {
    let mut command = host.command("true", Timeout::after(DEADLINE));
    command.grace(Duration::ZERO);
    command
}

fn report_of(command: &mut Command) -> Report {
    command.run().unwrap_or_else(Error::into_report)
}

fn run(host: Host) -> Report {
    report_of(&mut command(host))
}

fn run_impatiently(host: Host) -> Report {
    run(host.connect_timeout(DEADLINE).elevate_timeout(DEADLINE))
}

fn verdict(report: &Report) -> (Outcome, ErrorKind) {
    (report.outcome, report.error_kind().unwrap())
}

fn output(slot: Slot, stream: Stream) -> Vec<u8> {
    frame(slot, &ToController::Output(stream, &[b'x'; 4096]))
}

/// A lie that starts once a request has arrived in the given slot.
fn mid_run(
    lie: impl FnOnce(&mut Liar, Slot) -> io::Result<()> + Send,
) -> impl FnOnce(&mut Liar) -> io::Result<()> + Send {
    |liar| {
        let slot = liar.accept()?;
        lie(liar, slot)?;
        liar.listen()
    }
}

/// Sends `bytes` and then claims success, which must not be believed.
#[track_caller]
fn assert_breaks_the_protocol(bytes: impl FnOnce(Slot) -> Vec<u8> + Send) {
    let lie = mid_run(|liar, slot| {
        liar.out.write_all(&bytes(slot))?;
        liar.send(slot, &ToController::Finished(success()))
    });
    let report = against(lie, run);
    assert_eq!(
        (verdict(&report), &report.stdout[..]),
        (BROKE_THE_PROTOCOL, &[][..])
    );
}

#[test]
fn the_mock_is_believed_when_it_keeps_to_the_protocol() {
    in_a_world(|_| {
        let truth = mid_run(|liar, slot| {
            liar.send(slot, &ToController::Output(Stream::Stdout, b"true"))?;
            liar.send(slot, &ToController::Finished(success()))
        });
        let report = against(truth, run);
        assert!(report.ok() && report.stdout == b"true", "{report:?}");
    });
}

#[test]
fn a_huge_length_is_refused_at_its_header() {
    in_a_world(|_| {
        for kind in [Kind::Stdout, Kind::Finished, Kind::Heartbeat] {
            for len in [MAX_DATA + 1, u32::MAX as usize] {
                assert_breaks_the_protocol(|slot| header(kind, slot, len).into());
            }
        }
    });
}

#[test]
fn frames_for_other_runs_are_refused() {
    in_a_world(|_| {
        let messages = [
            ToController::Output(Stream::Stdout, b"stray"),
            ToController::StdinCredit(1),
            ToController::Finished(success()),
        ];
        for message in &messages {
            for other in [1, 127] {
                assert_breaks_the_protocol(|_| frame(other.try_into().unwrap(), message));
            }
        }
    });
}

#[test]
fn frames_that_no_shim_sends_are_refused() {
    in_a_world(|_| {
        assert_breaks_the_protocol(|slot| header(Kind::StdinEnd, slot, 0).into());
        assert_breaks_the_protocol(|slot| {
            [&header(Kind::Finished, slot, 3)[..], &[99, 0, 0]].concat()
        });
        assert_breaks_the_protocol(|slot| frame(slot, &ToController::Welcome { resumed: true }));
        assert_breaks_the_protocol(|slot| frame(slot, &ToController::StdinFrom(0)));
        assert_breaks_the_protocol(|slot| frame(slot, &ToController::Held { unrecorded: false }));
        assert_breaks_the_protocol(|slot| frame(slot, &ToController::StdinCredit(u64::MAX)));
        assert_breaks_the_protocol(|_| sentinel().into());
    });
}

#[test]
fn nothing_after_a_result_changes_it() {
    in_a_world(|_| {
        let lie = mid_run(|liar, slot| {
            let failure = Finished::unstarted(bsup::Ending::Exited(3));
            liar.send(slot, &ToController::Finished(failure))?;
            liar.out.write_all(&output(slot, Stream::Stdout))?;
            liar.send(slot, &ToController::Finished(success()))
        });
        let report = against(lie, run);
        assert_eq!((report.code, report.stdout.len()), (Some(3), 0));
    });
}

#[test]
fn a_result_or_a_farewell_before_any_request_runs_nothing() {
    in_a_world(|_| {
        for message in [ToController::Finished(success()), ToController::Closing] {
            let bytes = [&sentinel()[..], &frame(Slot::default(), &message)].concat();
            let report = against(
                |liar| liar.out.write_all(&bytes).and_then(|()| liar.listen()),
                run,
            );
            assert_eq!(report.outcome, Outcome::Unreachable, "{report:?}");
        }
    });
}

#[test]
fn endless_noise_before_the_shim_is_given_up_on() {
    in_a_world(|_| {
        let lies: [fn(&mut Liar) -> io::Result<()>; 5] = [
            |liar| flood(&liar.out, b"\x1b[2J\rnoise"),
            |liar| flood(&liar.err, b"\x1b[2J\rnoise"),
            |liar| flood(&liar.out, format!("{}in\n", liar.marker).as_bytes()),
            |liar| flood(&liar.out, format!("{}tried /\n", liar.marker).as_bytes()),
            |liar| {
                flood(
                    &liar.out,
                    format!("{}need x86_64\n", liar.marker).as_bytes(),
                )
            },
        ];
        for lie in lies {
            assert_eq!(against(lie, run).outcome, Outcome::Refused);
        }
    });
}

#[test]
fn endless_noise_in_place_of_frames_is_refused() {
    in_a_world(|_| {
        let report = against(mid_run(|liar, _| flood(&liar.out, b"noise")), run);
        assert_eq!(verdict(&report), BROKE_THE_PROTOCOL);
    });
}

#[test]
fn endless_heartbeats_and_complaints_put_off_no_deadline() {
    in_a_world(|_| {
        let lie = mid_run(|liar, slot| {
            let heartbeat = frame(slot, &ToController::Heartbeat);
            loop {
                liar.out.write_all(&heartbeat.repeat(4096))?;
                liar.err.write_all(&b"\x1b[2J".repeat(4096))?;
            }
        });
        assert_eq!(verdict(&against(lie, run)), NEVER_ANSWERED);
    });
}

#[test]
fn a_slow_drip_puts_off_no_start_up() {
    in_a_world(|_| {
        let report = against(|liar| drip(&liar.out, b"."), run_impatiently);
        assert_eq!(report.outcome, Outcome::Unreachable, "{report:?}");

        let reached = |liar: &mut Liar| {
            writeln!(liar.out, "{}in", liar.marker).and_then(|()| drip(&liar.out, b"."))
        };
        assert!(!against(reached, run_impatiently).may_have_run());
    });
}

#[test]
fn silence_ends_a_run_with_no_deadline_at_the_lease() {
    in_a_world(|_| {
        let ask =
            |host: Host| report_of(&mut host.lease(DEADLINE * 3).command("true", Timeout::NONE));
        assert_eq!(
            verdict(&against(mid_run(|_, _| Ok(())), ask)),
            NEVER_ANSWERED
        );
    });
}

#[test]
fn output_past_its_limit_is_not_kept() {
    in_a_world(|_| {
        for capture in [
            Capture::limit(5000),
            Capture::head(5000),
            Capture::tail(5000),
        ] {
            for &stream in Stream::ALL {
                let lie = mid_run(|liar, slot| flood(&liar.out, &output(slot, stream)));
                let report = against(lie, |host| {
                    report_of(command(host).stdout(capture).stderr(capture))
                });
                assert_eq!(verdict(&report), BROKE_THE_PROTOCOL);
                assert!(report.stdout.len() + report.stderr.len() <= 5000);
            }
        }
    });
}

#[test]
fn output_has_a_limit_by_default() {
    in_a_world(|_| {
        let lie = mid_run(|liar, slot| flood(&liar.out, &output(slot, Stream::Stdout)));
        let report = against(lie, |host| {
            report_of(&mut host.command("true", Timeout::NONE))
        });
        assert_eq!(verdict(&report), BROKE_THE_PROTOCOL);
        assert!(report.stdout.len() as u64 <= Capture::DEFAULT_LIMIT);
    });
}

#[test]
fn output_that_nobody_reads_does_not_pile_up() {
    in_a_world(|_| {
        let lie = mid_run(|liar, slot| flood(&liar.out, &output(slot, Stream::Stdout)));
        let report = against(lie, |host| {
            let mut child = host.command("true", Timeout::NONE).spawn();
            let report = child.control().wait().unwrap_or_else(Error::into_report);
            let mut held = Vec::new();
            child
                .stdout
                .take()
                .unwrap()
                .read_to_end(&mut held)
                .unwrap_err();
            let held = held.len() as u64;
            assert!((WINDOW..=WINDOW + FINAL_CREDIT).contains(&held), "{held}");
            report
        });
        assert_eq!(verdict(&report), BROKE_THE_PROTOCOL);
    });
}

#[test]
fn input_that_the_target_never_reads_does_not_pile_up() {
    in_a_world(|_| {
        let lie = mid_run(|liar, slot| drip(&liar.out, &frame(slot, &ToController::Heartbeat)));
        let report = against(lie, |host| {
            report_of(command(host).input_reader(io::repeat(0)))
        });
        assert_eq!(verdict(&report), NEVER_ANSWERED);
    });
}

#[test]
fn absurd_figures_and_names_stay_data() {
    in_a_world(|_| {
        let lie = mid_run(|liar, slot| {
            let finished = Finished {
                evicted: true,
                wall_us: u64::MAX,
                cpu_us: u64::MAX,
                input_read: u64::MAX,
                dropped: [u64::MAX; 2],
                survivors: Some(u32::MAX),
                names: Names::from_slice(b"\x1b]0;x\x07\0\nother: ok\0\xff").unwrap(),
                ..success()
            };
            liar.send(slot, &ToController::Finished(finished))
        });
        let report = against(lie, run);
        let json = serde_json::to_string(&report).unwrap();
        assert!(!serde_json::from_str::<Report>(&json).unwrap().ok());
    });
}

fn fetch(host: Host) -> Command {
    let mut get = host.get("../../tmp/planted", Timeout::after(DEADLINE));
    get.grace(Duration::ZERO).save_as(format!("{CHOSEN}/copy"));
    get
}

fn get(host: Host) -> Report {
    report_of(&mut fetch(host))
}

fn chosen_files() -> Vec<(String, u32)> {
    let describe = |entry: fs::DirEntry| {
        let mode = entry.metadata().unwrap().permissions().mode();
        (entry.file_name().into_string().unwrap(), mode & 0o7777)
    };
    fs::read_dir(CHOSEN)
        .unwrap()
        .flatten()
        .map(describe)
        .collect()
}

#[test]
fn a_fetched_file_gets_no_dangerous_mode_and_no_other_name() {
    in_a_world(|_| {
        let lie = mid_run(|liar, slot| {
            liar.out.write_all(&output(slot, Stream::Stdout))?;
            let names = Names::from_slice(b"../../tmp/planted\0").unwrap();
            let file_mode = u32::MAX;
            liar.send(
                slot,
                &ToController::Finished(Finished {
                    file_mode,
                    names,
                    ..success()
                }),
            )
        });
        assert!(against(lie, get).ok());
        assert_eq!(chosen_files(), [("copy".into(), 0o755)]);
    });
}

#[test]
fn a_file_that_never_ends_or_overfills_the_disk_leaves_nothing() {
    in_a_world(|_| {
        let endless = mid_run(|liar, slot| flood(&liar.out, &output(slot, Stream::Stdout)));
        assert_eq!(against(endless, get).outcome, Outcome::Unknown);
        let too_large = mid_run(|liar, slot| {
            (0..2100).try_for_each(|_| liar.out.write_all(&output(slot, Stream::Stdout)))?;
            liar.send(slot, &ToController::Finished(success()))
        });
        assert!(!against(too_large, get).ok());
        assert_eq!(chosen_files(), []);
    });
}
