//! The supervisor. One server speaks to the controller; a guard and a keeper watch each run.
#![no_std]
#![no_main]

mod audit;
mod cache;
mod failure;
mod files;
mod home;
mod keep;
mod orders;
mod packets;
mod poll;
mod receipts;
mod request_text;
mod ring;
mod serve;
mod sys;
mod terminal;
mod text;
mod transfer;

use rustix::process::{DumpableBehavior, set_dumpable_behavior, setsid};

use sys::{SignalQueue, Strings, stderr, stdin, stdout};

const VERSION: &str = concat!("bsup ", env!("CARGO_PKG_VERSION"), " (protocol 3)\n");
const _: () = assert!(bsup::VERSION == 3);

const HELP: &str = "\
bsup runs commands for a controller, such as bsupctl, and enforces their limits.
It speaks a binary protocol on stdin and stdout, and is not for use by hand.

  --cached DIR  tidy the shim cache in the current folder, then move to DIR
  --emulated    run without a subreaper, which qemu-user lacks; descendants may escape
  --version
  --help
";

/// What the shim was started with.
#[derive(Clone, Copy)]
struct ShimOptions {
    environment: Strings,
    /// A subreaper is not required, and survivors are reported as unknown.
    emulated: bool,
}

/// `closed` says whether all inherited descriptors but the standard streams could be closed.
fn main(mut arguments: Strings, environment: Strings, closed: rustix::io::Result<()>) -> ! {
    // This comes first, so that other processes of this account can't reach our descriptors or memory.
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    let own_path = arguments.next().unwrap_or_default();
    let mut options = ShimOptions {
        environment,
        emulated: false,
    };
    while let Some(argument) = arguments.next() {
        match argument.to_bytes() {
            b"--version" => exit_with(VERSION, 0),
            b"--help" | b"-h" => exit_with(HELP, 0),
            b"--emulated" => options.emulated = true,
            b"--cached" => match arguments.next() {
                Some(directory) => cache::tidy_and_leave(own_path, directory),
                None => exit_with(HELP, 2),
            },
            _ => exit_with(HELP, 2),
        }
    }
    if rustix::termios::isatty(stdin()) || rustix::termios::isatty(stdout()) {
        exit_with(HELP, 2);
    }
    SignalQueue::block_all();
    // A new session is out of reach of signals to the transport's group. The call fails if we lead
    // a group already, which is as good.
    let _ = setsid();
    let _ = rustix::thread::set_name(c"bsup");
    if closed.is_err() {
        exit_with("bsup: /proc is not mounted; mount it\n", 1);
    }
    if !sys::clocks_work() {
        exit_with("bsup: clock_gettime failed; allow that system call\n", 1);
    }
    match serve::serve(options) {
        Ok(code) => sys::exit(code),
        Err(message) => exit_with(message, 1),
    }
}

fn exit_with(message: &str, code: u8) -> ! {
    let to = if code == 0 { stdout() } else { stderr() };
    let _ = rustix::io::write(to, message.as_bytes());
    sys::exit(code)
}
