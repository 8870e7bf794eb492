//! The start-up exchange with no pipe, for fuzzing.

use super::line::Token;
use super::startup::{Event, Startup};
use crate::report::Failure;

/// The token in the markers and the prompt.
pub const TOKEN: &str = "T";

/// What the controller would do next.
#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    /// Send the sudo password.
    Password,
    /// Send the shim.
    Shim,
    /// Start on frames: the shim's description, and the bytes after its sentinel.
    Frames(String, Vec<u8>),
}

/// The controller's end of the exchange.
pub struct Exchange(Startup);

impl Exchange {
    /// An exchange in which nothing has been printed yet.
    pub fn new(announces: bool, elevated: bool) -> Self {
        Self(Startup::new(Token(TOKEN.into()), announces, elevated))
    }

    /// Takes what the target printed.
    pub fn feed(&mut self, stdout: &[u8], stderr: &[u8]) -> Result<Vec<Answer>, Failure> {
        self.0.feed_stderr(stderr);
        self.0.feed_stdout(stdout);
        let mut answers = Vec::new();
        while let Some(event) = self.0.next_event()? {
            match event {
                Event::Progress => {}
                Event::PasswordWanted => answers.push(Answer::Password),
                Event::ShimWanted(_) => answers.push(Answer::Shim),
                Event::Started(shim) => {
                    answers.push(Answer::Frames(format!("{}\n", shim.shim), shim.following));
                    break;
                }
            }
        }
        Ok(answers)
    }

    /// What the caller is told if the stream ends here.
    pub fn ended(&self) -> Failure {
        self.0.ended(false, true, false)
    }
}
