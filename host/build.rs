//! Builds a shim and a copier for each Linux CPU that the toolchain has, and embeds each with its hash.

use std::env;
use std::error::Error;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Each CPU's name in `bsup::Cpu`, and the targets that can build its shim. No libc is linked.
const TARGETS: [(&str, [&str; 2]); 4] = [
    (
        "X86_64",
        ["x86_64-unknown-linux-gnu", "x86_64-unknown-linux-musl"],
    ),
    (
        "Aarch64",
        ["aarch64-unknown-linux-gnu", "aarch64-unknown-linux-musl"],
    ),
    (
        "Armv7",
        [
            "armv7-unknown-linux-gnueabihf",
            "armv7-unknown-linux-musleabihf",
        ],
    ),
    (
        "Riscv64",
        [
            "riscv64gc-unknown-linux-gnu",
            "riscv64gc-unknown-linux-musl",
        ],
    ),
];

/// The value of `BSUP_SHIM_RUSTC` that asks for no shims, as a lint has no use for them.
const NO_COMPILER: &str = "none";

/// A program that runs on targets.
struct Program {
    name: &'static str,
    feature: &'static str,
    optimisation: &'static str,
    is_wanted: bool,
}

const PROGRAMS: [Program; 2] = [
    Program {
        name: "bsup",
        feature: "supervisor",
        optimisation: "z",
        is_wanted: true,
    },
    // It hashes every byte that it copies, so it gives up a little size for speed.
    Program {
        name: "bsup-copier",
        feature: "copier",
        optimisation: "s",
        is_wanted: cfg!(feature = "sync"),
    },
];

fn main() -> Result<(), Box<dyn Error>> {
    let sources = PathBuf::from(env::var("DEP_BSUP_SOURCES")?);
    let out = PathBuf::from(env::var("OUT_DIR")?);
    println!("cargo::rerun-if-env-changed=BSUP_SHIM_RUSTC");
    let rustc = env::var("BSUP_SHIM_RUSTC").or_else(|_| env::var("RUSTC"))?;
    for watched in ["src", "build.rs", "Cargo.toml", "rustflags", "link.ld"] {
        println!(
            "cargo::rerun-if-changed={}",
            sources.join(watched).display()
        );
    }
    let targets = match rustc.as_str() {
        NO_COMPILER => Vec::new(),
        rustc => installed_targets(rustc)?,
    };
    if targets.is_empty() && rustc != NO_COMPILER {
        println!(
            "cargo::warning=this build embeds no shim, since {rustc} has no Linux target; run \
             `rustup target add x86_64-unknown-linux-gnu aarch64-unknown-linux-gnu` and build again"
        );
    }

    for program in PROGRAMS {
        let mut table = String::from("&[");
        if program.is_wanted {
            for (cpu, target) in &targets {
                // A release archive takes them from here, under the names that `--shim-dir` reads.
                let image = out.join(format!("{}-{}", program.name, cpu.to_lowercase()));
                std::fs::copy(build(&program, &rustc, &sources, target, &out)?, &image)?;
                let hash = hmac_sha256::Hash::hash(&std::fs::read(&image)?)
                    .map(|byte| format!("{byte:02x}"))
                    .concat();
                write!(
                    table,
                    "(Cpu::{cpu}, \"{hash}\", include_bytes!({image:?})),"
                )?;
            }
        }
        std::fs::write(out.join(format!("{}.rs", program.name)), table + "]")?;
    }
    Ok(())
}

/// Each CPU that `rustc` can build for, with the target to use.
fn installed_targets(rustc: &str) -> Result<Vec<(&'static str, &'static str)>, Box<dyn Error>> {
    let sysroot = Command::new(rustc).args(["--print", "sysroot"]).output();
    let sysroot = sysroot.map_err(|error| format!("can't run {rustc}: {error}"))?;
    let libraries = Path::new(String::from_utf8(sysroot.stdout)?.trim_end()).join("lib/rustlib");
    // `rustup target add` makes a folder here.
    println!("cargo::rerun-if-changed={}", libraries.display());
    let is_installed = |target: &&str| libraries.join(target).join("lib").is_dir();
    let found = TARGETS.map(|(cpu, targets)| Some((cpu, targets.into_iter().find(is_installed)?)));
    Ok(found.into_iter().flatten().collect())
}

/// The same sources and toolchain give the same bytes, whatever the outer build's settings.
fn build(
    program: &Program,
    rustc: &str,
    sources: &Path,
    target: &str,
    out: &Path,
) -> Result<PathBuf, Box<dyn Error>> {
    let flags = std::fs::read_to_string(sources.join("rustflags"))?;
    let flags = flags.lines().filter(|line| !line.starts_with('#'));
    // musl's targets would add its start-up files. Some other targets refuse the flag.
    let flags = flags.chain(
        target
            .contains("musl")
            .then_some("-Clink-self-contained=no"),
    );
    // Thumb code is 28% smaller, and every ARMv7 CPU runs it.
    let flags = flags.chain(
        target
            .starts_with("armv7")
            .then_some("-Ctarget-feature=+thumb-mode"),
    );
    let mut build = escargot::CargoBuild::new()
        .manifest_path(sources.join("Cargo.toml"))
        .package("bsup")
        .bin(program.name)
        .features(program.feature)
        .arg("--locked")
        .release()
        .target(target)
        .target_dir(out.join("shim"))
        // The outer build holds the lock on any folder that the user has configured.
        .env("CARGO_BUILD_BUILD_DIR", out.join("shim"))
        .env("RUSTC", rustc)
        // Under clippy, this would lint the shim in place of compiling it.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env(
            "CARGO_ENCODED_RUSTFLAGS",
            flags.collect::<Vec<_>>().join("\x1f"),
        )
        .env("CARGO_INCREMENTAL", "0");
    // A packaged crate has no workspace to take a profile from.
    for (key, value) in [
        ("OPT_LEVEL", program.optimisation),
        ("LTO", "fat"),
        ("CODEGEN_UNITS", "1"),
        ("PANIC", "abort"),
        ("STRIP", "true"),
        ("DEBUG", "false"),
        ("DEBUG_ASSERTIONS", "false"),
        ("OVERFLOW_CHECKS", "false"),
    ] {
        build = build.env(format!("CARGO_PROFILE_RELEASE_{key}"), value);
    }
    Ok(build.run()?.path().to_owned())
}
