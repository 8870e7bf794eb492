//! Naming an open file.

use core::ffi::CStr;

use rustix::fd::{AsRawFd, BorrowedFd};

/// The path in `/proc` of an open file, for the calls that take no descriptor.
pub struct DescriptorPath([u8; 32]);

impl DescriptorPath {
    /// It leads to `file` for as long as that stays open.
    pub fn of(file: BorrowedFd) -> Self {
        let mut path = *b"/proc/self/fd/\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";
        let mut number = file.as_raw_fd() as u32;
        let digits = number.checked_ilog10().unwrap_or(0) as usize + 1;
        for digit in path[14..].iter_mut().take(digits).rev() {
            *digit = b'0' + (number % 10) as u8;
            number /= 10;
        }
        Self(path)
    }

    /// The path.
    pub fn get(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}
