//! `batch`: JSON requests in, JSON results out.

mod lanes;
mod routes;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Args;

use crate::error::{Error, Result};
use crate::flags::connect::{PasswordFlags, TransportFlags};
use crate::flags::pace::Fanout;
use crate::flags::targets::TargetFlags;
use crate::input::{self, Input, Readers};
use crate::interrupt;
use crate::request::{self, Defaults, Line, RequestFlags};
use lanes::{Lanes, Queued};
use routes::Routes;

#[derive(Args)]
#[command(
    after_help = r#"A request is one line, such as {"id":1,"host":"web01","argv":["/bin/true"],"timeout":"2s"}.
In place of argv it may have shell or put. Its other keys are stdin, stdin_base64, after_success,
and the long flags with _ for -. The command line gives their defaults."#
)]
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
        _ = self.options.program(&["true"])?;
        let routes = Routes::new(&self.targets, self.transport, &self.passwords)?;
        let lanes = Arc::new(Lanes::new(self.fanout.fitted(usize::MAX)));
        let woken = Arc::clone(&lanes);
        interrupt::watch(&lanes.canceller, move || woken.close(Ok(())))?;
        let mut intake = Intake {
            lanes: Arc::clone(&lanes),
            routes,
            options: self.options,
            input,
        };
        // A read can't be interrupted, so this thread may be left waiting when we end.
        let reading = std::thread::Builder::new().spawn(move || {
            let read = intake.read_all();
            intake.lanes.close(read);
        });
        reading.map_err(|error| Error::Local(format!("can't start a thread: {error}")))?;
        lanes
            .wait()
            .map(|code| interrupt::exit_code(code, &lanes.canceller))
    }
}

/// Turns lines into work for the lanes.
struct Intake {
    lanes: Arc<Lanes>,
    routes: Routes,
    options: RequestFlags,
    input: Input,
}

impl Intake {
    fn read_all(&mut self) -> Result<()> {
        let stdin = Path::new("-");
        for line in request::lines(input::lines_of(stdin)?) {
            self.take(line.map_err(|error| Error::unreadable(stdin, &error))?)?;
        }
        Ok(())
    }

    fn take(
        &mut self,
        Line {
            number,
            size,
            id,
            keys,
        }: Line,
    ) -> Result<()> {
        let mut chosen = None;
        let parsed = keys.and_then(|mut keys| {
            let routes = chosen.insert(self.routes.of(&mut keys)?).clone();
            let after_success = keys.switch("after_success")?;
            Ok((
                routes,
                after_success,
                self.options.step(keys)?.or_input(&self.input),
            ))
        });
        match parsed {
            Ok((routes, after_success, step)) => {
                let request = Arc::new((id, step));
                for route in routes.iter() {
                    self.lanes.push(
                        route,
                        Queued {
                            request: Arc::clone(&request),
                            after_success,
                            number,
                            size,
                        },
                    )?;
                }
                Ok(())
            }
            Err(why) => self.lanes.reject(chosen.as_deref(), number, &id, &why),
        }
    }
}
