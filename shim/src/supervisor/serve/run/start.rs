//! Checking a run's request, and handing it to a worker.

use bsup::{Ending, Field, Request, Step};
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::Errno;

use super::{Phase, Run, Services};
use crate::failure::{During, Failure, failed};
use crate::orders::RunFiles;
use crate::request_text::RequestText;
use crate::sys::{Instant, Streams, wall_clock_ms};

impl Run {
    /// Checks the text, now that it is whole, and names the run in its receipt.
    pub(super) fn accept_text(&mut self, services: &mut Services) -> Result<(), Ending> {
        let file = self
            .text
            .as_ref()
            .ok_or(failed((Step::Request, Errno::BADF)))?;
        let text = RequestText::read(&self.request, file, &mut services.text).map_err(failed)?;
        if let Some(tag) = text.unknown_tag() {
            return Err(Ending::Failed(Step::UnknownField, tag.into()));
        }
        if let Some(open) = &mut self.receipt {
            let string = |field| text.first(field).unwrap_or_default().to_bytes();
            let _ = open.receipt.job.extend_from_slice(string(Field::Job));
            let _ = open.receipt.label.extend_from_slice(string(Field::Label));
        }
        self.phase = Phase::Waiting;
        if !self.is_ready() {
            self.record(&mut services.store);
        }
        Ok(())
    }

    /// Returns the command's ends of stdin, of stdout and, unless that is merged, of stderr.
    fn open_streams(&mut self) -> rustix::io::Result<(OwnedFd, OwnedFd, Option<OwnedFd>)> {
        let Request {
            merge,
            pty_output,
            terminal_rows,
            terminal_columns,
            ..
        } = self.request;
        let stdin = self.input.open()?;
        // Stderr shares the terminal of stdin, which the keeper then makes the controlling one.
        let shared = self.input.terminal().filter(|_| pty_output);
        let stdout = self.outputs[0].open(shared.filter(|_| merge))?;
        let stderr = (!merge).then(|| self.outputs[1].open(shared)).transpose()?;
        for terminal in stderr.iter().chain([&stdout]).filter(|_| pty_output) {
            crate::terminal::set_size(terminal, terminal_rows, terminal_columns)?;
        }
        Ok((stdin, stdout, stderr))
    }

    #[inline(never)]
    pub(super) fn start(&mut self, services: &mut Services) -> Result<(), Failure> {
        let (stdin, stdout, stderr) = self.open_streams().during(Step::Streams)?;
        // The receipt and the log must say so before it can be true.
        self.started_at_ms = Some(wall_clock_ms());
        if let Some(open) = &mut self.receipt {
            open.receipt.started_at_ms = self.started_at_ms;
        }
        self.record(&mut services.store);
        self.audit(services, None);
        let files = RunFiles {
            text: self
                .text
                .as_ref()
                .ok_or((Step::Request, Errno::BADF))?
                .as_fd(),
            streams: Streams {
                stdin: stdin.as_fd(),
                stdout: stdout.as_fd(),
                stderr: stderr.as_ref().unwrap_or(&stdout).as_fd(),
            },
            stdin_writer: self.input.writer(),
        };
        let started = Instant::now();
        let worker = services
            .pool
            .start(&self.request, files)
            .during(Step::Fork)?;
        self.phase = Phase::Running(worker, started);
        self.text.take_if(|_| services.audit.is_none());
        Ok(())
    }
}
