//! Numbers and paths as bytes, with no allocator.

use core::ffi::CStr;

use rustix::process::Pid;

/// The value of a string of decimal digits.
pub fn number(digits: &[u8]) -> Option<u32> {
    let add = |sum: u32, digit: &u8| {
        sum.checked_mul(10)?
            .checked_add(char::from(*digit).to_digit(10)?)
    };
    digits.first().and(digits.iter().try_fold(0, add))
}

/// The process id that a string of decimal digits names. Zero names none.
pub fn pid(digits: &[u8]) -> Option<Pid> {
    Pid::from_raw(number(digits)?.try_into().ok()?)
}

/// A path being put together. One that grows too long is refused by the kernel.
pub struct Path(heapless::Vec<u8, { 4096 + 1 }>);

impl Path {
    pub const fn new() -> Self {
        Self(heapless::Vec::new())
    }

    pub fn push(&mut self, bytes: &[u8]) -> &mut Self {
        for &byte in bytes {
            let _ = self.0.push(byte);
        }
        self
    }

    pub fn push_number(&mut self, number: impl Into<u64>) -> &mut Self {
        let number = number.into();
        if number >= 10 {
            self.push_number(number / 10);
        }
        self.push(&[b'0' + (number % 10) as u8])
    }

    pub fn push_hex(&mut self, bytes: &[u8]) -> &mut Self {
        for byte in bytes {
            self.push(&[byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit)]));
        }
        self
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn push_pid(&mut self, pid: Pid) -> &mut Self {
        self.push_number(pid.as_raw_pid() as u32)
    }

    /// Ends the path.
    pub fn finish(&mut self) -> &CStr {
        self.0.truncate(4096);
        CStr::from_bytes_until_nul(&self.push(b"\0").0).unwrap_or_default()
    }
}
