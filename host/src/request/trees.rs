//! Copying many files to the target, or from it.

use std::any::Any;
use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::{Encoded, EncodingContext, Program, Word, invalid};
use crate::report::Failure;

/// The variable that holds the script which starts the copier.
pub(crate) const START_VARIABLE: &str = "BSUP_START";

/// The options of a [sync](crate::Host::sync).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct SyncFolder {
    /// The folder on this machine.
    pub from: Word,
    /// The folder on the target.
    pub to: Word,
    /// Another folder on the target, whose files are copied in place of being sent.
    pub base: Option<Word>,
    /// Remove what `from` lacks.
    pub delete: bool,
    /// Patterns for what is neither sent nor removed.
    pub exclude: Vec<Word>,
    /// The `USER`, `USER:GROUP` or `:GROUP` of everything, as the target names or numbers them.
    pub owner: Option<String>,
    /// Only list what would change, as the report's stdout.
    pub compare: bool,
    #[serde(skip)]
    pub(crate) listing: ListingSlot,
}

/// Ties together the clones of a sync that are to share one listing of their folder.
///
/// A request never looks inside, and neither saves nor compares it. The `sync` module keeps the
/// listing here, so that it is freed with the last clone.
#[derive(Clone, Default)]
pub(crate) struct ListingSlot(pub(crate) Option<Arc<OnceLock<Box<Opaque>>>>);

type Opaque = dyn Any + Send + Sync + UnwindSafe + RefUnwindSafe;

impl PartialEq for ListingSlot {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for ListingSlot {}

impl fmt::Debug for ListingSlot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_ref().map_or("each run's own", |_| "shared"))
    }
}

/// The options of a [fetch](crate::Host::fetch).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Fetch {
    /// Paths on the target, which may have the wildcards `*`, `?` and `[...]`.
    pub paths: Vec<Word>,
    /// The folder on this machine.
    pub to: Word,
    /// Fetch folders too, with all that is in them.
    pub recursive: bool,
}

impl SyncFolder {
    /// A sync of the folder `from` on this machine to the folder `to` on the target.
    pub fn new(from: impl AsRef<OsStr>, to: impl AsRef<OsStr>) -> Self {
        Self {
            from: Word::new(from),
            to: Word::new(to),
            ..Self::default()
        }
    }

    /// Has this request and its clones list and hash the folder only once, when the first of them
    /// runs. Every host then gets that same tree, or fails on a file that has changed since.
    #[cfg(feature = "sync")]
    pub fn list_once(&mut self) -> &mut Self {
        self.listing = ListingSlot(Some(Arc::default()));
        self
    }

    pub(super) fn encode(
        &self,
        directory: Option<&OsStr>,
        context: EncodingContext,
        encoded: &mut Encoded,
    ) -> Result<(), Failure> {
        check_paths(
            [&self.from, &self.to]
                .into_iter()
                .chain(&self.base)
                .chain(&self.exclude),
        )?;
        let verb = if self.compare { "compare" } else { "sync" };
        let mut words = vec![Word::new(verb), self.to.clone()];
        words.extend(self.delete.then(|| Word::new("delete")));
        let (base, owner) = (self.base.iter().cloned(), self.owner.iter().map(Word::new));
        words.extend(base.flat_map(|base| [Word::new("base"), base]));
        words.extend(owner.flat_map(|owner| [Word::new("owner"), owner]));
        start_copier(words)?.encode(directory, false, context, encoded)
    }
}

impl Fetch {
    /// A fetch of `paths` on the target into the folder `to` on this machine.
    pub fn new(paths: impl IntoIterator<Item = impl AsRef<OsStr>>, to: impl AsRef<OsStr>) -> Self {
        Self {
            paths: paths.into_iter().map(Word::new).collect(),
            to: Word::new(to),
            recursive: false,
        }
    }

    /// Whether `path` has a wildcard, which a fetch expands and a [get](super::Get) does not.
    #[cfg(feature = "sync")]
    pub fn has_wildcards(path: impl AsRef<OsStr>) -> bool {
        bsup::tree::has_wildcards(path.as_ref().as_bytes())
    }

    pub(super) fn encode(
        &self,
        directory: Option<&OsStr>,
        context: EncodingContext,
        encoded: &mut Encoded,
    ) -> Result<(), Failure> {
        if self.paths.is_empty() {
            return Err(invalid("there is nothing to fetch; name a path"));
        }
        check_paths(self.paths.iter().chain([&self.to]))?;
        let words = [Word::new("fetch")]
            .into_iter()
            .chain(self.paths.iter().cloned());
        start_copier(words.collect())?.encode(directory, false, context, encoded)
    }
}

fn check_paths<'a>(paths: impl IntoIterator<Item = &'a Word>) -> Result<(), Failure> {
    let is_wrong = |path: &&Word| !(1..4096).contains(&path.len()) || path.as_bytes().contains(&0);
    paths.into_iter().find(is_wrong).map_or(Ok(()), |path| {
        let start = format!("{:.100}", Path::new(&**path).display());
        Err(invalid(format!(
            "{start:?} can't be a path or a pattern; write 1 to 4,095 bytes with no NUL"
        )))
    })
}

/// The command that places the copier and becomes it. Its script is in a variable, so that the audit
/// line and `ps` show `words`, which say what is copied.
pub(crate) fn start_copier(words: Vec<Word>) -> Result<Program, Failure> {
    if cfg!(not(feature = "sync")) {
        return Err(invalid(
            "this build can't copy folders; build bsup-host with its `sync` feature",
        ));
    }
    let mut program = Program::new([
        "/bin/sh",
        "-c",
        &format!("eval \"${START_VARIABLE}\""),
        "bsup",
    ]);
    program.argv.extend(words);
    program.environment = Some(super::Environment::Basic);
    Ok(program)
}
