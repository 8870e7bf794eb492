//! Asking the copier whether the file of a large put has its content already.
//!
//! This changes nothing. The put itself is the supervisor's, whatever the answer.

use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use bsup::tree::{Description, Hashes, Order, Wire};
use bsup::{Digest, replace};

use super::conversation::{Finding, Stopped, Talk, TalkContext, converse_in};
use super::greeting::Greeting;
use super::{local, start_variables};
use crate::driver::{HostSettings, LargeContent, LargeSource, Probe, Progress, Question};
use crate::lock::lock;
use crate::request::{self, Request, Word, milliseconds, start_copier};

/// The probe for `put`, on the host that has these `settings`.
pub(crate) fn probe_for(put: &Request, settings: &HostSettings) -> Probe {
    let (action, timeout) = (put.action.clone(), put.timeout);
    let (shims, return_within) = (settings.launcher.shims.clone(), settings.return_within());
    Box::new(move |path, content, handle| {
        let path = Word::new(path);
        let len = Word::new(content.len.to_string());
        let program = start_copier(vec![Word::new("describe"), path.clone(), len])?;
        let mut request = Request::new(program, timeout);
        request.grace = Some(Duration::ZERO);
        let mut request = request.encode(request::EncodingContext::default())?;
        request.prepend(start_variables(&action, &shims)?)?;
        request.fields.unattended_ms = milliseconds(return_within);

        let (content, kept_version) = (Arc::new(content), Arc::new(OnceLock::new()));
        let answer = Arc::clone(&kept_version);
        let prepare = move || -> Result<Talk, _> {
            let (path, content, answer) = (path.clone(), Arc::clone(&content), Arc::clone(&answer));
            Ok(Box::new(move |context| {
                converse(&path, &content, &answer, context)
            }))
        };
        Ok(Question {
            request,
            sink: converse_in(handle, shims, Progress::default(), prepare),
            kept_version,
        })
    })
}

fn converse(
    path: &Word,
    content: &LargeContent,
    kept_version: &OnceLock<u64>,
    TalkContext { copier, shims, .. }: &mut TalkContext,
) -> Result<Finding, Stopped> {
    let (path, len) = (path.as_bytes().into(), content.len);
    Greeting::new(copier).await_copier(shims, |wire| Order::Describe { path, len }.write(wire))?;
    let ours = copier.while_listing(|| hash_of(content));
    let theirs = Description::read(&mut Wire::new(copier))?;
    if ours == Some(theirs.hash) {
        kept_version.get_or_init(|| theirs.version);
    }
    Ok(Finding::default())
}

fn hash_of(content: &LargeContent) -> Option<Digest> {
    // Of a fleet's puts, the first reads the file and the rest find its hash remembered.
    static TURN: Mutex<()> = Mutex::new(());
    let file = match &content.source {
        LargeSource::Memory(bytes) => return Some(Hashes::of_bytes(bytes)),
        LargeSource::File(file) => file.as_fd(),
    };
    let (_turn, status) = (lock(&TURN), replace::regular(file).ok()?);
    let hash = local::with_hashes(file, |hashes| hashes.of_file(file, &status));
    hash.ok().filter(|_| status.stx_size == content.len)
}
