//! The flags of a sync, which are also the keys of one in JSON.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bsup_host::request::{SyncFolder, Word};
use clap::Args;

#[derive(Args, Clone, Debug, Default)]
pub struct SyncFlags {
    /// Take unchanged files from this folder on the target, which is never altered
    #[arg(long, value_name = "REMOTE_DIR")]
    base: Option<PathBuf>,

    /// Remove what LOCAL_DIR lacks, once all else has succeeded
    #[arg(long)]
    delete: bool,

    /// Neither send nor remove what this matches, such as '*.pyc', /name or folder/
    #[arg(id = "exclude_files", long = "exclude", value_name = "GLOB")]
    exclude: Vec<OsString>,

    /// The owner of everything [default: that of each file that is replaced]
    #[arg(long, value_name = "USER[:GROUP]", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    owner: Option<String>,

    /// List what would change, and change nothing
    #[arg(long)]
    compare: bool,
}

impl SyncFlags {
    pub fn sync(&self, local: &Path, remote: &Path) -> SyncFolder {
        let mut sync = SyncFolder::new(local, remote);
        sync.base = self.base.as_ref().map(Word::new);
        sync.exclude = self.exclude.iter().map(Word::new).collect();
        sync.owner.clone_from(&self.owner);
        (sync.delete, sync.compare) = (self.delete, self.compare);
        // Every host gets the same tree, for the cost of one listing.
        sync.list_once();
        sync
    }
}
