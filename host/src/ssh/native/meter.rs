//! An estimate of the memory that libssh2 holds, from what went into it and what came out.
//!
//! libssh2 keeps every message that it has no use for, so a server could fill our memory with
//! them. Each byte that it receives is counted here until something accounts for it.

/// The most that SSH adds to a channel's data in one packet: headers, padding and a MAC.
const PACKET_OVERHEAD: usize = 128;
/// More than a server sends in one key exchange.
const KEY_EXCHANGE: usize = 8 << 10;
/// More than any packet in which libssh2 turns down a server's request.
const LONGEST_REFUSAL: usize = 192;
/// How much libssh2 may take in at one go. Little enough to stay in the CPU's cache.
const MAX_READ: usize = 128 << 10;
/// The count at which a connection with one channel is read a packet at a time.
const SUSPICIOUS: usize = 4 << 20;
/// What a server may send on a channel whose reader is slow.
const WINDOW: usize = 2 << 20;

#[derive(Default)]
pub(super) struct MemoryMeter {
    unaccounted: usize,
    most_channels: usize,
}

impl MemoryMeter {
    pub(super) fn received(&mut self, bytes: usize) {
        self.unaccounted += bytes;
    }

    /// libssh2 gave up this much of a channel's data in one call, which took at least one packet.
    pub(super) fn delivered(&mut self, bytes: usize) {
        self.account_for(bytes + bytes / 128 + PACKET_OVERHEAD);
    }

    /// We sent a packet of our own accord, which the server may answer with a small one.
    pub(super) fn expect_reply(&mut self) {
        self.account_for(PACKET_OVERHEAD);
    }

    /// libssh2 answered a packet with one of this size. Only a key exchange takes a long answer.
    pub(super) fn answered(&mut self, bytes: usize) {
        if bytes > LONGEST_REFUSAL {
            self.account_for(KEY_EXCHANGE);
        }
    }

    fn account_for(&mut self, bytes: usize) {
        self.unaccounted = self.unaccounted.saturating_sub(bytes);
    }

    pub(super) fn carries_channels(&mut self, count: usize) {
        self.most_channels = self.most_channels.max(count);
    }

    /// How much libssh2 may read before its channels are next emptied.
    ///
    /// Many small packets that are delivered in one call leave their overhead unaccounted for, just
    /// as unwanted messages do. Reading little at a time gives each its own call, so that an honest
    /// server's count falls again.
    pub(super) fn read_allowance(&self) -> usize {
        match self.unaccounted > SUSPICIOUS + self.most_channels * (WINDOW + WINDOW / 4) {
            true => PACKET_OVERHEAD,
            false => MAX_READ,
        }
    }

    pub(super) fn is_flooded(&self) -> bool {
        // A window of the smallest packets takes nearly four times its size.
        self.unaccounted > SUSPICIOUS + 2 * MAX_READ + self.most_channels * 5 * WINDOW
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays 64 MiB of packets with `data` bytes in each `size`, which arrive faster than they are
    /// read. Returns how much was received before the meter called it a flood, if it did.
    fn flood_point(data: usize, size: usize) -> Option<usize> {
        let (mut meter, mut total) = (MemoryMeter::default(), 0);
        while total < 64 << 20 {
            let read = meter.read_allowance();
            let packets = (total + read) / size - total / size;
            total += read;
            meter.received(read);
            if meter.is_flooded() {
                return Some(total);
            }
            if packets * data > 0 {
                meter.delivered(packets * data);
            }
        }
        None
    }

    #[test]
    fn data_is_no_flood_whatever_the_size_of_its_packets() {
        for data in [1, 20, 200, 3000, 32 << 10] {
            for overhead in [36, 100] {
                assert_eq!(flood_point(data, data + overhead), None, "{data}");
            }
        }
    }

    #[test]
    fn other_messages_are_a_flood_even_with_some_data_among_them() {
        for (data, size) in [(0, 36), (0, 30_000), (1, 30_000), (10_000, 30_000)] {
            let point = flood_point(data, size);
            assert!(point.is_some_and(|bytes| bytes < 8 << 20), "{point:?}");
        }
    }
}
