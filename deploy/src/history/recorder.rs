//! Writing one invocation's history. Nothing that goes wrong here stops a command.

use std::fs::File;
use std::io::Write;

use bsup_host::{Job, Report};
use rustix::process::{Resource, getrlimit};

use super::folder::{Folder, Mark};
use super::format::{Ending, Header, HistoryLine, HostEntry, text_of};

/// Past this, an invocation's history is cut short. It is room for some 70,000 hosts.
const MAX_FILE_BYTES: u64 = 16 << 20;

pub struct Recorder {
    folder: Option<Folder>,
    id: String,
    /// The file that lines go to. It is `None` once a line has been lost.
    file: Option<File>,
    /// After a lost line the file is kept here, so that its lock still shows that we are running.
    _cut_file: Option<File>,
    written: u64,
    /// Nothing so far gives anybody a reason to attach or retry, so the file may be pruned early.
    is_settled: bool,
}

impl Recorder {
    pub fn start(header: Header, hosts: impl IntoIterator<Item = HostEntry>) -> Self {
        // A write past `ulimit -f` would kill us with SIGXFSZ, so no history is kept under a low limit.
        let limit = getrlimit(Resource::Fsize).current;
        let may_write = limit.is_none_or(|limit| limit >= MAX_FILE_BYTES);
        let folder = may_write.then(Folder::open_or_create).flatten();
        let id = match header.is_named {
            true => Job::new().name().into(),
            false => header.job.clone(),
        };
        let mut recorder = Self {
            file: folder.as_ref().and_then(|folder| folder.create(&id).ok()),
            _cut_file: None,
            folder,
            id,
            written: 0,
            // A retry must outlast the job that it retried, or its hosts would be retried again.
            is_settled: !header.is_named && header.retries.is_empty(),
        };
        let hosts = hosts.into_iter().map(HistoryLine::Host);
        recorder.write(std::iter::once(HistoryLine::Invocation(header)).chain(hosts));
        recorder
    }

    /// Whether every line so far has been written.
    pub fn is_whole(&self) -> bool {
        self.file.is_some()
    }

    /// Adds a host of a batch. Call it before the host's request can leave.
    pub fn add_host(&mut self, host: HostEntry) {
        self.is_settled &= host.job.is_none();
        self.write([HistoryLine::Host(host)]);
    }

    /// Call it before any request for `host` can leave.
    pub fn sending(&mut self, host: &str) {
        self.write([HistoryLine::Sent(host.into())]);
    }

    pub fn ended(&mut self, report: &Report) {
        self.is_settled &= report.ok();
        self.write([HistoryLine::Ended(Ending::of_host(report))]);
    }

    fn write(&mut self, lines: impl IntoIterator<Item = HistoryLine>) {
        let (Some(file), Some(folder)) = (&mut self.file, &self.folder) else {
            return;
        };
        let text = text_of(lines);
        self.written += text.len() as u64;
        if self.written > MAX_FILE_BYTES || file.write_all(&text).is_err() {
            folder.mark(&self.id, Mark::Cut);
            self._cut_file = self.file.take();
        }
    }

    /// Ends the record, and prunes the history if that is due.
    pub fn finish(&mut self) {
        if let Some(folder) = self.folder.take() {
            if self.is_settled && self.is_whole() {
                folder.mark(&self.id, Mark::Settled);
            }
            folder.book(self.written.min(MAX_FILE_BYTES));
        }
    }
}
