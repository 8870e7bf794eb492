//! `batch`: JSON requests in, JSON results out.

mod answers;
mod backlog;
mod cancel;
mod history;
mod intake;
mod request;
mod routes;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use bsup_host::fleet::{Chain, HostQueues, Pool};
use bsup_host::{Canceller, Job};
use clap::Args;
use futures_lite::future::block_on;

use crate::console::Console;
use crate::error::{Error, Result};
use crate::flags::connect::TransportFlags;
use crate::flags::pace::Fanout;
use crate::flags::passwords::PasswordFlags;
use crate::input::{self, Input, Readers};
use crate::lock::lock;
use crate::request::{Defaults, RequestFlags};
use crate::show::printer::Printer;
use crate::targets::TargetFlags;
use crate::{descriptors, interrupt};
use answers::Answers;
use history::BatchHistory;
use intake::Intake;
use request::Queues;
use routes::Routes;

#[derive(Args)]
pub struct Batch {
    #[command(flatten)]
    targets: TargetFlags,
    #[command(flatten)]
    transport: Defaults<TransportFlags>,
    #[command(flatten)]
    passwords: PasswordFlags,
    #[command(flatten)]
    options: RequestFlags,

    /// The input of each request that has none of its own
    #[arg(long, value_name = "FILE", help_heading = "Run", value_parser = crate::input::stdin::or_file())]
    stdin: Option<PathBuf>,

    /// Changes nothing: results are always JSON
    #[arg(long, hide = true)]
    json: bool,

    #[command(flatten)]
    fanout: Fanout,
}

impl Batch {
    pub fn run(self) -> Result<u8> {
        input::stdin::claim().map_err(|why| {
            Error::Usage(format!("batch reads its requests from stdin, but {why}"))
        })?;
        let input = match &self.stdin {
            Some(path) => Input::open(path, Readers::Unknown)?,
            None => Input::Empty,
        };
        // Flags that clash are refused now, and not on every line.
        _ = self.options.program(["true"])?;
        let routes = Routes::new(self.targets, self.transport, &self.passwords)?;
        let pool = Pool::new(descriptors::room_for);
        let queues = Arc::new(HostQueues::new(self.fanout.fitted(usize::MAX), pool));
        let (canceller, interrupted) = (Canceller::new(), Arc::clone(&queues));
        interrupt::watch(&canceller, move || interrupted.close())?;
        let job = Job::new();
        let history = BatchHistory::start(&job, routes.default_route());
        let answers = Answers::new(printer(&queues, &canceller), &queues, history);
        let answers = Arc::new(Mutex::new(answers));
        let mut intake = Intake {
            queues: Arc::clone(&queues),
            answers: Arc::clone(&answers),
            routes,
            job,
            options: self.options,
            input,
        };
        // A read can't be interrupted, so this thread may be left waiting when we end.
        let reading = std::thread::Builder::new()
            .name("requests".into())
            .spawn(move || {
                let read = intake.read_all();
                lock(&intake.answers).read_error = read.err();
                intake.queues.close();
            });
        reading.map_err(|error| Error::Local(format!("can't start a thread: {error}")))?;
        block_on(queues.serve(
            || Chain::new().cancel_on(&canceller),
            |request, report| lock(&answers).result(request, report),
        ));
        let code = lock(&answers).finish()?;
        Ok(interrupt::exit_code(code, &canceller))
    }
}

/// Once a result can't be written, nothing more is sent. Only a closed stdout stops what runs.
fn printer(queues: &Arc<Queues>, canceller: &Canceller) -> Printer {
    let (queues, canceller) = (Arc::clone(queues), canceller.clone());
    Printer::new(Console::stdout(), move |error| {
        queues.abandon();
        if let Error::OutputClosed = error {
            canceller.cancel();
        }
    })
}
