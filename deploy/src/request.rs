//! Requests, one JSON object a line, as `batch` and `--steps` read them.

use std::ffi::OsString;
use std::io::{self, BufRead, Read};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use bsup_host::{Command, Host};
use clap::ValueEnum;
use serde_json::{Map, Value};

use crate::commands::files::Upload;
use crate::flags::connect::TransportFlags;
use crate::flags::options::Options;
use crate::flags::units;
use crate::input::Input;

const MAX_LINE_BYTES: u64 = 256 << 20;

/// What is wrong with a line, and how to mend it.
type Result<T> = std::result::Result<T, String>;

pub type Keys = Map<String, Value>;

/// A command and its input, ready for any host.
#[derive(Clone)]
pub struct Step {
    command: Command,
    input: Input,
}

impl Step {
    pub fn new(mut command: Command, input: Input) -> Self {
        input.give_to(&mut command);
        Self { command, input }
    }

    pub fn on(&self, host: &Host) -> Command {
        let mut command = self.command.clone();
        command.host(host);
        // Each run needs a reader of its own.
        if let Input::Spooled(_) = self.input {
            self.input.give_to(&mut command);
        }
        command
    }
}

/// A line that is not blank.
pub struct Line {
    pub number: u64,
    pub size: usize,
    pub keys: Result<Keys>,
}

/// The requests of `source`. A line that is too long is passed over without being held.
pub fn lines(mut source: impl BufRead) -> impl Iterator<Item = io::Result<Line>> {
    let mut number = 0;
    let mut next = move || loop {
        number += 1;
        let mut bytes = Vec::new();
        let size = source
            .by_ref()
            .take(MAX_LINE_BYTES + 1)
            .read_until(b'\n', &mut bytes)?;
        let text = bytes
            .strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&bytes)
            .trim_ascii();
        let keys = if size == 0 {
            return Ok(None);
        } else if size as u64 > MAX_LINE_BYTES && !bytes.ends_with(b"\n") {
            source.skip_until(b'\n')?;
            Err("it is longer than 256 MiB; send large input with put".into())
        } else if text.is_empty() || text.starts_with(b"#") {
            continue;
        } else {
            serde_json::from_slice(text).map_err(|error| {
                let why = error.to_string().replace(" at line 1 ", " at ");
                format!("{why}; write each request as one JSON object on one line, in UTF-8")
            })
        };
        return Ok(Some(Line { number, size, keys }));
    };
    std::iter::from_fn(move || next().transpose())
}

/// Takes keys out of a request, so that any that are left can be refused.
pub struct Reader(pub Keys);

impl Reader {
    /// Sets `field` from the key, if it is there. Null clears it.
    fn set<T>(
        &mut self,
        key: &str,
        field: &mut Option<T>,
        parse: impl Fn(&str) -> Result<T>,
    ) -> Result<()> {
        let parsed = match self.0.remove(key) {
            None => return Ok(()),
            Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => parse(&text).map(Some),
            Some(Value::Number(number)) => parse(&number.to_string()).map(Some),
            Some(_) => Err("write a string or a number".into()),
        };
        *field = parsed.map_err(|why| format!("{key}: {why}"))?;
        Ok(())
    }

    pub fn take<T>(&mut self, key: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let mut field = None;
        self.set(key, &mut field, parse).map(|()| field)
    }

    pub fn switch(&mut self, key: &str, default: bool) -> Result<bool> {
        match self.0.remove(key) {
            None => Ok(default),
            Some(Value::Null) => Ok(false),
            Some(Value::Bool(on)) => Ok(on),
            Some(_) => Err(format!("{key}: write true or false")),
        }
    }

    fn has(&self, key: &str) -> bool {
        self.0
            .get(key)
            .is_some_and(|value| !value.is_null() && *value != false)
    }

    pub fn transport(&mut self, mut flags: TransportFlags) -> Result<TransportFlags> {
        self.set("ssh_config", &mut flags.ssh_config, text)?;
        self.set("transport", &mut flags.transport, choice)?;
        self.set("via", &mut flags.via, text)?;
        self.set(
            "connect_timeout",
            &mut flags.connect_timeout,
            units::positive_duration,
        )?;
        self.set("lease", &mut flags.lease, units::positive_duration)?;
        self.set("shim_path", &mut flags.shim_path, text)?;
        self.set("shim_dir", &mut flags.shim_dir, text)?;
        Ok(flags)
    }

    /// A key replaces whichever defaults it would clash with.
    fn drop_overridden(
        &self,
        Options {
            identity,
            run,
            capture,
        }: &mut Options,
    ) {
        if self.0.contains_key("sudo") {
            identity.account = None;
        }
        if self.has("env_clear") || self.has("env_inherit") {
            (run.env_clear, run.env_inherit) = (false, false);
        }
        if self.has("head") || self.has("tail") {
            (capture.max_stdout, capture.max_stderr) = (None, None);
        }
        if ["head", "tail", "max_stdout", "max_stderr"]
            .iter()
            .any(|key| self.has(key))
        {
            (capture.head, capture.tail) = (None, None);
        }
        if self.has("merge") {
            capture.max_stderr = None;
        }
    }

    fn options(&mut self, mut options: Options) -> Result<Options> {
        self.drop_overridden(&mut options);
        let Options {
            identity,
            run,
            capture,
        } = &mut options;
        identity.sudo = self.switch("sudo", identity.sudo)?;
        self.set("as", &mut identity.account, text)?;
        self.set("timeout", &mut run.timeout, units::positive_duration)?;
        self.set("grace", &mut run.grace, units::duration)?;
        self.set("drain", &mut run.drain, units::duration)?;
        self.set("leftovers", &mut run.leftovers, choice)?;
        self.set("on_disconnect", &mut run.on_disconnect, choice)?;
        self.set("cwd", &mut run.cwd, text)?;
        self.set("chroot", &mut run.chroot, text)?;
        self.set("cpu_time", &mut run.cpu_time, units::positive_duration)?;
        self.set("max_procs", &mut run.max_procs, units::count)?;
        run.env_clear = self.switch("env_clear", run.env_clear)?;
        run.env_inherit = self.switch("env_inherit", run.env_inherit)?;
        run.pty = self.switch("pty", run.pty)?;
        match self.0.remove("env") {
            None => {}
            Some(Value::Null) => run.env.clear(),
            Some(variables) => run.env.extend(environment(variables)?),
        }
        self.set("max_stdout", &mut capture.max_stdout, units::size)?;
        self.set("max_stderr", &mut capture.max_stderr, units::size)?;
        self.set("head", &mut capture.head, units::size)?;
        self.set("tail", &mut capture.tail, units::size)?;
        capture.merge = self.switch("merge", capture.merge)?;
        Ok(options)
    }

    fn input(&mut self) -> Result<Option<Input>> {
        let decode = |text: &str| BASE64_STANDARD.decode(text).map_err(|it| it.to_string());
        let plain = self.take("stdin", |text| Ok(text.as_bytes().into()))?;
        match (plain, self.take("stdin_base64", decode)?) {
            (Some(_), Some(_)) => Err("choose stdin or stdin_base64".into()),
            (plain, decoded) => Ok(plain.or(decoded.map(Into::into)).map(Input::Bytes)),
        }
    }

    /// Reads all that remains: what to run, and how.
    pub fn step(mut self, defaults: &Options, default_input: &Input) -> Result<Step> {
        let options = self.options(defaults.clone())?;
        let input = self.input()?;
        let shell = self.take("shell", text::<OsString>)?;
        let mut given = |key| self.0.remove(key).filter(|value| !value.is_null());
        let command = match (given("argv"), shell, given("put")) {
            (Some(argv), None, None) => match words(argv).as_deref() {
                Some([program, args @ ..]) => options.program(program, args),
                _ => return Err("argv: write a list of strings, with the program first".into()),
            },
            (None, Some(text), None) => options.shell(&text),
            (None, None, Some(_)) if input.is_some() => return Err("a put takes no stdin".into()),
            (None, None, Some(put)) => return self.put(put, &options),
            _ => {
                self.finish()?;
                return Err("a request has exactly one of argv, shell and put".into());
            }
        };
        self.finish()?;
        let command = command.map_err(|error| error.to_string())?;
        Ok(Step::new(
            command,
            input.unwrap_or_else(|| default_input.clone()),
        ))
    }

    fn put(mut self, put: Value, options: &Options) -> Result<Step> {
        const SHAPE: &str = r#"put: write {"from":LOCAL,"to":REMOTE}"#;
        let Value::Object(keys) = put else {
            return Err(SHAPE.into());
        };
        // `mode` and `owner` may stand inside the put, or beside it as flags do.
        self.0.extend(keys);
        let upload = Upload {
            mode: self.take("mode", units::mode)?,
            owner: self.take("owner", text)?,
            local: self
                .take("from", text::<PathBuf>)?
                .filter(|from| from != "-")
                .ok_or(SHAPE)?,
            remote: self.take("to", text)?.ok_or(SHAPE)?,
        };
        self.finish()?;
        if options.run.chroot.is_some() {
            return Err(
                r#"a put can't have a chroot; add "chroot":null and give the whole path"#.into(),
            );
        }
        let step = upload.step(&options.identity, options.run.timeout, true);
        let mut step = step.map_err(|error| error.to_string())?;
        options
            .run
            .cwd
            .as_ref()
            .map(|directory| step.command.current_dir(directory));
        Ok(step)
    }

    fn finish(&self) -> Result<()> {
        match self.0.keys().next() {
            Some(key) => Err(format!(
                "{key:?} is not a key that this request can have; keys are flags' names with _ for -"
            )),
            None => Ok(()),
        }
    }
}

pub fn text<T: for<'a> From<&'a str>>(text: &str) -> Result<T> {
    Ok(text.into())
}

fn choice<T: ValueEnum>(text: &str) -> Result<T> {
    T::from_str(text, false).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        format!("write {}", names.join(" or "))
    })
}

fn words(list: Value) -> Option<Vec<OsString>> {
    let words: Vec<String> = serde_json::from_value(list).ok()?;
    Some(words.into_iter().map(Into::into).collect())
}

fn environment(variables: Value) -> Result<Vec<OsString>> {
    let assign = |(name, value): (String, Value)| {
        let value = value.as_str().filter(|_| !name.contains('='))?;
        Some(format!("{name}={value}").into())
    };
    let parsed = match variables {
        Value::Object(pairs) => pairs.into_iter().map(assign).collect(),
        Value::String(one) => Some(vec![one.into()]),
        list => words(list),
    };
    parsed.ok_or_else(|| r#"env: write {"K":"V"} or ["K=V","K"], with strings for values"#.into())
}

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;

    #[test]
    fn every_flag_of_a_run_is_a_key() {
        let flags = Options::augment_args(clap::Command::new("request"));
        for flag in flags.get_arguments() {
            let key = flag.get_long().unwrap().replace('-', "_");
            let keys = Keys::from_iter([(key, Value::Null), ("shell".into(), ":".into())]);
            let read = Reader(keys).step(&Options::default(), &Input::Empty);
            assert_eq!(read.err(), None);
        }
    }
}
