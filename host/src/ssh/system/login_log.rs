//! How far ssh's login to the target has come, from log lines that we ask it for.
//!
//! A server that sheds load and one that turns an account away both just hang up, and ssh's usual
//! messages don't tell the two apart.

use super::installation::Installation;

/// ssh runs this function just before it first asks for a login.
const ON_START: &str = "sshconnect2.c:input_userauth_service_accept";
/// It runs this one whenever the server answers with the methods that remain.
const ON_FAILURE: &str = "sshconnect2.c:input_userauth_failure";

#[derive(Default)]
pub(super) struct LoginLog {
    starts: usize,
    failures: usize,
}

impl LoginLog {
    /// The option that asks for the lines, if this ssh is new enough to have one.
    pub(super) fn option(installation: &Installation) -> Option<String> {
        let has_option = installation.version() >= Some((8, 5));
        has_option.then(|| format!("-oLogVerbose={ON_START}*,{ON_FAILURE}*"))
    }

    /// Counts and removes the lines that are complete.
    pub(super) fn take_from(&mut self, stderr: &mut Vec<u8>) {
        self.starts += remove_lines(stderr, ON_START);
        self.failures += remove_lines(stderr, ON_FAILURE);
    }

    pub(super) fn has_begun(&self) -> bool {
        self.starts > 0
    }

    /// Whether a credential was turned down. The first answer is to a request that offers none.
    pub(super) fn has_refusal(&self) -> bool {
        self.failures > 1
    }
}

fn remove_lines(text: &mut Vec<u8>, containing: &str) -> usize {
    let mut count = 0;
    while let Some(found) = memchr::memmem::find(text, containing.as_bytes())
        && let Some(rest) = memchr::memchr(b'\n', &text[found..])
    {
        let start = memchr::memrchr(b'\n', &text[..found]).map_or(0, |end| end + 1);
        text.drain(start..=found + rest);
        count += 1;
    }
    count
}
