//! Put and get. Each runs in a process of its own, which a keeper watches like a command.

mod content;
mod get;
mod progress;
mod put;

use bsup::{Action, Field, Request, Step};
use rustix::io::Errno;

use crate::failure::Failure;
use crate::home::Home;
use crate::request_text::RequestText;
use crate::sys::SharedRunState;
use crate::text::Path;
pub use progress::{expect_put, remove_temporary_file, settle_put};

/// How much is copied at once. A transfer holds one such buffer at a time, since its stack stays
/// in the keeper's memory afterwards.
const BUFFER: usize = 64 * 1024;

/// Does the transfer. The standard streams are the run's, and the working directory is set.
pub fn run(
    request: &Request,
    text: RequestText,
    home: Home,
    shared: &SharedRunState,
) -> Result<(), Failure> {
    let path = text
        .first(Field::Argument)
        .ok_or((Step::Request, Errno::INVAL))?;
    let mut expanded = Path::new();
    let path = home.expand(path, &mut expanded)?;
    match request.action {
        Action::Get => get::get(path, shared),
        _ => put::put(path, request, shared),
    }
}
