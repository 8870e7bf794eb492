//! The calls on files that only Linux has, and what stands in for them in a controller on macOS.
//!
//! Targets are always Linux. The rest of this library, which the controller shares with them, makes
//! no such call itself.

mod descriptor_path;
#[cfg(any(test, not(target_os = "linux")))]
mod errno;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(not(target_os = "linux"))]
mod macos;

pub use descriptor_path::DescriptorPath;
#[cfg(target_os = "linux")]
pub use linux::*;
#[cfg(not(target_os = "linux"))]
pub use {errno::*, macos::*};
