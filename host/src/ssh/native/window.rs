//! A channel's receive window, beyond the 2 MiB that libssh2 keeps open by itself.

use ssh2::Channel;

use super::connection::{Connection, would_block};

/// The window is topped up once it is short by this much.
const STEP: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct ReceiveWindow {
    pub(super) extra: u64,
    /// A top-up that waits for a change of keys.
    unsent: Option<u64>,
}

impl ReceiveWindow {
    /// Call it only after a read that gave data, since libssh2 then has no top-up of its own waiting.
    pub(super) fn top_up(&mut self, connection: &mut Connection, channel: &mut Channel) {
        if self.extra == 0 {
            return;
        }
        let window = channel.read_window();
        let wanted = u64::from(window.window_size_initial) + self.extra;
        let short = wanted.saturating_sub(window.remaining.into());
        if short >= STEP {
            let sent = connection.call(|_| channel.adjust_receive_window(short, true));
            self.unsent = sent.is_err_and(|it| would_block(&it)).then_some(short);
        }
    }

    /// Repeats a top-up that had to wait, and returns whether the channel may be read.
    ///
    /// A read may start a top-up of its own. libssh2 would send ours and count that one, and then
    /// drop data that it took to be past the window.
    pub(super) fn settle(
        &mut self,
        connection: &mut Connection,
        channel: &mut Channel,
        may_receive: bool,
    ) -> bool {
        if let Some(short) = self.unsent.filter(|_| may_receive) {
            let sent = connection.call_reading(|_| channel.adjust_receive_window(short, true));
            self.unsent = sent.is_err_and(|it| would_block(&it)).then_some(short);
        }
        self.unsent.is_none()
    }
}
