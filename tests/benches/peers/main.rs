//! Times bsup beside its peers, over real sshd and sudo. `tests/bench` runs it.

mod broker;
mod bulk;
mod cold;
mod far;
mod features;
mod fleet;
mod local;
mod network;
mod race;
mod ratios;
mod release;
mod sandbox;
mod sync;
mod tools;
mod warm;
mod wide;

use std::process::Command;
use std::time::Duration;

use bsup_tests::{Relay, Rig, Server, World, stdout_of};
use rustix::mount::MountFlags;

const ROUND_TRIP: Duration = Duration::from_millis(20);

/// Only a run of the whole benchmark draws it.
const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/speed.svg");

/// The server that every contestant logs in to, directly or through a delay.
struct Stage<'a> {
    world: &'a World,
    server: Server,
    distant: Relay,
}

impl Stage<'_> {
    /// Each network's name and port.
    fn networks(&self) -> [(&'static str, u16); 2] {
        [
            ("loopback", self.server.port()),
            ("20 ms", self.distant.port()),
        ]
    }

    /// Addresses that all lead to the server. The first thousand are in known_hosts.
    fn addresses(count: usize) -> Vec<String> {
        (0..count)
            .map(|n| format!("127.0.{}.{}", 1 + n / 250, 1 + n % 250))
            .collect()
    }

    /// Lists `count` hosts at `port` in a file, adds them to known_hosts, and returns the file's path.
    fn hostfile(&self, count: usize, port: u16) -> &'static str {
        let addresses = Self::addresses(count);
        self.trust(&addresses, port);
        let hosts = addresses.iter().map(|it| format!("{it}:{port}\n"));
        std::fs::write("/tmp/hostfile", String::from_iter(hosts)).unwrap();
        "/tmp/hostfile"
    }

    /// Adds the server's key to known_hosts, for each address at `port`.
    fn trust(&self, addresses: &[String], port: u16) {
        let key = &self.server.public_keys()[0];
        let path = race::home().join(".ssh/known_hosts");
        let mut known = std::fs::read_to_string(&path).unwrap();
        for address in addresses {
            known += &match port {
                22 => format!("{address} {key}\n"),
                _ => format!("[{address}]:{port} {key}\n"),
            };
        }
        std::fs::write(path, known).unwrap();
    }
}

type Section = fn(&Stage);

fn main() {
    let wanted = std::env::var("BSUP_BENCH").unwrap_or_default();
    // It needs a world that can reach the Docker engine.
    if wanted == "sandbox" {
        return sandbox::run();
    }
    Rig::real()
        .bsupctl()
        .time_limit(Duration::from_secs(1800))
        .run(|world| {
            // One key exchange, under both its names. Only pyinfra lacks the first cipher.
            let config = "KexAlgorithms curve25519-sha256,curve25519-sha256@libssh.org\n\
            Ciphers chacha20-poly1305@openssh.com,aes128-ctr\nMaxStartups 2000";
            let server = world.sshd().port(22).config(config).start();
            let distant = world.relay(server.port());
            distant.delay(ROUND_TRIP);

            // Data lies in memory, so that no disk sets the pace.
            world.mount_tmpfs("/mnt", MountFlags::empty(), "mode=1777");
            let stage = Stage {
                world,
                server,
                distant,
            };
            stage.hostfile(1000, stage.server.port());
            stage.trust(&[far::ADDRESS.into()], stage.server.port());
            let sections: &[(&str, Section)] = &[
                ("versions", versions),
                ("warm", warm::run),
                ("broker", broker::run),
                ("cold", cold::run),
                ("fleet", fleet::run),
                ("bulk", bulk::run),
                ("sync", sync::run),
                ("network", network::run),
                ("local", local::wrappers),
                ("deadline", local::deadlines),
                ("features", features::run),
                ("wide", wide::run),
                ("release", release::run),
                ("thousands", fleet::thousands),
                ("idle", broker::thousand_idle),
                ("million", sync::million),
                ("tools", tools::run),
            ];

            for &(name, section) in sections {
                let by_default = wanted.is_empty()
                    && !matches!(name, "thousands" | "idle" | "million" | "tools");
                if by_default || wanted.split(' ').any(|word| word == name) {
                    let ((), time) = race::timed(|| section(&stage));
                    eprintln!("\n({name} took {} s)", time.as_secs());
                }
            }
            ratios::print();
            if wanted.is_empty() {
                world.write(CHART, ratios::chart(), 0o644);
            }
        });
}

fn versions(_: &Stage) {
    let script = "grep -m1 'model name' /proc/cpuinfo; nproc; uname -r; \
        dpkg-query -W openssh-server sudo pssh clustershell tini coreutils";
    println!("{}", stdout_of(Command::new("sh").args(["-c", script])));
    println!("{}", stdout_of(&mut race::python(&["versions"])));
}
