//! A target whose every byte a test chooses, and the checks that hold whatever it sends.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use bsup::{
    Cpu, Decoder, Ending, Finished, Kind, Nonce, Piece, Sentinel, Slot, ToController, ToShim,
};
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

/// Joins its standard streams to three FIFOs in a new folder, which it lists in `calls`. It ends when
/// the liar closes `out`.
const WRAPPER: &str = "cd /run/liar; mkdir $$; cd $$; mkfifo in out err; echo $$ >>../calls
exec 3<&0; cat <&3 >in & reader=$!; cat err >&2 & cat out; kill $reader; wait";

pub struct Liar {
    input: BufReader<File>,
    decoder: Decoder,
    pub out: File,
    pub err: File,
    /// What begins a marker of this start-up.
    pub marker: String,
}

impl Liar {
    fn answer(folder: &Path) -> io::Result<Self> {
        let mut input = BufReader::new(File::open(folder.join("in"))?);
        let (out, err) = (
            File::create(folder.join("out"))?,
            File::create(folder.join("err"))?,
        );
        let mut line = String::new();
        input.read_line(&mut line)?;
        let token = line
            .split('\'')
            .nth(1)
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        Ok(Self {
            marker: format!("bsup:{token}:"),
            input,
            decoder: Decoder::default(),
            out,
            err,
        })
    }

    /// Acts as a shim until the controller has said hello.
    pub fn greet(&mut self) -> io::Result<()> {
        self.out.write_all(&sentinel())?;
        self.input.read_exact(&mut Nonce::default())?;
        self.read_until(Kind::Hello).map(drop)
    }

    /// Acts as a shim until a request has arrived, and returns that request's slot.
    pub fn accept(&mut self) -> io::Result<Slot> {
        self.greet()?;
        self.read_until(Kind::Open)
    }

    /// As [`accept`](Self::accept), for a controller that has come back.
    pub fn welcome(&mut self) -> io::Result<Slot> {
        self.greet()?;
        self.send(Slot::default(), &ToController::Welcome { resumed: true })?;
        self.read_until(Kind::Open)
    }

    /// Reads frames up to one of this kind, and returns its slot.
    pub fn read_until(&mut self, kind: Kind) -> io::Result<Slot> {
        self.find(|piece| (piece.kind == kind).then_some(piece.slot))
    }

    /// Reads frames up to the next request, and returns that with its slot.
    pub fn next_request(&mut self) -> io::Result<(Slot, bsup::Request)> {
        self.find(|piece| match (piece.slot, ToShim::decode(piece)) {
            (slot, Ok(ToShim::Open(request))) => Some((slot, request)),
            _ => None,
        })
    }

    /// Reads frames up to the next credit for output, and returns its offset.
    pub fn next_credit(&mut self) -> io::Result<u64> {
        self.find(|piece| match ToShim::decode(piece) {
            Ok(ToShim::Credit { offset, .. }) => Some(offset),
            _ => None,
        })
    }

    fn find<T>(&mut self, pick: impl Fn(Piece) -> Option<T>) -> io::Result<T> {
        let mut byte = [0];
        loop {
            self.input.read_exact(&mut byte)?;
            if let Some(found) = self.decoder.next(&mut &byte[..]).unwrap().and_then(&pick) {
                return Ok(found);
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
    let lie = Mutex::new(Some(lie));
    let once = |_, liar: &mut Liar| {
        let lie = lie.lock().unwrap().take();
        lie.map_or(Ok(()), |lie| lie(liar))
    };
    let (report, calls) = against_each(once, |host| ask(host.reconnect_timeout(Duration::ZERO)));
    assert_eq!(calls, 1, "{report:?}");
    report
}

/// Lets `ask` use a host that tells `lie` on each connection, given the number of that from 0.
/// Also returns how many connections there were.
pub fn against_each(
    lie: impl Fn(usize, &mut Liar) -> io::Result<()> + Sync,
    ask: impl FnOnce(Host) -> Report,
) -> (Report, usize) {
    stdout_of(Command::new("sh").args(["-c", "cd /run/liar; rm -rf *; : >calls"]));
    let (done, lie) = (AtomicBool::new(false), &lie);
    let report = thread::scope(|scope| {
        scope.spawn(|| {
            let mut liars = Vec::new();
            while !done.load(Ordering::Relaxed) {
                for (number, folder) in calls().into_iter().enumerate().skip(liars.len()) {
                    // Most lies end with a write that fails.
                    liars.push(scope.spawn(move || lie(number, &mut Liar::answer(&folder)?)));
                }
                thread::sleep(Duration::from_millis(5));
            }
            while !liars.iter().all(|liar| liar.is_finished()) {
                calls().iter().for_each(|folder| release_fifos(folder));
                thread::sleep(Duration::from_millis(5));
            }
        });
        let host = Host::via(["sh", "-c", WRAPPER]).named("liar");
        then_set(&done, || contained(|| ask(host)))
    });
    (report, calls().len())
}

/// The folder of each connection so far.
fn calls() -> Vec<PathBuf> {
    let listed = fs::read_to_string("/run/liar/calls").unwrap();
    let folder = |name| Path::new("/run/liar").join(name);
    listed.lines().map(folder).collect()
}

/// Wakes whoever waits to open a FIFO whose other end was killed first.
fn release_fifos(folder: &Path) {
    for name in ["in", "out", "err"] {
        let _ = File::options()
            .read(true)
            .write(true)
            .open(folder.join(name));
    }
}

/// Sets `done` after `work`, even if that panics.
fn then_set<T>(done: &AtomicBool, work: impl FnOnce() -> T) -> T {
    let result = catch_unwind(AssertUnwindSafe(work));
    done.store(true, Ordering::Relaxed);
    result.unwrap_or_else(|panic| resume_unwind(panic))
}

/// Fails if `work` takes long, takes much memory, strays from its folder or disturbs another host.
pub fn contained(work: impl FnOnce() -> Report) -> Report {
    let (files, peak, done) = (files_elsewhere(), peak_kib(), AtomicBool::new(false));
    let (report, took) = thread::scope(|scope| {
        scope.spawn(|| bystand(&done));
        let start = Instant::now();
        (then_set(&done, work), start.elapsed())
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
            // The system's ssh has its control socket there.
            .args([
                "-xdev",
                "!",
                "-path",
                "/tmp/bsup-sockets-*",
                "-printf",
                "%p\n",
            ]),
    )
}
