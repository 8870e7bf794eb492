//! `Debug` output that fits on a screen, however much a command printed.

use std::fmt;

use super::{Failure, Report};

/// Shows bytes as text, and only both ends of a long run of them.
pub(crate) struct Excerpt<'a>(pub(crate) &'a [u8]);

impl fmt::Debug for Excerpt<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const EACH_END: usize = 120;
        let (text, len) = (String::from_utf8_lossy, self.0.len());
        if len <= 2 * EACH_END {
            return text(self.0).fmt(f);
        }
        let (start, end) = (text(&self.0[..EACH_END]), text(&self.0[len - EACH_END..]));
        write!(f, "{start:?}..{end:?} ({len} bytes)")
    }
}

/// A message may quote a caller's word, which can be of any length.
pub(super) fn shortened(message: &str) -> &str {
    &message[..message.floor_char_boundary(2000)]
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, shortened(&self.message))
    }
}

/// Empty fields, measures and all but the first few steps are left out.
impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_STEPS: usize = 4;
        let mut shown = f.debug_struct("Report");
        shown.field("host", &self.host);
        shown.field("outcome", &self.outcome);
        macro_rules! if_set {
            ($($name:ident),*) => {$(
                if let Some(value) = &self.$name {
                    shown.field(stringify!($name), value);
                }
            )*};
        }
        if_set!(
            name, subject, code, signal, limit, file, changes, check, rollback, wall, warning,
            error
        );
        for (name, bytes) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            if !bytes.is_empty() {
                shown.field(name, &Excerpt(bytes));
            }
        }
        let counts = [
            ("stdout_dropped", self.stdout_dropped),
            ("stderr_dropped", self.stderr_dropped),
            ("killed", self.killed.unwrap_or(0).into()),
            ("left_running", self.left_running.unwrap_or(0).into()),
            ("survivors", self.survivors.unwrap_or(0).into()),
            ("step_count", self.steps.len() as u64),
        ];
        for (name, count) in counts.into_iter().filter(|&(_, count)| count > 0) {
            shown.field(name, &count);
        }
        if !self.steps.is_empty() {
            shown.field("steps", &&self.steps[..self.steps.len().min(MOST_STEPS)]);
        }
        shown.finish_non_exhaustive()
    }
}
