//! Adds the supervisor's linker script, and tells the build script of bsup-host where we are.

fn main() {
    let sources = std::env::var("CARGO_MANIFEST_DIR").expect("cargo sets it");
    println!("cargo::rustc-link-arg-bins=--script={sources}/link.ld");
    println!("cargo::metadata=sources={sources}");
    // The whole path makes cargo run this again once the checkout has been moved or copied.
    println!("cargo::rerun-if-changed={sources}/link.ld");
}
