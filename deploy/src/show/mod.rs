//! Presenting output and results.

mod activity;
pub mod advice;
mod changes;
pub mod collected;
pub mod confirm;
mod difference;
mod gather;
mod host_lines;
mod host_output;
mod invocation;
pub mod json;
mod lines;
pub mod outdir;
mod presenter;
pub mod printer;
mod progress;
mod results_file;
pub mod stages;
mod summary;
pub mod wording;

pub use gather::Gather;
pub use invocation::Invocation;
pub use presenter::{Presenter, ShowFlags};
pub use summary::Summary;
