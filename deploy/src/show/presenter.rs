//! Showing a fleet's events in the form that the flags choose.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::fs::Metadata;
use std::path::PathBuf;

use bsup_host::fleet::Event;
use bsup_host::request::Action;
use bsup_host::targets::Target;
use bsup_host::{FileChange, Outcome, Report};
use clap::Args;

use super::activity::Activity;
use super::collected::Collected;
use super::host_lines::HostLines;
use super::host_output::{HostOutput, Screen, Sink};
use super::outdir::{self, HostFiles};
use super::results_file::{self, ResultsFile};
use super::summary::folded;
use super::{Gather, Invocation, Summary, advice, progress, wording};
use crate::console::{Console, announce, note};
use crate::error::{Error, Result};
use crate::request::{Id, PreparedStep};

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct ShowFlags {
    /// Print each host's result as a line of JSON
    #[arg(long)]
    pub json: bool,

    /// Print each distinct result once, under the names of its hosts
    #[arg(short = 'b', long, conflicts_with = "json")]
    pub gather: bool,

    /// With -b, show every output but the commonest as its differences from that
    #[arg(long, requires = "gather")]
    diff: bool,

    /// Write each host's exact output to DIR/HOST.stdout and DIR/HOST.stderr
    #[arg(long, value_name = "DIR")]
    pub outdir: Option<PathBuf>,

    /// Also save each host's result in this file, as --json prints it
    #[arg(long, value_name = "FILE")]
    pub results: Option<PathBuf>,

    #[arg(skip)]
    results_file: OnceCell<Console>,
}

impl ShowFlags {
    /// Opens the file of `--results`, once. It is added to if it is among the `retried`.
    fn open_results(&self, retried: &[Metadata], inputs: &[Metadata]) -> Result<()> {
        if let (Some(path), None) = (&self.results, self.results_file.get()) {
            _ = self
                .results_file
                .set(results_file::open(path, retried, inputs)?);
        }
        Ok(())
    }

    /// Writes the line of a host that has no work to do, wherever lines of JSON go.
    pub fn write_result(&self, report: &Report, retried: &[Metadata]) -> Result<()> {
        self.open_results(retried, &[])?;
        let line = format!(
            "{}\n",
            serde_json::to_string(report).expect("every key is a string")
        );
        let stdout = self.json.then(Console::stdout);
        (stdout.iter().chain(self.results_file.get())).try_for_each(|it| it.write(&line))
    }

    /// Finds out, before anything runs, whether `--outdir` and `--results` can do what they say.
    pub fn prepare(
        &self,
        targets: &[Target],
        steps: &[&PreparedStep],
        retried: &[Metadata],
    ) -> Result<()> {
        let inputs = steps.iter().filter_map(|step| step.input.as_ref()?.file());
        let inputs: Vec<_> = inputs.collect();
        self.prepare_outdir(targets, steps, &inputs)?;
        self.open_results(retried, &inputs)
    }

    fn prepare_outdir(
        &self,
        targets: &[Target],
        steps: &[&PreparedStep],
        inputs: &[Metadata],
    ) -> Result<()> {
        let Some(folder) = &self.outdir else {
            return Ok(());
        };
        if !steps.is_empty() && !steps.iter().any(|step| step.runs_a_program()) {
            return Err(Error::usage(
                "copying a file prints nothing for --outdir to keep; leave it out",
            ));
        }
        outdir::prepare(folder)?;
        (targets.iter()).try_for_each(|it| HostFiles::new(folder, &it.name).check(inputs))
    }
}

enum Form {
    /// The bytes of the one host, as they are.
    Exact,
    Labelled,
    /// Output goes only to files.
    Quiet,
    Json(HostLines),
    Gathered(Gather),
}

pub struct Presenter<'a> {
    invocation: Invocation<'a>,
    form: Form,
    outdir: Option<PathBuf>,
    results: Option<ResultsFile>,
    screen: Screen,
    running: HashMap<usize, HostOutput>,
    summary: Summary,
    /// The hosts whose `get` replaced a file on this machine.
    replaced_local_file: Vec<String>,
    /// The hosts that each warning is about.
    warnings: BTreeMap<String, Vec<String>>,
    error: Option<Error>,
}

impl<'a> Presenter<'a> {
    pub fn new(flags: &ShowFlags, invocation: Invocation<'a>) -> Self {
        let Invocation { targets, steps, .. } = invocation;
        let form = if flags.json {
            Form::Json(HostLines::new(Console::stdout(), &invocation))
        } else if flags.gather {
            Form::Gathered(Gather::new(flags.diff))
        } else if flags.outdir.is_some() {
            Form::Quiet
        } else if invocation.single {
            Form::Exact
        } else {
            Form::Labelled
        };
        // A single host gets a bar only for copies, since a program's exact output would collide with
        // it.
        let only_copies = !steps.is_empty() && steps.iter().all(|step| step.only_copies());
        if !invocation.single || only_copies {
            let name = |(id, number): (&Id, usize)| id.name().unwrap_or(format!("step {number}"));
            let names = invocation.step_ids.iter().zip(1..).map(name).collect();
            progress::start(targets.len(), Activity::new(invocation.fanout, names));
        }
        let file = flags.results_file.get();
        Self {
            results: file
                .map(|file| ResultsFile::new(*file, &invocation, flags.json || flags.gather)),
            warnings: BTreeMap::new(),
            screen: Screen::new(invocation.policies()),
            invocation,
            form,
            outdir: flags.outdir.clone(),
            running: HashMap::new(),
            summary: Summary::default(),
            replaced_local_file: Vec::new(),
            error: None,
        }
    }

    pub fn show(&mut self, event: Event) {
        progress::update(&event);
        if let Some(results) = &mut self.results {
            results.save(&event, &self.invocation);
        }
        match event {
            _ if self.screen.is_closed => {}
            Event::Started { index, host } => self.start(index, host),
            Event::Output {
                index,
                stream,
                bytes,
            } => self.with_output(index, |output, screen| output.write(stream, bytes, screen)),
            Event::StepEnded { index, report, .. } => {
                self.with_output(index, |output, screen| output.end_step(report, screen));
            }
            Event::Ending { index, report } => {
                self.with_output(index, |output, screen| output.end(report, screen));
            }
            Event::Finished { index, report } => self.end(index, *report),
            _ => {}
        }
    }

    fn start(&mut self, index: usize, host: &str) {
        let sink = match self.form {
            Form::Exact => Sink::Exact,
            Form::Labelled => Sink::labelled(host, self.screen.consoles),
            Form::Quiet => Sink::Nowhere,
            Form::Json(_) | Form::Gathered(_) => Sink::Collected(Collected::default()),
        };
        let files = self.outdir.as_ref().map(|it| HostFiles::new(it, host));
        let loss = None;
        self.running.insert(index, HostOutput { sink, files, loss });
    }

    fn with_output(&mut self, index: usize, act: impl FnOnce(&mut HostOutput, &mut Screen)) {
        let Some(output) = self.running.get_mut(&index) else {
            return;
        };
        act(output, &mut self.screen);
        if self.screen.is_closed {
            self.invocation.canceller.cancel();
        } else if output.loss.is_some() {
            self.invocation.fleet.halt("output was being lost");
        }
    }

    fn end(&mut self, index: usize, mut report: Report) {
        advice::advise(&mut report);
        self.summary.add(&report);
        if let Some(warning) = report.warning.clone() {
            self.warnings
                .entry(warning)
                .or_default()
                .push(report.host.clone());
        }
        let mut steps = self.invocation.steps.iter().zip(wording::parts(&report));
        if steps.any(|(step, it)| {
            matches!(step.request.action, Action::Get(_)) && it.file == Some(FileChange::Replaced)
        }) {
            self.replaced_local_file.push(report.host.clone());
        }
        let mut output = match self.running.remove(&index).map(|output| output.sink) {
            Some(Sink::Collected(collected)) => collected,
            _ => Collected::default(),
        };
        match &mut self.form {
            Form::Json(lines) => {
                let route = (self.invocation.route_of)(&self.invocation.targets[index]);
                lines.print(report, output, route);
            }
            Form::Gathered(gather) => {
                // A spool that can't be closed keeps its last bytes in memory, so nothing is lost.
                if output.streams.iter_mut().any(|it| it.close().is_err()) {
                    self.invocation
                        .fleet
                        .halt("there is no room for more output");
                }
                if let Err(error) = gather.add(&report, output.streams) {
                    self.invocation.fleet.halt("output was being lost");
                    self.error = Some(Error::output(error));
                }
            }
            Form::Exact | Form::Labelled | Form::Quiet => self.remark_on(&report),
        }
    }

    /// Says at once what the output does not show. A fleet's messages wait for the summary.
    fn remark_on(&self, report: &Report) {
        let mut remarks = Vec::new();
        if self.invocation.single {
            remarks.extend(wording::cause(report));
        } else if !report.ok() && !matches!(report.outcome, Outcome::Skipped | Outcome::Running) {
            remarks.push(wording::headline(report));
        }
        // After a failure, "no change" would read as "up to date".
        let tells = |it: &&Report| it.ok() || it.changed == Some(true);
        let changes = wording::parts(report)
            .iter()
            .filter(tells)
            .filter_map(|it| it.changes);
        remarks.extend(super::changes::describe(changes));
        remarks.extend(wording::dropped(report).filter(|_| report.limit.is_none()));
        for remark in remarks {
            note(&format!("{}: {remark}", report.host));
        }
    }

    /// Prints what waited for the end, and gives the exit code.
    pub fn finish(self) -> Result<u8> {
        progress::finish();
        let tally = self.summary.tally;
        let has_summary =
            !self.invocation.single || matches!(self.form, Form::Gathered(_)) && tally.ok == 0;
        let printed = match self.form {
            _ if self.screen.is_closed => Err(Error::OutputClosed),
            Form::Json(lines) => lines.finish(),
            Form::Gathered(gather) => gather.print(),
            Form::Exact | Form::Labelled | Form::Quiet => Ok(()),
        };
        let saved = self.results.map_or(Ok(()), ResultsFile::finish);
        if let Err(Error::OutputClosed) = printed {
            return Err(Error::OutputClosed);
        }
        if !self.replaced_local_file.is_empty() {
            let hosts = folded(&self.replaced_local_file);
            note(&format!(
                "{hosts}: the copy replaced a local file of the same name"
            ));
        }
        for (warning, hosts) in &self.warnings {
            note(&format!("{}: {warning}", folded(hosts)));
        }
        if has_summary {
            // A summary that can't be written must not change the exit code.
            _ = self.summary.print();
        }
        let failure = printed.and(saved).err().or(self.error);
        Ok((tally.exit_code()).max(failure.map_or(0, announce)))
    }
}
