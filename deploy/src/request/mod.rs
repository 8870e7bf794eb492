//! Turning flags, and the JSON lines that `batch` and `--steps` read, into the library's requests.

mod defaults;
mod keys;

use std::ffi::OsStr;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use bsup_host::request::Action;
use bsup_host::{Command, Host, Request};
use clap::Args;

pub use defaults::Defaults;
pub use keys::{Id, Keys, Line, lines};

use crate::error::{self, Error};
use crate::flags::options::{IdentityFlags, ProgramFlags, PutFlags, RunFlags, shell_words};
use crate::input::{Input, Readers, stdin};

/// The error says what is wrong with a line, and how to mend it.
type Result<T> = std::result::Result<T, String>;

/// A request that is valid, and its input.
#[derive(Clone)]
pub struct Step {
    pub request: Request,
    /// `None` leaves the choice to the command line.
    pub input: Option<Input>,
    /// A step that comes from a file has one.
    pub id: Option<Id>,
}

impl Step {
    pub fn new(request: Request, input: Option<Input>) -> error::Result<Self> {
        request.check().map_err(Error::usage)?;
        let id = None;
        Ok(Self { request, input, id })
    }

    /// Gives the step `input`, unless it has its own.
    pub fn or_input(mut self, input: &Input) -> Self {
        self.input.get_or_insert_with(|| input.clone());
        self
    }

    pub fn runs_a_program(&self) -> bool {
        matches!(self.request.action, Action::Execute(_))
    }

    pub fn on(&self, host: &Host) -> Command {
        let input = self.input.as_ref().unwrap_or(&Input::Empty);
        input.command(host, self.request.clone())
    }
}

/// The flags that describe a run. For a request in JSON they are the defaults of its keys.
#[derive(Args)]
pub struct RequestFlags {
    #[command(flatten)]
    identity: Defaults<IdentityFlags>,
    #[command(flatten)]
    run: Defaults<RunFlags>,
    #[command(flatten)]
    pub program: Defaults<ProgramFlags>,
}

impl RequestFlags {
    /// The step that runs `argv` as the flags alone say.
    pub fn program(&self, argv: &[impl AsRef<OsStr>]) -> error::Result<Step> {
        let program = self.program.program(argv)?;
        Step::new(self.run.request(program, &self.identity), None)
    }

    /// A health check has the work's identity and surroundings, and none of its limits.
    pub fn health_check(&self, text: &OsStr) -> error::Result<Step> {
        let program = self.program.for_check().program(&shell_words(text)?)?;
        Step::new(self.run.for_check().request(program, &self.identity), None)
    }

    /// Reads all the keys that remain: what to do, and how.
    pub fn step(&mut self, mut keys: Keys) -> Result<Step> {
        let is_put = keys.unnest("put")?;
        if is_put && let Some(key) = self.program.keys().find(|key| keys.is_set(key)) {
            return Err(format!("a put runs no program, so it can't have {key}"));
        }
        // `--as` goes through sudo too, so a request that says whether to use sudo overrules it.
        let overrules_account = keys.contains("sudo") && !keys.contains("as");
        let mut identity = self.identity.with_keys(&mut keys)?;
        identity.account.take_if(|_| overrules_account);
        let run = self.run.with_keys(&mut keys)?;
        let program = self.program.with_keys(&mut keys)?;
        let mut input = own_input(&mut keys)?;

        let action: Action = match (keys.list("argv")?, keys.text("shell")?, is_put) {
            (Some(argv), None, false) => program.program(&argv)?.into(),
            (None, Some(text), false) => program.program(&shell_words(text.as_ref())?)?.into(),
            (None, None, true) if input.is_some() => return Err("a put takes no stdin".into()),
            (None, None, true) if program.chroot.is_some() => {
                let advice = r#"add "chroot":null and give the whole path"#;
                return Err(format!("a put can't have a chroot; {advice}"));
            }
            (None, None, true) => {
                let flags = Defaults::<PutFlags>::none().with_keys(&mut keys)?;
                let (Some(from), Some(to)) = (keys.text("from")?, keys.text("to")?) else {
                    return Err(r#"put: write {"from":LOCAL,"to":REMOTE}"#.into());
                };
                let from = Path::new(&from);
                stdin::claim_if_stream(from).map_err(|why| format!("from: {why}"))?;
                input = Some(Input::open(from, Readers::Unknown)?);
                flags.put(from, to.as_ref())?.into()
            }
            _ => {
                keys.finish()?;
                return Err("a request has exactly one of argv, shell and put".into());
            }
        };
        keys.finish()?;
        Ok(Step::new(run.request(action, &identity), input)?)
    }
}

fn own_input(keys: &mut Keys) -> Result<Option<Input>> {
    let bytes = match (keys.text("stdin")?, keys.text("stdin_base64")?) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err("choose stdin or stdin_base64".into()),
        (Some(text), None) => text.into_bytes(),
        (None, Some(encoded)) => BASE64_STANDARD
            .decode(encoded)
            .map_err(|error| format!("stdin_base64: {error}"))?,
    };
    Ok(Some(Input::Bytes(bytes.into())))
}
