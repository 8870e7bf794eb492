//! What outlasts a run: its receipt, its kept output and its audit lines.

use bsup::{Ending, Stream};

use super::{Output, Run, Services};
use crate::receipts::Store;
use crate::request_text::RequestText;

impl Run {
    pub(super) fn record(&mut self, store: &mut Store) {
        self.unrecorded |= self
            .receipt
            .as_ref()
            .is_some_and(|open| !store.update(open));
    }

    pub(super) fn audit(&self, services: &mut Services, ending: Option<Ending>) {
        if let (Some(audit), Some(file)) = (&mut services.audit, &self.text)
            && let Ok(text) = RequestText::read(&self.request, file, &mut services.text)
        {
            audit.log(&self.request, text, ending);
        }
    }

    /// Whether a later shim could give the controller all that this one could.
    pub fn is_saved(&mut self) -> bool {
        let is_unsent = self.outputs.iter().all(|it| it.cursor.sent == 0);
        let mut backlogs = self.outputs.iter_mut().filter_map(Output::backlog);
        self.request.repeatable && is_unsent
            || self.request.id.is_some() && !self.unrecorded && backlogs.all(|it| it.is_saved())
    }

    /// Keeps the output on the disk for as long as anybody but a present controller may want it.
    pub fn save(&mut self, store: &mut Store, controller_is_away: bool) {
        let Some(id) = self.request.id.filter(|_| !self.unrecorded) else {
            return;
        };
        let wanted = controller_is_away || self.attendance.keeps_output(&self.request);
        for (&stream, output) in Stream::ALL.iter().zip(&mut self.outputs) {
            match output.backlog() {
                Some(backlog) if wanted => backlog.save(store, id, stream),
                Some(backlog) if self.receipt.is_some() => backlog.unsave(store, id, stream),
                _ => {}
            }
            if self.request.detached {
                output.acknowledge(output.length(), 0);
            }
        }
        if wanted && self.was_ok().is_some() {
            self.receipt = None;
        }
    }

    /// The controller has the result, and all of the output.
    pub fn release(&mut self, store: &Store) {
        if let Some(id) = self
            .request
            .id
            .filter(|_| !self.attendance.keeps_output(&self.request))
        {
            for (&stream, output) in Stream::ALL.iter().zip(&mut self.outputs) {
                output
                    .backlog()
                    .into_iter()
                    .for_each(|backlog| backlog.unsave(store, id, stream));
            }
        }
    }
}
