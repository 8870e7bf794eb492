//! The shims of a release, each on its own CPU. `.ci/steps/other-cpus` builds one and runs these.

mod booted;
mod copier;
mod emulated;

use std::path::PathBuf;

use bsup_host::Shims;

/// A path that the script passes in.
fn given(variable: &str) -> PathBuf {
    let path = std::env::var_os(variable);
    path.expect("run this through .ci/steps/other-cpus").into()
}

fn shim_folder() -> PathBuf {
    given("BSUP_RELEASE").join("share/bsup/shims")
}

fn released_shims() -> Shims {
    Shims::with_folder(shim_folder()).unwrap()
}

#[test]
fn every_released_shim_fits_in_ninety_six_kibibytes() {
    for (cpu, image) in released_shims().iter() {
        assert!(image.len() <= 96 << 10, "{cpu}: {} bytes", image.len());
    }
}
