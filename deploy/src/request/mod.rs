//! Turning flags, and the JSON lines that `batch` and `--steps` read, into the library's requests.

mod defaults;
mod draft;
mod flags;
mod keys;
mod step;
#[cfg(test)]
mod tests;

pub use defaults::Defaults;
pub use draft::{Draft, DraftInput, FillContext, LocalFiles};
pub use flags::RequestFlags;
pub use keys::{Id, Keys, Line, lines};
pub use step::PreparedStep;

/// The error says what is wrong with a line, and how to mend it.
type Result<T> = std::result::Result<T, String>;
