//! Showing a fleet's events in the form that the flags choose.

use std::collections::HashMap;
use std::path::PathBuf;

use anstyle::AnsiColor;
use bsup_host::fleet::Event;
use bsup_host::targets::Target;
use bsup_host::{Outcome, OutputStream, Report};
use clap::Args;

use super::json::Record;
use super::lines::Lines;
use super::outdir::{self, HostFiles};
use super::{Console, Gather, Summary, progress, wording};
use crate::error::{Result, note};
use crate::request::Id;

/// Output is labelled in pieces of this size, which stay in the CPU's cache as they grow.
const PIECE: usize = 64 * 1024;

#[derive(Args, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct ShowFlags {
    /// Print each host's result as a line of JSON
    #[arg(long)]
    pub json: bool,

    /// Print each distinct result once, under the names of its hosts
    #[arg(short = 'b', long, conflicts_with = "json")]
    gather: bool,

    /// Write each host's exact output to DIR/HOST.stdout and DIR/HOST.stderr
    #[arg(long, value_name = "DIR")]
    outdir: Option<PathBuf>,
}

enum Form {
    /// The bytes of the one host, as they are.
    Exact,
    Labelled,
    /// Output goes only to files.
    Quiet,
    Json {
        step_ids: Vec<Id>,
    },
    Gathered(Gather),
}

pub struct Presenter {
    form: Form,
    outdir: Option<PathBuf>,
    /// There is one named host, so no progress bar and no summary.
    single: bool,
    consoles: [Console; 2],
    running: HashMap<usize, Running>,
    summary: Summary,
    scratch: Vec<u8>,
    files_failed: bool,
}

struct Running {
    streams: [(String, Lines); 2],
    files: Option<HostFiles>,
}

impl Presenter {
    pub fn new(
        flags: &ShowFlags,
        targets: &[Target],
        single: bool,
        step_ids: Vec<Id>,
    ) -> Result<Self> {
        if let Some(folder) = &flags.outdir {
            outdir::prepare(folder)?;
            targets
                .iter()
                .try_for_each(|target| HostFiles::check(folder, &target.name))?;
        }
        let form = match flags {
            ShowFlags { json: true, .. } => Form::Json { step_ids },
            ShowFlags { gather: true, .. } => Form::Gathered(Gather::default()),
            ShowFlags {
                outdir: Some(_), ..
            } => Form::Quiet,
            _ if single => Form::Exact,
            _ => Form::Labelled,
        };
        Ok(Self {
            form,
            outdir: flags.outdir.clone(),
            single,
            consoles: [Console::stdout(), Console::stderr()],
            running: HashMap::new(),
            summary: Summary::default(),
            scratch: Vec::new(),
            files_failed: false,
        })
    }

    /// Whether output is wanted as it arrives, and not in the reports.
    pub fn is_live(&self) -> bool {
        matches!(self.form, Form::Exact | Form::Labelled | Form::Quiet)
    }

    pub fn show(&mut self, event: Event) -> Result<()> {
        match event {
            Event::Output {
                index,
                stream,
                bytes,
            } => return self.output(index, stream, bytes),
            Event::Started { index, host } => self.start(index, host),
            Event::Finished { index, report } => self.end(index, *report)?,
            _ => {}
        }
        let tally = self.summary.tally;
        progress::update(self.running.len(), tally.ok, tally.failed + tally.unknown);
        Ok(())
    }

    fn start(&mut self, index: usize, host: &str) {
        let streams = [(0, AnsiColor::Cyan), (1, AnsiColor::Yellow)].map(|(stream, colour)| {
            (
                self.consoles[stream].paint(colour, &format!("{host}:")) + " ",
                Lines::default(),
            )
        });
        let files = self
            .outdir
            .as_ref()
            .map(|folder| HostFiles::create(folder, host));
        self.running.insert(index, Running { streams, files });
    }

    fn output(&mut self, index: usize, stream: OutputStream, bytes: &[u8]) -> Result<()> {
        let Some(host) = self.running.get_mut(&index) else {
            return Ok(());
        };
        if let Some(files) = &mut host.files {
            files.write(stream, bytes);
        }
        let console = self.consoles[stream as usize];
        let (label, lines) = &mut host.streams[stream as usize];
        match self.form {
            Form::Exact => console.write(bytes),
            Form::Labelled => bytes.chunks(PIECE).try_for_each(|piece| {
                self.scratch.clear();
                lines.feed(label, piece, &mut self.scratch);
                console.write(&self.scratch)
            }),
            Form::Quiet | Form::Json { .. } | Form::Gathered(_) => Ok(()),
        }
    }

    fn end(&mut self, index: usize, report: Report) -> Result<()> {
        self.summary.add(&report);
        for part in wording::parts(&report) {
            self.output(index, OutputStream::Stdout, &part.stdout)?;
            self.output(index, OutputStream::Stderr, &part.stderr)?;
        }
        if let Some(Running { streams, files }) = self.running.remove(&index) {
            for (console, (label, mut lines)) in self.consoles.iter().zip(streams) {
                self.scratch.clear();
                lines.finish(&label, &mut self.scratch);
                console.write(&self.scratch)?;
            }
            if let Some(Err(error)) = files.map(HostFiles::close) {
                error.announce();
                self.files_failed = true;
            }
        }
        match &mut self.form {
            Form::Json { step_ids } => {
                return self.consoles[0].write(Record::of_host(report, step_ids).to_line());
            }
            Form::Gathered(gather) => gather.add(&report),
            Form::Exact | Form::Labelled | Form::Quiet => self.remark_on(&report),
        }
        Ok(())
    }

    /// Says at once what the output does not show. A fleet's messages wait for the summary.
    fn remark_on(&self, report: &Report) {
        let say = |text: &str| note(&format!("{}: {text}", report.host));
        let stopped_early = report.steps.iter().any(|step| !step.ok());
        match wording::reason(report) {
            _ if report.ok() || report.outcome == Outcome::Skipped && !self.single => {}
            _ if !self.single => say(&wording::headline(report)),
            Some(reason) if stopped_early => {
                say(&format!("{}: {reason}", wording::headline(report)))
            }
            Some(reason) => say(reason),
            None if stopped_early || report.signal.is_some() => say(&wording::headline(report)),
            None => {}
        }
        if let Some(dropped) = wording::dropped(report).filter(|_| report.limit.is_none()) {
            say(&dropped);
        }
    }

    /// Prints what waited for the end, and gives the exit code.
    pub fn finish(self) -> Result<u8> {
        if let Form::Gathered(gather) = &self.form {
            gather.print()?;
        }
        let tally = self.summary.tally;
        if !self.single || matches!(self.form, Form::Gathered(_)) && tally.ok == 0 {
            // The results stand, even if nobody is there to read about them.
            _ = self.summary.print();
        }
        Ok(tally.exit_code().max(self.files_failed.into()))
    }
}
