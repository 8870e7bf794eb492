//! A target whose every byte a test chooses, and the checks that hold whatever it sends.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use bsup::{Cpu, Decoder, Ending, Finished, Kind, Nonce, Sentinel, Slot, ToController};
use bsup_host::{Host, Report, Timeout};
use bsup_tests::stdout_of;

/// The deadline of a run, and the patience with each step of a start-up that drags on.
pub const DEADLINE: Duration = Duration::from_secs(1);

/// The deadline and the library's margin, and as much again for a busy machine.
const LONGEST: Duration = Duration::from_secs(12);

/// Room for one stream at the default limit, in a buffer that doubles as it grows.
const MOST_KIB: usize = 48 * 1024;

/// The only folder that the controller is told to write in.
pub const CHOSEN: &str = "/opt/chosen";

/// Joins its standard streams to three FIFOs, and ends when the liar closes the first.
const WRAPPER: &str = "cd /run/liar; echo >>calls; exec 3<&0
cat <&3 >in & reader=$!; cat err >&2 & cat out; kill $reader; wait";

pub struct Liar {
    input: BufReader<File>,
    pub out: File,
    pub err: File,
    /// What begins a marker of this start-up.
    pub marker: String,
}

impl Liar {
    fn answer() -> io::Result<Self> {
        let mut input = BufReader::new(File::open("/run/liar/in")?);
        let (out, err) = (
            File::create("/run/liar/out")?,
            File::create("/run/liar/err")?,
        );
        let mut line = String::new();
        input.read_line(&mut line)?;
        let marker = format!("bsup:{}:", line.split('\'').nth(1).unwrap());
        Ok(Self {
            input,
            out,
            err,
            marker,
        })
    }

    /// Acts as a shim until a request has arrived, and returns that request's slot.
    pub fn accept(&mut self) -> io::Result<Slot> {
        self.out.write_all(&sentinel())?;
        self.input.read_exact(&mut Nonce::default())?;
        let (mut decoder, mut byte) = (Decoder::default(), [0]);
        loop {
            self.input.read_exact(&mut byte)?;
            match decoder.next(&mut &byte[..]).unwrap() {
                Some(piece) if piece.kind == Kind::Open => return Ok(piece.slot),
                _ => {}
            }
        }
    }

    pub fn send(&mut self, slot: Slot, message: &ToController) -> io::Result<()> {
        self.out.write_all(&frame(slot, message))
    }

    /// Reads and ignores all that comes, until the controller hangs up.
    pub fn listen(&mut self) -> io::Result<()> {
        io::copy(&mut self.input, &mut io::sink()).map(drop)
    }
}

pub fn sentinel() -> [u8; Sentinel::LEN] {
    let (version, cpu, nonce) = (bsup::VERSION, Cpu::X86_64 as u8, [1; 16]);
    Sentinel {
        version,
        cpu,
        nonce,
    }
    .encode()
}

pub fn frame(slot: Slot, message: &ToController) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(slot, &mut |header, payload| {
        bytes = [&header, payload].concat()
    });
    bytes
}

pub fn success() -> Finished {
    Finished::unstarted(Ending::Exited(0))
}

/// Repeats `bytes` until the controller hangs up.
pub fn flood(mut to: impl Write, bytes: &[u8]) -> io::Result<()> {
    let bytes = bytes.repeat((64 * 1024_usize).div_ceil(bytes.len()));
    loop {
        to.write_all(&bytes)?;
    }
}

/// Sends `bytes` over and over, one at a time, each just in time to look alive.
pub fn drip(mut to: impl Write, bytes: &[u8]) -> io::Result<()> {
    bytes.iter().cycle().try_for_each(|byte| {
        thread::sleep(DEADLINE / 5);
        to.write_all(&[*byte])
    })
}

/// Lets `ask` use a host that tells `lie`, and which it must call only once.
pub fn against(
    lie: impl FnOnce(&mut Liar) -> io::Result<()> + Send,
    ask: impl FnOnce(Host) -> Report,
) -> Report {
    stdout_of(Command::new("sh").args(["-c", "cd /run/liar; rm -f *; mkfifo in out err"]));
    let report = thread::scope(|scope| {
        // Most lies end with a write that fails.
        scope.spawn(|| lie(&mut Liar::answer().unwrap()));
        let host = Host::via(["sh", "-c", WRAPPER])
            .named("liar")
            .reconnect_timeout(Duration::ZERO);
        contained(|| ask(host))
    });
    assert_eq!(fs::read("/run/liar/calls").unwrap(), b"\n", "{report:?}");
    report
}

/// Fails if `work` takes long, takes much memory, strays from its folder or disturbs another host.
pub fn contained(work: impl FnOnce() -> Report) -> Report {
    let (files, peak, done) = (files_elsewhere(), peak_kib(), AtomicBool::new(false));
    let (report, took) = thread::scope(|scope| {
        scope.spawn(|| bystand(&done));
        let start = Instant::now();
        let report = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        done.store(true, Ordering::Relaxed);
        (report.unwrap(), start.elapsed())
    });
    assert!(took < LONGEST, "it took {took:?}");
    // The kernel's count is approximate, and can fall a little.
    let grew = peak_kib().saturating_sub(peak);
    assert!(grew < MOST_KIB, "it took {grew} KiB");
    assert_eq!(files_elsewhere(), files);
    let message = report.error.as_ref().map_or("", |error| &error.message);
    assert!(
        message.len() < 8 * 1024,
        "a message of {} bytes",
        message.len()
    );
    assert!(!message.contains(char::is_control), "{message:?}");
    report
}

/// Keeps an honest host at work, whose every answer must be right and prompt.
fn bystand(done: &AtomicBool) {
    let mut cat = Host::local().command("cat", Timeout::NONE);
    loop {
        let (last, start) = (done.load(Ordering::Relaxed), Instant::now());
        assert_eq!(cat.input("honest").run().unwrap().stdout, b"honest");
        assert!(start.elapsed() < LONGEST / 3, "an honest host was held up");
        if last {
            return;
        }
        thread::sleep(DEADLINE / 20);
    }
}

fn peak_kib() -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let after = status.split_once("VmHWM:").unwrap().1;
    after.split_whitespace().next().unwrap().parse().unwrap()
}

/// What is in the folders that the test's account can write in, but for the chosen one.
fn files_elsewhere() -> String {
    let folders = ["/tmp", "/var/tmp", "/dev/shm", "/home/operator", "/opt"];
    stdout_of(
        Command::new("find")
            .args(folders)
            .args(["-xdev", "-printf", "%p\n"]),
    )
}
