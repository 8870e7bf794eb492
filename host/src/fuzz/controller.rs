//! A session on a clock of its own, for fuzzing. Runs are known by their tickets.

use std::time::{Duration, Instant};

use bsup::{Field, Nonce, Slot, Stream};

use crate::driver::receipt_report;
use crate::report::Report;
use crate::request::Encoded;
use crate::session::{Delivery, Event, SentRun, Session, Ticket, Urgency};

/// What the session has said about a run.
#[derive(Debug)]
pub enum News {
    /// This many bytes of a stream have arrived.
    Output(Stream, u64),
    /// This many were skipped.
    Skipped(Stream, u64),
    /// Its result.
    Finished(Box<Report>),
    /// It has been given up on, and whether its request may have left.
    GivenUp(bool),
}

/// A session, its clock, and what it has said.
pub struct Controller {
    session: Session,
    now: Instant,
    /// Each piece of news with its run's ticket, oldest first.
    pub news: Vec<(u64, News)>,
}

fn note(news: &mut Vec<(u64, News)>, Ticket(ticket): Ticket, event: Event) {
    let item = match event {
        Event::Started(_) | Event::Held { .. } => return,
        Event::Output(stream, bytes) => News::Output(stream, bytes.len() as u64),
        Event::Skipped { stream, count, .. } => News::Skipped(stream, count),
        Event::Finished(finished) => News::Finished(receipt_report("", "", Some(&finished)).into()),
        Event::Overdue(delivery) => News::GivenUp(delivery != Delivery::NeverLeft),
    };
    news.push((ticket, item));
}

impl Controller {
    /// A session that has no connection yet.
    pub fn new(lease: Option<Duration>) -> Self {
        let now = Instant::now();
        Self {
            session: Session::new(lease, Duration::MAX, now),
            now,
            news: Vec::new(),
        }
    }

    /// Goes on over a new connection, to a shim with this nonce.
    pub fn connect(&mut self, nonce: Nonce) {
        self.session.connect(nonce, self.now);
    }

    /// Loses the connection.
    pub fn disconnect(&mut self) {
        self.session.disconnect();
    }

    /// Sends a request, if a slot can be had now.
    pub fn start(&mut self, fields: bsup::Request, after: Option<u64>) -> Option<Slot> {
        let slot = self.session.free_slot(self.now)?;
        let mut request = Encoded {
            fields,
            ..Encoded::default()
        };
        request.push(Field::Argument, &["true".as_ref()]).ok()?;
        let (ticket, after) = (Ticket(fields.ticket), after.map(Ticket));
        let after = after.filter(|&before| self.session.can_be_followed(before));
        self.session
            .start(slot, ticket, request.into(), after, self.now);
        Some(slot)
    }

    fn run(&mut self, ticket: u64) -> Option<&mut SentRun> {
        self.session.runs_mut().find(|run| run.ticket.0 == ticket)
    }

    /// Gives a run input, or ends its input if `bytes` is empty. Returns whether it took them.
    pub fn give_input(&mut self, ticket: u64, bytes: Vec<u8>) -> bool {
        let Some(run) = self.run(ticket).filter(|run| run.input.wants_more()) else {
            return false;
        };
        match bytes.is_empty() {
            true => run.input.complete = true,
            false => run.input.push(bytes.into()),
        }
        true
    }

    /// The reader has dealt with this many more bytes.
    pub fn consume(&mut self, ticket: u64, stream: Stream, count: u64) {
        if let Some(run) = self.run(ticket) {
            run.consume(stream, count);
        }
    }

    /// Cancels a run, with its grace.
    pub fn cancel(&mut self, ticket: u64) {
        let now = self.now;
        if let Some(run) = self.run(ticket) {
            run.cancel(Urgency::Graceful, now);
        }
    }

    /// Takes up to `most` of the bytes that are to be sent.
    pub fn send(&mut self, most: usize) -> Vec<u8> {
        let offered = self.session.transmit(self.now);
        let taken = offered[..most.min(offered.len())].to_vec();
        self.session.transmitted(taken.len());
        taken
    }

    /// Gives it bytes from the shim, and returns whether they kept to the protocol.
    pub fn receive(&mut self, bytes: &[u8]) -> bool {
        let events = &mut |ticket, event: Event| note(&mut self.news, ticket, event);
        self.session.receive(bytes, self.now, events).is_ok()
    }

    /// Lets time pass, and returns whether the connection is still of use.
    pub fn wait(&mut self, time: Duration) -> bool {
        self.now += time;
        let events = &mut |ticket, event: Event| note(&mut self.news, ticket, event);
        self.session.tick(self.now, events).is_ok()
    }

    /// How long its driver could sleep.
    pub fn until_next_timer(&self) -> Duration {
        self.session.next_timer(self.now).duration_since(self.now)
    }

    /// Whether anybody waits for a result.
    pub fn is_busy(&self) -> bool {
        self.session.is_busy()
    }
}
