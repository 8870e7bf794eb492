//! Numbers and paths as bytes. `core::fmt` would take a tenth of the shim's size.

use core::ffi::CStr;

/// The value of a string of decimal digits.
pub fn number(digits: &[u8]) -> Option<u32> {
    let add = |sum: u32, digit: &u8| {
        sum.checked_mul(10)?
            .checked_add(char::from(*digit).to_digit(10)?)
    };
    digits.first().and(digits.iter().try_fold(0, add))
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

    pub fn push_number(&mut self, number: u32) -> &mut Self {
        if number >= 10 {
            self.push_number(number / 10);
        }
        self.push(&[b'0' + (number % 10) as u8])
    }

    /// Ends the path.
    pub fn finish(&mut self) -> &CStr {
        self.0.truncate(4096);
        CStr::from_bytes_until_nul(&self.push(b"\0").0).unwrap_or_default()
    }
}
