//! Turning lines into requests in each host's queue.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use bsup_host::Job;
use bsup_host::fleet::check_detachable;

use super::answers::Answers;
use super::backlog::Backlog;
use super::cancel::Cancellers;
use super::request::{BatchRequest, Queues};
use super::routes::{HostRoute, Routes};
use crate::error::{Error, Result};
use crate::input::{self, Input};
use crate::lock::lock;
use crate::request::{self, Keys, Line, RequestFlags};
use crate::show::collected::Collected;

pub struct Intake {
    pub queues: Arc<Queues>,
    pub answers: Arc<Mutex<Answers>>,
    pub routes: Routes,
    /// The job of the requests that name none.
    pub job: Job,
    pub options: RequestFlags,
    pub input: Input,
}

impl Intake {
    /// Reads until the input ends or the queues close.
    pub fn read_all(&mut self) -> Result<()> {
        let (stdin, backlog) = (Path::new("-"), Arc::<Backlog>::default());
        let (mut bad_lines, mut cancellers) = (BadLines::default(), Cancellers::default());
        for line in request::lines(input::lines_of(stdin)?) {
            let Line {
                number,
                size,
                id,
                mut keys,
            } = line.map_err(|error| Error::unreadable(stdin, &error))?;
            if let Some(wanted) = keys.as_mut().ok().and_then(|keys| keys.id("cancel")) {
                let checked = keys
                    .and_then(Keys::finish)
                    .and_then(|()| match wanted.text() {
                        Some(_) => Ok(()),
                        None => Err("cancel: write the id of a request".into()),
                    });
                let share = backlog.admit(size);
                // The lock puts this line's answer ahead of those that it causes.
                let mut answers = lock(&self.answers);
                match checked {
                    Ok(()) => answers.cancelled(id, cancellers.cancel(&wanted), share),
                    Err(why) => answers.bad_line(id, "", number, &why, share),
                }
                continue;
            }
            let mut routes = Vec::new();
            let parsed = keys.and_then(|mut keys| {
                routes = self.routes.of(&mut keys)?;
                let after_success = keys.switch("after_success")?;
                let named = keys.text("job")?.map(|name| Job::named(&name)).transpose();
                let named = named.map_err(|why| format!("job: {why}"))?;
                let detach = keys.switch("detach")?;
                let step = self.options.step(keys)?.or_input(&self.input);
                if routes.len() > 1 && step.saved_file("a").is_some_and(|it| Some(it) == step.saved_file("b")) {
                    return Err("to: several hosts would write this file; end it with / for a folder of each host's".into());
                } else if detach {
                    check_detachable([&step.request]).map_err(|why| why.message)?;
                }
                Ok((after_success, named, detach, step))
            });
            let goes_on = match parsed {
                Ok((after_success, named, detach, step)) => {
                    let canceller = cancellers.enrol(&id);
                    let line = Arc::new((id, step));
                    routes.into_iter().all(|route| {
                        let machine = route.machine;
                        (lock(&self.answers).history).sending(&route, &line.1, named.as_ref());
                        let request = BatchRequest {
                            job: named.as_ref().unwrap_or(&self.job).clone(),
                            detach,
                            canceller: canceller.clone(),
                            line: Arc::clone(&line),
                            route,
                            after_success,
                            blocked_by: bad_lines.before(machine, number).filter(|_| after_success),
                            output: Collected::default(),
                            share: backlog.admit(size),
                        };
                        self.queues.push(machine, request).is_ok()
                    })
                }
                Err(why) => {
                    bad_lines.add(&routes, number);
                    let host = match &routes[..] {
                        [only] => &only.target.name,
                        _ => "",
                    };
                    let share = backlog.admit(size);
                    lock(&self.answers).bad_line(id, host, number, &why, share);
                    true
                }
            };
            if !goes_on {
                break;
            }
        }
        Ok(())
    }
}

/// Which machines' last line was a bad one.
#[derive(Default)]
struct BadLines {
    /// For each machine, the number of its last line, and whether that was bad.
    last: HashMap<usize, (u64, bool)>,
    /// The last bad line whose hosts are not known. It could have been meant for any.
    for_any: u64,
}

impl BadLines {
    fn add(&mut self, routes: &[HostRoute], number: u64) {
        if routes.is_empty() {
            self.for_any = number;
        }
        let machines = routes.iter().map(|route| (route.machine, (number, true)));
        self.last.extend(machines);
    }

    /// Notes a good line for `machine`, and gives the bad one that comes just before it there.
    fn before(&mut self, machine: usize, number: u64) -> Option<u64> {
        let (last, was_bad) = self
            .last
            .insert(machine, (number, false))
            .unwrap_or_default();
        (was_bad || self.for_any > last).then_some(last.max(self.for_any))
    }
}
