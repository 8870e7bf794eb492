//! Claiming a run's id before it starts, so that no two requests can both start it.

use bsup::{Ending, Finished, Receipt, Request, RunId, ShimId, Step};
use rustix::fd::{AsFd, OwnedFd};
use rustix::fs::{Mode, OFlags, fchmod, fsync};
use rustix::io::{Errno, Result, pwrite};

use super::{Entry, Store, place, prune, read_entry, receipts_name};
use crate::sys::locks;

#[expect(clippy::large_enum_variant, reason = "there is no allocator")]
pub enum Claim {
    Won(OpenReceipt),
    /// Another request has it, whose receipt is to be followed.
    Taken,
    /// It can't be written. The run may go on without it, since a full disk must stop no command.
    Unrecorded,
    /// The request was sent before, to a shim that may have run it without a trace.
    Doubtful,
    /// A shortage hides whether its name has run, so it must not.
    Refused(Errno),
}

/// A receipt that this shim answers for, until this is dropped.
pub struct OpenReceipt {
    file: OwnedFd,
    pub receipt: Receipt,
    /// Its start and its result are to outlast a loss of power.
    durable: bool,
}

impl Store {
    #[inline(never)]
    pub fn claim(&mut self, id: RunId, request: &Request) -> Claim {
        self.vouch();
        let sent_elsewhere = request.first_sent_to.filter(|&shim| shim != self.shim);
        let may_have_run = request.digest.is_some() || sent_elsewhere.is_some();
        if let Ok(claim) = self.try_claim(id, request, sent_elsewhere) {
            return claim;
        }
        match may_have_run.then(|| self.look(id).entry) {
            Some(Entry::Empty) if sent_elsewhere.is_some() => Claim::Doubtful,
            Some(Entry::Empty) | None => {
                self.stop_vouching();
                Claim::Unrecorded
            }
            Some(Entry::OutOfReach(errno)) if sent_elsewhere.is_none() => Claim::Refused(errno),
            // On a disk that has become read-only, an earlier receipt still counts.
            Some(_) => Claim::Taken,
        }
    }

    fn try_claim(
        &mut self,
        id: RunId,
        request: &Request,
        sent_elsewhere: Option<ShimId>,
    ) -> Result<Claim> {
        let named = request.digest.is_some();
        let file = self.open_file(&mut receipts_name(id), OFlags::CREATE | OFlags::RDWR)?;
        if !locks::try_lock(file.as_fd(), place(id.number))? {
            return Ok(Claim::Taken);
        }
        match read_entry(&file, id.number) {
            Entry::Empty if sent_elsewhere.is_some_and(|shim| !self.is_vouched_by(shim, named)) => {
                return Ok(Claim::Doubtful);
            }
            Entry::Empty => {}
            Entry::Found(earlier) if self.may_replace(&earlier, request) => {}
            _ => return Ok(Claim::Taken),
        }
        let receipt = Receipt {
            id,
            digest: request.digest,
            boot: self.boot,
            shim: self.shim,
            ..Receipt::default()
        };
        let open = OpenReceipt {
            file,
            receipt,
            durable: named || request.detached,
        };
        open.write()?;
        if named {
            let _ = fchmod(&open.file, Mode::RWXU);
        }
        // Places are scattered over their files, so each may take a block of its own.
        self.unbooked += prune::BLOCK;
        Ok(Claim::Won(open))
    }

    /// Whether a request may take the place of a receipt that no shim answers for any more.
    fn may_replace(&self, earlier: &Receipt, request: &Request) -> bool {
        let ending = self.settle(earlier, false).map(|result| result.ending);
        let never_ran = match ending {
            Some(Ending::Unknown(_)) | None => false,
            Some(Ending::Failed(step, _)) => {
                step as u8 <= Step::Execute as u8 || matches!(step, Step::Variable | Step::Home)
            }
            Some(_) => earlier.started_at_ms.is_none(),
        };
        // A result stands for the request that it was given to. A named job may be asked for anew.
        let is_its_result =
            request.first_sent_to == Some(earlier.shim) || is_ban(earlier, self.shim);
        never_ran && (earlier.result.is_none() || request.digest.is_some() && !is_its_result)
    }

    /// Records that a request which was sent to `shim` never started and now never may, if that
    /// can be proved.
    #[inline(never)]
    pub fn ban(&mut self, id: RunId, shim: ShimId) {
        self.open(false);
        let request = Request {
            first_sent_to: Some(shim),
            ..Request::default()
        };
        if matches!(self.look(id).entry, Entry::Empty)
            && let Ok(Claim::Won(mut open)) = self.try_claim(id, &request, Some(shim))
        {
            (open.receipt.shim, open.receipt.result) =
                (shim, Some(Finished::unstarted(Ending::Skipped)));
            self.update(&open);
        }
    }

    /// Stores a change to a receipt, and returns whether that worked.
    pub fn update(&mut self, open: &OpenReceipt) -> bool {
        let stored = open.write().and_then(|()| match &self.folder {
            Ok(folder) if open.durable && open.receipt.started_at_ms.is_some() => {
                fsync(&open.file).and_then(|()| fsync(folder))
            }
            _ => Ok(()),
        });
        if stored.is_err() {
            self.stop_vouching();
        }
        stored.is_ok()
    }
}

/// Only [`Store::ban`] skips a run that has no label.
fn is_ban(receipt: &Receipt, shim: ShimId) -> bool {
    let skipped = receipt
        .result
        .as_ref()
        .is_some_and(|result| result.ending == Ending::Skipped);
    skipped && receipt.label.is_empty() && receipt.shim == shim
}

impl OpenReceipt {
    fn write(&self) -> Result<()> {
        let written = pwrite(
            &self.file,
            &self.receipt.encode(),
            place(self.receipt.id.number).start,
        )?;
        (written == Receipt::LEN).then_some(()).ok_or(Errno::NOSPC)
    }
}
