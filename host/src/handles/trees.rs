//! The builders of a sync and a fetch.

use std::ffi::OsStr;
use std::path::Path;

use super::{Command, Host};
use crate::driver::{OpenSink, Probe, RunHandle};
use crate::request::{Action, Fetch, Request, SyncFolder, Timeout, Word};
use crate::sync;

impl Host {
    /// A command that makes the folder `remote` hold the files, folders, links, permissions and
    /// times of the folder `local`. Only content that differs is sent.
    ///
    /// Each file is replaced as a [put](Self::put) would replace it, a new folder appears whole or
    /// not at all, and `ok` means durable. The report says what [changed](crate::Report::changes).
    ///
    /// ```
    /// # use bsup_host::{Host, Timeout};
    /// # let (local, there) = (tempfile::tempdir()?, tempfile::tempdir()?);
    /// # let remote = there.path().join("site");
    /// std::fs::write(local.path().join("index.html"), "hello")?;
    /// let mut sync = Host::local().sync(&local, &remote, Timeout::NONE);
    /// sync.exclude(".git/").delete(true);
    /// assert_eq!(sync.run()?.changed, Some(true));
    /// assert_eq!(sync.run()?.changed, Some(false));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn sync(
        &self,
        local: impl AsRef<Path>,
        remote: impl AsRef<Path>,
        timeout: impl Into<Timeout>,
    ) -> Command {
        self.request(Request::new(
            SyncFolder::new(local.as_ref(), remote.as_ref()),
            timeout,
        ))
    }

    /// A command that copies what `paths` match on the target into the folder `local`.
    ///
    /// Each keeps its path from the deepest folder that all of `paths` name, so `/var/log/*/error.log`
    /// gives `local/nginx/error.log`. Folders are taken only if it is [`recursive`](Command::recursive).
    pub fn fetch(
        &self,
        paths: impl IntoIterator<Item = impl AsRef<OsStr>>,
        local: impl AsRef<Path>,
        timeout: impl Into<Timeout>,
    ) -> Command {
        self.request(Request::new(Fetch::new(paths, local.as_ref()), timeout))
    }
}

impl Command {
    /// What takes the stdout of a sync's or a fetch's run, and writes its stdin.
    pub(super) fn copier_sink(&self, handle: &RunHandle) -> OpenSink {
        let progress = self.progress.clone().unwrap_or_default();
        sync::sink_for(&self.request, self.host.settings(), progress, handle)
    }

    /// The probe that a put needs if its input turns out to be large.
    pub(super) fn probe(&self) -> Option<Probe> {
        // The steps before a detached one may not have run yet, and may still change the file.
        let may_be_early = self.detached && self.after.is_some();
        (matches!(self.request.action, Action::Put(_)) && !may_be_early)
            .then(|| sync::probe_for(&self.request, self.host.settings()))
    }

    fn set_sync(&mut self, what: &'static str, change: impl FnOnce(&mut SyncFolder)) -> &mut Self {
        match &mut self.request.action {
            Action::Sync(sync) => change(sync),
            _ => self.misfit = self.misfit.or(Some(what)),
        }
        self
    }

    /// For a [`sync`](Host::sync): takes what it can from this other folder on the target, which it
    /// never changes.
    pub fn base(&mut self, folder: impl AsRef<Path>) -> &mut Self {
        self.set_sync("a base", |sync| {
            sync.base = Some(Word::new(folder.as_ref()))
        })
    }

    /// For a [`sync`](Host::sync): removes what the local folder lacks, once all else has succeeded.
    /// An empty local folder is then refused.
    pub fn delete(&mut self, delete: bool) -> &mut Self {
        self.set_sync("deleting", |sync| sync.delete = delete)
    }

    /// For a [`sync`](Host::sync): neither sends nor removes what `pattern` matches, such as `*.pyc`,
    /// `/top-level-name` or `folder/`.
    pub fn exclude(&mut self, pattern: impl AsRef<OsStr>) -> &mut Self {
        self.set_sync("an exclusion", |sync| sync.exclude.push(Word::new(pattern)))
    }

    /// For a [`sync`](Host::sync): changes nothing, and lists what would change as its stdout.
    pub fn compare(&mut self, compare: bool) -> &mut Self {
        self.set_sync("comparing", |sync| sync.compare = compare)
    }

    /// For a [`sync`](Host::sync) to many hosts: see [`SyncFolder::list_once`].
    pub fn list_once(&mut self) -> &mut Self {
        self.set_sync("a shared listing", |sync| _ = sync.list_once())
    }

    /// For a [`fetch`](Host::fetch): takes folders too.
    pub fn recursive(&mut self, recursive: bool) -> &mut Self {
        match &mut self.request.action {
            Action::Fetch(fetch) => fetch.recursive = recursive,
            _ => self.misfit = self.misfit.or(Some("recursion")),
        }
        self
    }
}
