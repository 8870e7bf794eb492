//! Presenting output and results.

mod console;
pub mod escape;
mod gather;
pub mod json;
mod lines;
pub mod outdir;
mod presenter;
pub mod progress;
mod summary;
pub mod wording;

pub use console::Console;
pub use gather::Gather;
pub use presenter::{Presenter, ShowFlags};
pub use summary::Summary;
