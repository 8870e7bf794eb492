//! The session under virtual time, against a shim that each test plays by hand.

use bsup::{Ending, Field, Request, Stream, WINDOW};
use bytes::Bytes;

use super::*;

const LEASE: Duration = Duration::from_secs(60);
const SECOND: Duration = Duration::from_secs(1);
const FIRST: Nonce = [1; 16];
const SECOND_SHIM: Nonce = [2; 16];

/// What the session sent, with data by its length.
#[derive(Debug, PartialEq)]
#[expect(
    clippy::large_enum_variant,
    reason = "tests match on the frame in place"
)]
enum Sent {
    Text(usize),
    Stdin(Vec<u8>),
    Other(ToShim<'static>),
}

struct Bench {
    session: Session,
    now: Instant,
    /// Each event in its `Debug` form, since it may borrow from the bytes.
    events: Vec<(u64, String)>,
    /// The echo has yet to be taken off the front of what was sent.
    echoing: bool,
}

fn slot(number: u64) -> Slot {
    number.try_into().unwrap()
}

fn request(timeout_ms: Option<u64>) -> Encoded {
    let mut request = Encoded::default();
    request.fields.timeout_ms = timeout_ms;
    request.push(Field::Argument, &["true".as_ref()]).unwrap();
    request
}

fn finished(code: u8) -> ToController<'static> {
    ToController::Finished(Finished::unstarted(Ending::Exited(code)))
}

impl Bench {
    fn new() -> Self {
        let now = Instant::now();
        let session = Session::new(Some(LEASE), 5 * LEASE, now);
        let mut bench = Self {
            session,
            now,
            events: Vec::new(),
            echoing: false,
        };
        bench.connect(FIRST);
        bench.sent();
        bench
    }

    fn connect(&mut self, nonce: Nonce) {
        self.session.connect(nonce, self.now);
        self.echoing = true;
    }

    /// Loses the connection, and gets another that the old shim or a new one answers.
    fn reconnect(&mut self, resumed: bool) {
        self.connect(SECOND_SHIM);
        let [(_, Sent::Other(ToShim::Hello(hello)))] = self.sent()[..] else {
            panic!("something other than a hello went ahead of the welcome");
        };
        assert!(hello.resume.is_some());
        self.hear(0, ToController::Welcome { resumed }).unwrap();
    }

    /// Starts a run whose ticket is its slot's number.
    fn start(&mut self, request: Encoded, after: Option<u64>) {
        let slot = self.session.free_slot(self.now).unwrap();
        let ticket = Ticket(slot.index() as u64);
        self.session
            .start(slot, ticket, request.into(), after.map(Ticket), self.now);
    }

    fn run(&mut self, ticket: u64) -> &mut SentRun {
        self.session
            .runs_mut()
            .find(|run| run.ticket == Ticket(ticket))
            .unwrap()
    }

    /// Takes all that the session has to send.
    fn sent(&mut self) -> Vec<(usize, Sent)> {
        let mut bytes = Vec::new();
        while let offered @ [_, ..] = self.session.transmit(self.now) {
            bytes.extend_from_slice(offered);
            let count = offered.len();
            self.session.transmitted(count);
        }
        let echo = if std::mem::take(&mut self.echoing) {
            size_of::<Nonce>()
        } else {
            0
        };
        let (mut rest, mut decoder, mut frames) = (&bytes[echo..], Decoder::default(), Vec::new());
        while let Some(piece) = decoder.next(&mut rest).unwrap() {
            let payload = piece.payload.to_vec().leak();
            let frame = match ToShim::decode(bsup::Piece { payload, ..piece }).unwrap() {
                ToShim::Text(text) => Sent::Text(text.len()),
                ToShim::Stdin(input) => Sent::Stdin(input.into()),
                other => Sent::Other(other),
            };
            frames.push((piece.slot.index(), frame));
        }
        frames
    }

    fn opens(&mut self) -> Vec<Request> {
        let open = |(_, frame)| match frame {
            Sent::Other(ToShim::Open(request)) => Some(request),
            _ => None,
        };
        self.sent().into_iter().filter_map(open).collect()
    }

    fn input(&mut self) -> Vec<u8> {
        let input = |(_, frame)| match frame {
            Sent::Stdin(bytes) => bytes,
            _ => Vec::new(),
        };
        self.sent().into_iter().flat_map(input).collect()
    }

    fn hear(&mut self, number: u64, message: ToController) -> Result<(), Malformed> {
        let mut bytes = Vec::new();
        message.encode(slot(number), &mut |header, payload| {
            bytes = [&header, payload].concat()
        });
        let mut note =
            |ticket: Ticket, event: Event| self.events.push((ticket.0, format!("{event:.9?}")));
        self.session.receive(&bytes, self.now, &mut note)
    }

    fn wait(&mut self, time: Duration) -> Result<(), String> {
        self.now += time;
        let mut note =
            |ticket: Ticket, event: Event| self.events.push((ticket.0, format!("{event:?}")));
        self.session.tick(self.now, &mut note)
    }

    fn overdue(&self) -> Vec<u64> {
        let overdue = self
            .events
            .iter()
            .filter(|(_, event)| event.starts_with("Overdue"));
        overdue.map(|(ticket, _)| *ticket).collect()
    }
}

#[test]
fn a_result_is_released_with_the_next_frame_or_soon_after() {
    let mut bench = Bench::new();
    bench.start(request(None), None);
    bench.sent();
    bench.hear(0, finished(0)).unwrap();
    assert_eq!(bench.sent(), []);
    assert_eq!(
        bench.session.next_timer(bench.now),
        bench.now + RELEASE_DELAY
    );
    bench.wait(RELEASE_DELAY).unwrap();
    assert_eq!(bench.sent(), [(0, Sent::Other(ToShim::Release))]);

    // A release that went after the slot's next request would be taken for that one's.
    for _ in 0..2 {
        bench.start(request(None), None);
        assert!(!bench.sent().contains(&(0, Sent::Other(ToShim::Release))));
        bench.hear(0, finished(0)).unwrap();
    }
}

#[test]
fn a_request_that_is_sent_again_names_its_first_shim_and_what_has_arrived() {
    let mut bench = Bench::new();
    bench.start(request(None), None);
    assert_eq!(bench.opens()[0].first_sent_to, None);
    bench
        .hear(0, ToController::Output(Stream::Stderr, b"abc"))
        .unwrap();
    for resumed in [true, false, true] {
        bench.reconnect(resumed);
        let [again] = bench.opens()[..] else {
            panic!("not one request")
        };
        assert_eq!(
            (again.first_sent_to, again.received),
            (Some(ShimId::of(FIRST)), [0, 3])
        );
    }
}

#[test]
fn a_request_that_never_left_is_known_not_to_have_run() {
    let mut bench = Bench::new();
    bench.start(request(None), None);
    bench.sent();
    bench.start(request(None), None);
    bench.session.disconnect();
    let reached = Delivery::MayHaveReached(ShimId::of(FIRST));
    assert_eq!(
        bench.session.abandon(),
        [(Ticket(0), reached), (Ticket(1), Delivery::NeverLeft)]
    );
}

#[test]
fn input_goes_on_from_where_the_shim_says_and_never_past_its_credit() {
    let input = Vec::from_iter((0..3 * WINDOW).map(|offset| (offset % 251) as u8));
    let mut bench = Bench::new();
    bench.start(request(None), None);
    input
        .chunks(100_003)
        .for_each(|chunk| bench.run(0).input.push(Bytes::copy_from_slice(chunk)));
    bench.run(0).input.complete = true;
    assert!(bench.input() == input[..WINDOW as usize]);

    bench.reconnect(true);
    assert!(bench.input().is_empty());
    bench.hear(0, ToController::StdinCredit(700_000)).unwrap();
    bench.hear(0, ToController::StdinFrom(1_234_567)).unwrap();
    assert!(bench.input() == input[1_234_567..700_000 + WINDOW as usize]);

    bench.reconnect(true);
    assert_eq!(
        bench.hear(0, ToController::StdinFrom(699_999)),
        Err(Malformed)
    );
}

#[test]
fn extra_credit_is_sent_and_borne_to_the_byte() {
    const PIECE: u64 = WINDOW / 4;
    let (stream, piece) = (Stream::Stdout, vec![0; PIECE as usize]);
    let mut bench = Bench::new();
    bench.start(request(None), None);
    bench.sent();
    bench.hear(0, ToController::Output(stream, &piece)).unwrap();
    let (offset, extra) = (PIECE, 3 * PIECE);
    bench.run(0).consume(stream, offset);
    bench.run(0).widen(stream, extra);
    let credit = ToShim::Credit {
        stream,
        offset,
        extra,
    };
    assert_eq!(bench.sent(), [(0, Sent::Other(credit))]);
    for _ in 0..(WINDOW + extra + bsup::FINAL_CREDIT) / PIECE {
        bench.hear(0, ToController::Output(stream, &piece)).unwrap();
    }
    let too_much = ToController::Output(stream, &[0]);
    let progress = bench.run(0).progress();
    assert_eq!(bench.hear(0, too_much), Err(Malformed));
    assert_eq!(bench.run(0).progress(), progress, "refused output counted");
}

#[test]
fn a_step_whose_request_was_lost_is_still_skipped_after_a_failure() {
    let mut bench = Bench::new();
    let mut gated = request(None);
    gated.fields.after_success = true;
    bench.start(request(None), None);
    bench.start(gated.clone(), Some(0));
    bench.start(gated, Some(1));
    bench.sent();
    bench.hear(0, finished(1)).unwrap();
    bench.reconnect(true);
    let again = Vec::from_iter(bench.opens().iter().map(|open| (open.after, open.skip)));
    assert_eq!(again, [(None, true), (Some(slot(1)), false)]);
}

#[test]
fn a_cancel_is_sent_again_and_goes_ahead_of_a_goodbye() {
    let mut bench = Bench::new();
    let cancel = (0, Sent::Other(ToShim::Cancel { now: false }));
    bench.start(request(None), None);
    bench.sent();
    let now = bench.now;
    bench.run(0).cancel(Urgency::Graceful, now);
    assert!(bench.sent().contains(&cancel));
    bench.reconnect(true);
    bench.session.say_goodbye();
    let sent = bench.sent();
    assert_eq!(
        sent[1..],
        [cancel, (0, Sent::Other(ToShim::Goodbye))],
        "its text must stay back"
    );
}

#[test]
fn a_deadline_counts_from_the_start_and_gives_up_on_the_steps_behind() {
    let mut bench = Bench::new();
    bench.start(request(Some(1000)), None);
    bench.start(request(None), Some(0));
    bench.wait(MARGIN).unwrap();
    // Only the first announcement restarts the clock.
    for _ in 0..2 {
        bench.hear(0, ToController::Started(1)).unwrap();
        bench.wait(MARGIN / 2).unwrap();
    }
    assert!(bench.overdue().is_empty());
    assert!(bench.wait(SECOND).is_err());
    assert_eq!(bench.overdue(), [0, 1]);
}

#[test]
fn no_step_is_put_behind_one_that_was_given_up_on() {
    let mut bench = Bench::new();
    bench.start(request(Some(1000)), None);
    bench.start(request(None), None);
    bench.sent();
    assert!(bench.session.can_be_followed(Ticket(0)));
    bench.wait(30 * SECOND).unwrap();
    assert_eq!(bench.overdue(), [0]);
    assert!(!bench.session.can_be_followed(Ticket(0)));
    assert!(bench.session.can_be_followed(Ticket(1)));
}

#[test]
fn a_link_that_delivers_puts_a_late_result_off_and_a_drip_does_not() {
    // The last is endless, and is borne only for as much as a shim could have had waiting.
    for (bytes_per_second, lasts) in [(100, 6..8), (2000, 100..101), (1 << 20, 36..50)] {
        let mut bench = Bench::new();
        bench.start(request(Some(1000)), None);
        let mut seconds = 0;
        while bench.overdue().is_empty() && seconds < 100 {
            bench
                .hear(
                    0,
                    ToController::Output(Stream::Stdout, &vec![0; bytes_per_second]),
                )
                .unwrap();
            bench
                .run(0)
                .consume(Stream::Stdout, bytes_per_second as u64);
            bench.events.clear();
            let _ = bench.wait(SECOND);
            seconds += 1;
        }
        assert!(
            lasts.contains(&seconds),
            "{bytes_per_second} B/s lasted {seconds} s"
        );
    }
}

#[test]
fn a_silence_is_suspect_long_before_the_lease_ends() {
    let mut bench = Bench::new();
    bench.wait(14 * SECOND).unwrap();
    bench.start(request(None), None);
    bench.wait(9 * SECOND).unwrap();
    assert!(
        !bench.session.is_suspect(bench.now),
        "the rest before the run does not count"
    );
    bench.wait(SECOND).unwrap();
    assert!(bench.session.is_suspect(bench.now));
    bench.hear(0, ToController::Heartbeat).unwrap();
    assert!(!bench.session.is_suspect(bench.now));
    assert!(bench.wait(LEASE).unwrap_err().contains("lease"));
}

#[test]
fn after_a_missed_heartbeat_no_request_is_risked_until_a_ping_is_answered() {
    let mut bench = Bench::new();
    bench.wait(LEASE / 2).unwrap();
    assert_eq!(bench.session.free_slot(bench.now), None);
    assert_eq!(bench.sent(), [(0, Sent::Other(ToShim::Ping))]);
    bench.hear(0, ToController::Heartbeat).unwrap();
    assert_eq!(bench.session.free_slot(bench.now), Some(slot(0)));
}

#[test]
fn a_suspension_gives_results_time_to_arrive() {
    let mut bench = Bench::new();
    bench.start(request(Some(1000)), None);
    bench.now += 30 * SECOND;
    bench.session.extend_after_suspend(bench.now, 8 * SECOND);
    bench.wait(12 * SECOND).unwrap();
    assert!(bench.overdue().is_empty());
}
