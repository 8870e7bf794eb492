//! The controller's session, against a target that sends anything at any time.
#![no_main]

use std::time::Duration;

use arbitrary::Arbitrary;
use bsup::{Decoder, Ending, FINAL_CREDIT, Finished, Kind, Names, Slot, Step, Stop, Stream};
use bsup::{ToController, ToShim, WINDOW, header};
use bsup_fuzz::assert_inert;
use bsup_host::fuzz::Controller;
use bsup_host::{Capture, Host, Timeout};

const TIMEOUT: Duration = Duration::from_secs(2);
const GRACE: Duration = Duration::from_secs(1);
const MARGIN: Duration = Duration::from_secs(5);

/// A count from 0 to about a million, small as often as large.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Size(u8, u8);

impl Size {
    fn get(self) -> usize {
        usize::from(self.0) << (self.1 % 13)
    }
}

#[derive(Arbitrary, Debug)]
enum Event<'a> {
    Submit {
        input: Size,
        keep: (u8, Size),
        live: bool,
        chained: bool,
    },
    Send(Size),
    Wait(u8),
    Cancel(u8),
    Read(u8),
    Bytes(&'a [u8]),
    Frame(u8, u8, &'a [u8]),
    Output(u8, bool, Size),
    Credit(u8, Size),
    Finished(u8, [u8; 3], u64, &'a [u8]),
}

#[derive(Default)]
struct Ledger {
    /// For each run: the most stdout that it may be given, and how much it has been.
    runs: Vec<Account>,
    sent: Vec<u8>,
}

struct Account {
    allowed: u64,
    live: bool,
    read: u64,
}

fn pick<T: Copy>(all: &[T], number: u8) -> T {
    all[usize::from(number) % all.len()]
}

fn slot(number: u8) -> Slot {
    u64::from(number % 8).try_into().unwrap()
}

fn tell(controller: &mut Controller, number: u8, message: ToController) -> bool {
    let mut sound = true;
    message.encode(slot(number), &mut |header, payload| {
        sound = controller.receive(&header) && controller.receive(payload)
    });
    sound
}

impl Ledger {
    /// Returns whether the connection goes on.
    fn apply(&mut self, controller: &mut Controller, event: Event) -> bool {
        let count = self.runs.len();
        match event {
            Event::Submit {
                input,
                keep: (policy, size),
                live,
                chained,
            } => {
                let size = size.get() as u64;
                let policies = [
                    Capture::limit(size),
                    Capture::head(size),
                    Capture::tail(size),
                    Capture::stream(),
                ];
                let capture = pick(&policies, policy);
                let mut command = Host::local().command(count.to_string(), Timeout::after(TIMEOUT));
                command.grace(GRACE).stdout(capture);
                controller.submit(&command, vec![0; input.get() * 4], live, chained);
                let allowed = if capture == Capture::stream() {
                    u64::MAX
                } else {
                    size
                };
                self.runs.push(Account {
                    allowed,
                    live,
                    read: 0,
                });
            }
            Event::Send(most) => self.sent.extend(controller.send(most.get())),
            Event::Wait(tenths) => {
                return controller.wait(Duration::from_millis(100) * tenths.into());
            }
            Event::Cancel(_) | Event::Read(_) if count == 0 => {}
            Event::Cancel(run) => controller.cancel(usize::from(run) % count),
            Event::Read(run) if self.runs[usize::from(run) % count].live => {
                self.read(controller, usize::from(run) % count)
            }
            Event::Read(_) => {}
            Event::Bytes(bytes) => return controller.receive(bytes),
            Event::Frame(number, kind, payload) => {
                let header = header(pick(Kind::ALL, kind), slot(number), payload.len());
                return controller.receive(&[&header, payload].concat());
            }
            Event::Output(number, second, size) => {
                let bytes = vec![0; size.get().max(1)];
                return tell(
                    controller,
                    number,
                    ToController::Output(pick(Stream::ALL, second.into()), &bytes),
                );
            }
            Event::Credit(number, size) => {
                return tell(
                    controller,
                    number,
                    ToController::StdinCredit(size.get() as u32),
                );
            }
            Event::Finished(number, [kind, detail, errno], measure, names) => {
                let endings = [
                    Ending::Exited(detail),
                    Ending::Signaled(detail),
                    Ending::Stopped(pick(Stop::ALL, detail)),
                    Ending::Failed(pick(Step::ALL, detail), errno.into()),
                    Ending::Skipped,
                ];
                let finished = Finished {
                    ending: pick(&endings, kind),
                    evicted: !names.is_empty(),
                    wall_us: measure,
                    cpu_us: measure,
                    input_read: measure,
                    survivors: Some(measure as u32),
                    names: Names::from_slice(names).unwrap_or_default(),
                    ..Finished::default()
                };
                return tell(controller, number, ToController::Finished(finished));
            }
        }
        true
    }

    fn read(&mut self, controller: &Controller, run: usize) {
        let account = &mut self.runs[run];
        let held = controller.read(run, Stream::Stdout) as u64;
        account.read += held;
        assert!(account.read <= account.allowed, "output passed its limit");
        assert!(
            !account.live || held <= WINDOW + FINAL_CREDIT,
            "unread output piled up"
        );
    }

    /// How often each run's request left. All that left must be well formed.
    fn requests(&self) -> Vec<usize> {
        let mut frames = self
            .sent
            .get(size_of::<bsup::Nonce>()..)
            .unwrap_or_default();
        let (mut decoder, mut requests) = (Decoder::default(), vec![0; self.runs.len()]);
        while let Some(piece) = decoder.next(&mut frames).unwrap() {
            if let ToShim::Text(text) = ToShim::decode(piece).unwrap() {
                for (_, program) in bsup::fields(text) {
                    requests[program.to_str().unwrap().parse::<usize>().unwrap()] += 1;
                }
            }
        }
        requests
    }
}

libfuzzer_sys::fuzz_target!(|script: (bool, Vec<Event>)| {
    let mut controller = Controller::new(script.0.then_some(Duration::from_secs(10)));
    let mut ledger = Ledger::default();
    let open = script
        .1
        .into_iter()
        .all(|event| ledger.apply(&mut controller, event));
    let requests = ledger.requests();
    // However it got here, every request that left has a result by its deadline.
    if open && controller.wait(TIMEOUT + GRACE + MARGIN) {
        for run in (0..requests.len()).filter(|&run| requests[run] > 0) {
            assert!(controller.report(run).is_some(), "run {run} is overdue");
        }
    }
    controller.close();
    for (run, requests) in requests.into_iter().enumerate() {
        ledger.read(&controller, run);
        let report = controller
            .report(run)
            .expect("every run ends with its connection");
        assert!(requests <= 1, "run {run} was sent twice");
        assert!(
            requests == 0 || report.outcome != bsup_host::Outcome::Unreachable,
            "{report:?}"
        );
        serde_json::to_string(&report).unwrap();
        report.error.inspect(|error| assert_inert(&error.message));
    }
});
