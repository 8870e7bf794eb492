//! The controller's session, against a target that sends anything, over connections that end at any
//! time.
#![no_main]

use std::collections::HashMap;
use std::time::Duration;

use arbitrary::Arbitrary;
use bsup::{Decoder, Doubt, Ending, Finished, Keep, Kind, Names, Nonce, Request, Slot, Step, Stop};
use bsup::{FINAL_CREDIT, KEPT_OUTPUT, Stream, ToController, ToShim, WINDOW, header};
use bsup_fuzz::assert_inert;
use bsup_host::fuzz::{Controller, News};

const TIMEOUT_MS: u64 = 2000;
const GRACE_MS: u64 = 1000;

/// The longest wait once the target is silent: three margins, which late output can have earned.
const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// A count from 0 to about a million, small as often as large.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Size(u8, u8);

impl Size {
    fn get(self) -> usize {
        usize::from(self.0) << (self.1 % 13)
    }
}

/// A bare `u8` that comes first chooses a run, or for the target's frames a slot.
#[derive(Arbitrary, Debug)]
enum Event<'a> {
    Start { keep: (u8, Size), after: Option<u8> },
    Input(u8, Size),
    Read(u8),
    Cancel(u8),
    Send(Size),
    Wait { tenths: u8 },
    Disconnect,
    Connect { welcome: Option<bool> },
    Bytes(&'a [u8]),
    Frame(u8, u8, &'a [u8]),
    Started(u8),
    Output(u8, bool, Size),
    Skip(u8, bool, Size),
    StdinCredit(u8, Size),
    StdinFrom(u8, Size),
    Finished(u8, [u8; 3], u64, &'a [u8]),
}

/// What the outside world has seen of one run.
#[derive(Default)]
struct Run {
    most_stdout: u64,
    /// By stream: what has arrived, what has been skipped, and what has yet to be read.
    arrived: [u64; 2],
    skipped: [u64; 2],
    unread: [u64; 2],
    input_given: u64,
    /// The number of the last connection on which its request left.
    left_on: Option<u8>,
    finished: bool,
    /// It was given up on as a request that never left.
    never_left: bool,
}

/// What is particular to one connection.
#[derive(Default)]
struct Connection {
    number: u8,
    echo_left: usize,
    up: Decoder,
    down: Decoder,
    /// The run whose request left last in each slot.
    opened: HashMap<usize, usize>,
    /// The offset at which the target expects each run's input, if that is not 0.
    input_at: HashMap<usize, u64>,
    asked_to_resume: bool,
    welcomed: bool,
}

struct Bench {
    controller: Controller,
    runs: Vec<Run>,
    /// The run that was started last in each slot.
    slots: HashMap<usize, usize>,
    connection: Option<Connection>,
    connections: u8,
}

fn pick<T: Copy>(all: &[T], number: u8) -> T {
    all[usize::from(number) % all.len()]
}

fn slot(number: u8) -> Slot {
    u64::from(number % 4).try_into().unwrap()
}

/// Input whose period is a prime, so that a lost or repeated part shows.
fn input(offset: u64, len: usize) -> Vec<u8> {
    let period = Vec::from_iter(0..251);
    let start = (offset % 251) as usize;
    period.repeat(len / 251 + 2)[start..][..len].to_vec()
}

fn finished([kind, detail, errno]: [u8; 3], measure: u64, names: &[u8]) -> Finished {
    let endings = [
        Ending::Exited(detail),
        Ending::Signaled(detail),
        Ending::Stopped(pick(Stop::ALL, detail)),
        Ending::Failed(pick(Step::ALL, detail), errno.into()),
        Ending::Skipped,
        Ending::Unknown(pick(Doubt::ALL, detail)),
    ];
    Finished {
        ending: pick(&endings, kind),
        evicted: !names.is_empty(),
        started_at_ms: Some(measure),
        wall_us: measure,
        cpu_us: measure,
        survivors: Some(measure as u32),
        names: Names::from_slice(names).unwrap_or_default(),
        ..Finished::default()
    }
}

impl Bench {
    fn apply(&mut self, event: Event) {
        let count = self.runs.len();
        let run = |number: u8| usize::from(number) % count.max(1);
        let stream = |second: bool| pick(Stream::ALL, second.into());
        match event {
            Event::Start { keep, after } => self.start(keep, after.map(|it| run(it) as u64)),
            Event::Input(..) | Event::Read(_) | Event::Cancel(_) if count == 0 => {}
            Event::Input(number, size) => {
                let given = &mut self.runs[run(number)].input_given;
                if self
                    .controller
                    .give_input(run(number) as u64, input(*given, size.get()))
                {
                    *given += size.get() as u64;
                }
            }
            Event::Read(number) => {
                for (&stream, unread) in Stream::ALL.iter().zip(&mut self.runs[run(number)].unread)
                {
                    self.controller
                        .consume(run(number) as u64, stream, std::mem::take(unread));
                }
            }
            Event::Cancel(number) => self.controller.cancel(run(number) as u64),
            Event::Send(most) => _ = self.send(most.get()),
            Event::Wait { tenths } => self.wait(Duration::from_millis(100) * tenths.into()),
            Event::Disconnect => self.disconnect(),
            Event::Connect { welcome } => {
                self.connect();
                if let Some(resumed) = welcome.filter(|_| self.controller.is_busy()) {
                    self.tell(0, ToController::Welcome { resumed });
                }
            }
            Event::Bytes(bytes) => self.receive(bytes),
            Event::Frame(number, kind, payload) => {
                let header = header(pick(Kind::ALL, kind), slot(number), payload.len());
                self.receive(&[&header, payload].concat());
            }
            Event::Started(number) => self.tell(number, ToController::Started(1)),
            Event::Output(number, second, size) => {
                let bytes = vec![0; size.get().max(1)];
                self.tell(number, ToController::Output(stream(second), &bytes));
            }
            Event::Skip(number, second, at) => {
                self.tell(number, ToController::Skip(stream(second), at.get() as u64));
            }
            Event::StdinCredit(number, at) => {
                self.tell(number, ToController::StdinCredit(at.get() as u64));
            }
            Event::StdinFrom(number, at) => {
                self.tell(number, ToController::StdinFrom(at.get() as u64))
            }
            Event::Finished(number, ending, measure, names) => {
                self.tell(
                    number,
                    ToController::Finished(finished(ending, measure, names)),
                );
            }
        }
    }

    fn start(&mut self, (policy, size): (u8, Size), after: Option<u64>) {
        let size = size.get() as u64;
        let policies = [
            Keep::All,
            Keep::Limit(size),
            Keep::Head(size),
            Keep::Tail(size),
        ];
        let request = Request {
            ticket: self.runs.len() as u64,
            timeout_ms: Some(TIMEOUT_MS),
            grace_ms: GRACE_MS,
            after_success: true,
            stdout: pick(&policies, policy),
            ..Request::default()
        };
        if let Some(slot) = self.controller.start(request, after) {
            self.slots.insert(slot.index(), self.runs.len());
            self.runs.push(Run {
                most_stdout: request.stdout.most(),
                ..Run::default()
            });
            // As in the driver, a new request is shown to the transport at once.
            self.send(0);
        }
    }

    fn connect(&mut self) {
        self.connections += 1;
        self.controller.connect([self.connections; 16]);
        self.connection = Some(Connection {
            number: self.connections,
            echo_left: size_of::<Nonce>(),
            ..Connection::default()
        });
    }

    fn disconnect(&mut self) {
        self.controller.disconnect();
        self.connection = None;
    }

    fn wait(&mut self, time: Duration) {
        if !self.controller.wait(time) {
            self.disconnect();
        }
        self.hear_news();
    }

    fn tell(&mut self, number: u8, message: ToController) {
        message.encode(slot(number), &mut |header, payload| {
            self.receive(&[&header, payload].concat())
        });
    }

    fn receive(&mut self, mut bytes: &[u8]) {
        let Some(connection) = &mut self.connection else {
            return;
        };
        if !self.controller.receive(bytes) {
            self.disconnect();
            return self.hear_news();
        }
        while let Some(piece) = connection.down.next(&mut bytes).unwrap() {
            match ToController::decode(piece).unwrap() {
                ToController::Welcome { .. } => connection.welcomed = true,
                ToController::StdinFrom(offset) => {
                    connection
                        .input_at
                        .insert(self.slots[&piece.slot.index()], offset);
                }
                _ => {}
            }
        }
        self.hear_news();
        self.send(0);
    }

    /// Output keeps to its limit and its credit, and nothing follows a result.
    fn hear_news(&mut self) {
        for (ticket, news) in self.controller.news.drain(..) {
            let run = &mut self.runs[ticket as usize];
            assert!(!run.finished, "{news:?} came after the result");
            match news {
                News::Output(stream, count) => {
                    run.arrived[stream as usize] += count;
                    run.unread[stream as usize] += count;
                }
                News::Skipped(stream, count) => run.skipped[stream as usize] += count,
                News::Finished(report) => {
                    run.finished = true;
                    serde_json::to_string(&report).unwrap();
                    report.error.inspect(|error| assert_inert(&error.message));
                }
                News::GivenUp(may_have_left) => {
                    assert!(may_have_left || run.left_on.is_none(), "it did leave");
                    run.never_left = !may_have_left;
                }
            }
            assert!(run.arrived[0] <= run.most_stdout, "output passed its limit");
            let backlog = if self.connections > 1 { KEPT_OUTPUT } else { 0 };
            let most = WINDOW + FINAL_CREDIT + backlog;
            assert!(
                run.unread.iter().all(|&it| it <= most),
                "unread output piled up"
            );
        }
    }

    /// All that leaves is well formed, no request can run twice, and input is exact. Returns whether
    /// anything left.
    fn send(&mut self, most: usize) -> bool {
        let Some(connection) = &mut self.connection else {
            return false;
        };
        let sent = self.controller.send(most);
        let echo = connection.echo_left.min(sent.len());
        connection.echo_left -= echo;
        let mut frames = &sent[echo..];
        while let Some(piece) = connection.up.next(&mut frames).unwrap() {
            assert!(
                connection.welcomed || !connection.asked_to_resume,
                "it did not wait"
            );
            let opened = connection.opened.get(&piece.slot.index()).copied();
            match ToShim::decode(piece).unwrap() {
                ToShim::Hello(hello) => connection.asked_to_resume = hello.resume.is_some(),
                ToShim::Open(request) => {
                    let run = &mut self.runs[request.ticket as usize];
                    let earlier = run.left_on.replace(connection.number);
                    assert_ne!(earlier, run.left_on, "it was sent twice on one connection");
                    let says_so = request.first_sent_to.is_some();
                    assert!(
                        earlier.is_none() || says_so,
                        "a copy passed for a new request"
                    );
                    let had = |index: usize| run.arrived[index] + run.skipped[index];
                    assert!((0..2).all(|index| request.received[index] <= had(index)));
                    connection
                        .opened
                        .insert(piece.slot.index(), request.ticket as usize);
                }
                ToShim::Text(_) => assert!(!self.runs[opened.unwrap()].never_left, "it may start"),
                ToShim::Stdin(bytes) => {
                    let at = connection.input_at.entry(opened.unwrap()).or_default();
                    assert!(bytes == input(*at, bytes.len()), "input was changed");
                    *at += bytes.len() as u64;
                }
                ToShim::StdinEnd => {
                    let at = connection.input_at.get(&opened.unwrap()).unwrap_or(&0);
                    assert_eq!(
                        *at,
                        self.runs[opened.unwrap()].input_given,
                        "input ended early"
                    );
                }
                _ => {}
            }
        }
        !sent.is_empty()
    }

    /// However it got here, a driver that sleeps until each timer never spins, and soon has nothing
    /// to wait for.
    fn assert_every_wait_ends(&mut self) {
        let mut waited = Duration::ZERO;
        self.wait(Duration::ZERO);
        while self.controller.is_busy() {
            while self.send(usize::MAX) {}
            let sleep = self.controller.until_next_timer();
            assert!(!sleep.is_zero(), "the driver would spin");
            waited += sleep;
            assert!(waited <= LONGEST_WAIT, "a run is overdue");
            self.wait(sleep);
        }
    }
}

libfuzzer_sys::fuzz_target!(|script: (bool, Vec<Event>)| {
    let mut bench = Bench {
        controller: Controller::new(script.0.then_some(Duration::from_secs(10))),
        runs: Vec::new(),
        slots: HashMap::new(),
        connection: None,
        connections: 0,
    };
    bench.connect();
    // The connections are numbered in one byte.
    script
        .1
        .into_iter()
        .take(250)
        .for_each(|event| bench.apply(event));
    bench.assert_every_wait_ends();
});
