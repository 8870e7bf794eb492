//! The shims that can be placed, one for each CPU.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bsup::Cpu;
use bytes::Bytes;

use crate::report::{ErrorKind, Failure, Remedy, quoted};

type Embedded = &'static [(Cpu, &'static str, &'static [u8])];
const EMBEDDED: Embedded = include!(concat!(env!("OUT_DIR"), "/bsup.rs"));
const EMBEDDED_COPIERS: Embedded = include!(concat!(env!("OUT_DIR"), "/bsup-copier.rs"));

/// What a CPU is called.
pub(crate) struct Names {
    /// By us, in messages and file names.
    pub(crate) ours: &'static str,
    /// By `uname -m`, as a shell pattern.
    pub(super) uname: &'static str,
    /// By Rust.
    rust: &'static str,
    /// By `rustup target add`.
    target: &'static str,
    /// In an ELF header.
    elf: u16,
}

impl Names {
    fn is_called(&self, name: &str) -> bool {
        name == self.ours || self.ours == "armv7" && matches!(name, "armv7l" | "armv8l")
    }
}

pub(crate) fn names(cpu: Cpu) -> Names {
    let (ours, uname, rust, elf) = match cpu {
        Cpu::X86_64 => ("x86_64", "x86_64", "x86_64", 62),
        Cpu::Aarch64 => ("aarch64", "aarch64", "aarch64", 183),
        Cpu::Armv7 => ("armv7", "armv[78]l", "arm", 40),
        Cpu::Riscv64 => ("riscv64", "riscv64", "riscv64", 243),
    };
    let target = match cpu {
        Cpu::X86_64 => "x86_64-unknown-linux-gnu",
        Cpu::Aarch64 => "aarch64-unknown-linux-gnu",
        Cpu::Armv7 => "armv7-unknown-linux-gnueabihf",
        Cpu::Riscv64 => "riscv64gc-unknown-linux-gnu",
    };
    Names {
        ours,
        uname,
        rust,
        target,
        elf,
    }
}

pub(super) fn own_cpu() -> Option<Cpu> {
    Cpu::ALL
        .iter()
        .copied()
        .find(|&cpu| names(cpu).rust == std::env::consts::ARCH)
}

#[derive(Clone)]
pub(super) struct Shim {
    pub(super) cpu: Cpu,
    pub(super) sha256: String,
    pub(super) image: Bytes,
}

/// The shims that a [`Host`](crate::Host) can place. The default is those embedded in this build:
/// one for each Linux target that the Rust toolchain had. Beside each is the copier, which a
/// [sync](crate::Host::sync) places when it first needs it.
#[derive(Clone)]
pub struct Shims(pub(super) Arc<[Shim]>, Arc<[Shim]>);

impl Default for Shims {
    fn default() -> Self {
        let shim = |&(cpu, sha256, image): &(Cpu, &str, &'static [u8])| Shim {
            cpu,
            sha256: sha256.into(),
            image: Bytes::from_static(image),
        };
        let [shims, copiers] = [EMBEDDED, EMBEDDED_COPIERS].map(|it| it.iter().map(shim).collect());
        Self(shims, copiers)
    }
}

impl Shims {
    /// The embedded shims, and ahead of them those in `folder` that are named `bsup-x86_64`,
    /// `bsup-aarch64`, `bsup-armv7` or `bsup-riscv64`. Copiers are named like `bsup-copier-armv7`.
    pub fn with_folder(folder: impl AsRef<Path>) -> Result<Self, Failure> {
        let (folder, Self(shims, copiers)) = (folder.as_ref(), Self::default());
        let found = Self::read(folder, "bsup")?;
        if found.is_empty() {
            let reason = format!(
                "{folder:?} holds no shim, such as bsup-aarch64; name the shims folder of a release archive"
            );
            return Err(Failure::new(ErrorKind::Placement, reason));
        }
        let merged = |found: Vec<Shim>, embedded: Arc<[Shim]>| {
            let is_missing = |own: &&Shim| found.iter().all(|shim| shim.cpu != own.cpu);
            found
                .iter()
                .chain(embedded.iter().filter(is_missing))
                .cloned()
                .collect()
        };
        Ok(Self(
            merged(found, shims),
            merged(Self::read(folder, "bsup-copier")?, copiers),
        ))
    }

    /// The copiers, as if they were the shims to place.
    pub(crate) fn copiers(&self) -> Self {
        Self(Arc::clone(&self.1), Arc::default())
    }

    /// The builds of `program` that are in `folder`.
    fn read(folder: &Path, program: &str) -> Result<Vec<Shim>, Failure> {
        let unusable = |reason: String| Failure::new(ErrorKind::Placement, reason);
        let mut shims = Vec::new();
        for &cpu in Cpu::ALL {
            let Names { ours, elf, .. } = names(cpu);
            let path = folder.join(format!("{program}-{ours}"));
            let image = match std::fs::read(&path) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                read => read.map_err(|error| {
                    unusable(format!(
                        "can't read {path:?}: {error}; check its permissions"
                    ))
                })?,
            };
            if !image.starts_with(b"\x7fELF") || image.get(18..20) != Some(&elf.to_le_bytes()) {
                return Err(unusable(format!(
                    "{path:?} is not a program for {ours}; take it from a release archive"
                )));
            }
            let sha256 = hmac_sha256::Hash::hash(&image)
                .map(|byte| format!("{byte:02x}"))
                .concat();
            shims.push(Shim {
                cpu,
                sha256,
                image: image.into(),
            });
        }
        Ok(shims)
    }

    /// Each shim's CPU, such as `x86_64`, and its bytes.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &[u8])> {
        self.0
            .iter()
            .map(|shim| (names(shim.cpu).ours, &*shim.image))
    }

    pub(crate) fn image(&self, cpu: Cpu) -> Result<Bytes, Failure> {
        let shim = self.0.iter().find(|shim| shim.cpu == cpu);
        shim.map(|shim| shim.image.clone())
            .ok_or_else(|| no_shim_for(names(cpu).ours))
    }
}

pub(super) fn no_shim_for(cpu: &str) -> Failure {
    let mut known = Cpu::ALL.iter().copied().map(names);
    let reason = match known.find(|known| known.is_called(cpu)) {
        Some(Names { target, .. }) => format!(
            "this build has no shim for its CPU, {cpu}; {}, or run `rustup target add {target}` \
             and build again",
            Remedy::ShimFolder
        ),
        None => format!(
            "there is no shim for its CPU, {}, only for x86_64, aarch64, armv7 and riscv64; use plain \
             ssh for this host",
            quoted(cpu.as_bytes())
        ),
    };
    Failure::new(ErrorKind::Unsupported, reason)
}

impl fmt::Debug for Shims {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.iter().map(|(cpu, _)| cpu))
            .finish()
    }
}
