//! Tells the build script of bsup-host where these sources are.

fn main() {
    println!("cargo::metadata=sources={}", env!("CARGO_MANIFEST_DIR"));
    println!("cargo::rerun-if-changed=build.rs");
}
