//! Writing receipts to stdout. This runs in a process of its own, as a transfer does.

use bsup::{JobId, ShimId, Step};
use rustix::fd::AsFd;
use rustix::fs::OFlags;
use rustix::io::Errno;

use super::{Entry, PER_FILE, RECEIPTS, Store, job_prefix, look_in};
use crate::failure::{During, Failure};
use crate::files;
use crate::sys::{Strings, stdout};
use crate::text::Path;

#[inline(never)]
pub fn list(environment: Strings, only_job: Option<JobId>) -> Result<(), Failure> {
    let mut store = Store::new(environment, ShimId::default());
    store.open(false);
    let folder = match &store.folder {
        Ok(folder) => folder,
        Err(Errno::NOENT) => return Ok(()),
        &Err(errno) => return Err((Step::Request, errno)),
    };
    let prefix = only_job.map(|job| job_prefix(RECEIPTS, &job));
    let prefix = prefix.as_ref().map_or(RECEIPTS, Path::as_bytes);
    let mut written = Ok(());
    files::each_entry(folder, &mut |name| {
        let name = name.to_bytes();
        if name.starts_with(prefix)
            && let Ok(file) = store.open_file(Path::new().push(name), OFlags::RDONLY)
            && let Ok(status) = files::status(file.as_fd(), c"", rustix::fs::AtFlags::empty())
        {
            for number in 0..status
                .stx_size
                .div_ceil(bsup::Receipt::LEN as u64)
                .min(PER_FILE)
            {
                let sighting = look_in(&file, number);
                if let Entry::Found(mut receipt) = sighting.entry {
                    receipt.result = store.settle(&receipt, sighting.is_live);
                    written = written.and_then(|()| files::write_all(stdout(), &receipt.encode()));
                }
            }
        }
    });
    written.during(Step::Copy)
}
