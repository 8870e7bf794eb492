//! Starting the shim on this machine, from memory.

use std::os::unix::process::CommandExt;
use std::process::Command;

use super::Shims;
use crate::platform;
use crate::transport::ProcessPipe;

pub(super) fn start(shims: &Shims) -> Option<ProcessPipe> {
    let image = shims.image(super::shims::own_cpu()?).ok()?;
    let (_open, path) = platform::program_in_memory("bsup", &image)?;
    let mut command = Command::new(path);
    command.arg0("bsup");
    ProcessPipe::spawn(command).ok()
}
