//! A distant address, where each packet is delayed.
//!
//! A [`Relay`](bsup_tests::Relay) ends TCP at once on both sides, and so hides slow start and the
//! kernel's socket buffers. Those matter for bulk data, so this delays the packets themselves. It is
//! a mirror: what is sent to the address comes back as if from there, to this machine's own server.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::thread;
use std::time::{Duration, Instant};

use bsup_tests::{World, stdout_of, wait_until};

pub const ADDRESS: &str = "192.0.2.2";
const OWN_ADDRESS: &str = "192.0.2.1";
const DEVICE: &str = "far";

/// Ethernet's. Slow start counts packets, so larger ones would shorten it.
const PACKET_BYTES: usize = 1500;

/// Linux's default for the largest send buffer of a TCP socket.
pub const USUAL_BUFFER_MIB: usize = 4;

/// [`ADDRESS`] answers until this is dropped.
pub struct Far<'a>(&'a World);

impl<'a> Far<'a> {
    pub fn new(world: &'a World, round_trip: Duration) -> Self {
        let device = Arc::new(world.as_root(create_device).unwrap());
        let this = Self(world);
        this.ip(&format!(
            "address add {OWN_ADDRESS} peer {ADDRESS} dev {DEVICE}"
        ));
        // The queue holds a whole window, so that no packet is lost while our thread waits for a CPU.
        this.ip(&format!(
            "link set {DEVICE} mtu {PACKET_BYTES} txqueuelen 20000 up"
        ));
        // This is Linux's usual choice, whatever this machine's is.
        this.ip(&format!(
            "route replace {ADDRESS} dev {DEVICE} congctl cubic"
        ));

        let (sender, arrivals) = channel();
        let source = Arc::clone(&device);
        thread::spawn(move || {
            let mut buffer = [0; PACKET_BYTES];
            // Reading fails once the device has been deleted.
            while let Ok(count) = (&*source).read(&mut buffer) {
                _ = sender.send((Instant::now(), buffer[..count].to_vec()));
            }
        });
        thread::spawn(move || {
            for (arrived, mut packet) in arrivals {
                thread::sleep((round_trip / 2).saturating_sub(arrived.elapsed()));
                if packet[0] >> 4 == 4 {
                    // This swaps IPv4's source and destination, which changes no checksum.
                    packet[12..20].rotate_left(4);
                    _ = (&*device).write(&packet);
                }
            }
        });
        this
    }

    /// Sets the most that a TCP socket may hold unacknowledged, for each socket in this world.
    pub fn limit_send_buffers(&self, mib: usize) {
        let sizes = format!("4096 16384 {}", mib << 20);
        let set = || fs::write("/proc/sys/net/ipv4/tcp_wmem", sizes);
        self.0.as_root(set).unwrap();
    }

    fn ip(&self, words: &str) {
        self.0
            .as_root(|| stdout_of(Command::new("ip").args(words.split(' '))));
    }
}

impl Drop for Far<'_> {
    fn drop(&mut self) {
        // A login whose last packets were lost would stay for good.
        let mut open = Command::new("ss");
        open.args(["-Htn", "state", "established", "dst", ADDRESS]);
        wait_until("the logins to end", || stdout_of(&mut open).is_empty());
        self.ip(&format!("link delete {DEVICE}"));
    }
}

/// Makes a TUN device. Each read of the file gives one packet, and each write delivers one.
#[allow(unsafe_code)]
fn create_device() -> io::Result<File> {
    let file = File::options()
        .read(true)
        .write(true)
        .open("/dev/net/tun")?;
    let ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    let mut request = libc::ifreq {
        ifr_name: std::array::from_fn(|at| *DEVICE.as_bytes().get(at).unwrap_or(&0) as _),
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_flags },
    };
    // SAFETY: TUNSETIFF reads and writes one `ifreq`, which lives for the whole call.
    match unsafe { libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &raw mut request) } {
        0 => Ok(file),
        _ => Err(io::Error::last_os_error()),
    }
}
