//! Starting the shim on this machine, from memory. Only Linux can.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};

use super::Shims;
use crate::transport::ProcessPipe;

pub(super) fn start(shims: &Shims) -> Option<ProcessPipe> {
    let image = shims.image(super::shims::own_cpu()?).ok()?;
    let mut file =
        File::from(memfd_create("bsup", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).ok()?);
    file.write_all(&image).ok()?;
    fcntl_add_seals(
        &file,
        SealFlags::WRITE | SealFlags::SHRINK | SealFlags::GROW,
    )
    .ok()?;
    let mut command = Command::new(format!("/proc/self/fd/{}", file.as_raw_fd()));
    command.arg0("bsup");
    ProcessPipe::spawn(command).ok()
}
