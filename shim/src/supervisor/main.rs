//! The supervisor. One server speaks to the controller; a guard and a keeper watch each run.
#![no_std]
#![no_main]

mod cache;
mod files;
mod keep;
mod orders;
mod serve;
mod sys;
mod text;

use rustix::process::{DumpableBehavior, set_dumpable_behavior, setsid};

use sys::{SignalQueue, Strings, stderr, stdin, stdout};

const VERSION: &str = concat!("bsup ", env!("CARGO_PKG_VERSION"), " (protocol 1)\n");
const _: () = assert!(bsup::VERSION == 1);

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
struct Settings {
    environment: Strings,
    /// A subreaper is not required, and survivors are reported as unknown.
    emulated: bool,
}

/// `tidy` says that no descriptor is open but the standard streams.
fn main(mut arguments: Strings, environment: Strings, tidy: bool) -> ! {
    // First, so that other processes of this account can't reach our descriptors or memory.
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    let own_path = arguments.next().unwrap_or_default();
    let mut settings = Settings {
        environment,
        emulated: false,
    };
    while let Some(argument) = arguments.next() {
        match argument.to_bytes() {
            b"--version" => leave(VERSION, 0),
            b"--help" | b"-h" => leave(HELP, 0),
            b"--emulated" => settings.emulated = true,
            b"--cached" => match arguments.next() {
                Some(directory) => cache::tidy_and_leave(own_path, directory),
                None => leave(HELP, 2),
            },
            _ => leave(HELP, 2),
        }
    }
    if rustix::termios::isatty(stdin()) || rustix::termios::isatty(stdout()) {
        leave(HELP, 2);
    }
    SignalQueue::take_over();
    // Out of reach of signals to the transport's group. It fails for a group's leader, harmlessly.
    let _ = setsid();
    let _ = rustix::thread::set_name(c"bsup");
    if !tidy {
        leave("bsup: /proc is not mounted; mount it\n", 1);
    }
    if !sys::Instant::is_available() {
        leave("bsup: clock_gettime failed; allow that system call\n", 1);
    }
    match serve::serve(settings) {
        Ok(()) => sys::exit(0),
        Err(message) => leave(message, 1),
    }
}

fn leave(message: &str, code: u8) -> ! {
    let to = if code == 0 { stdout() } else { stderr() };
    let _ = rustix::io::write(to, message.as_bytes());
    sys::exit(code)
}
