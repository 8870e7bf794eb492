//! The `bsupctl` program, and what it asks of the C runtime.

fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    glibc::use_one_heap();
    bsupctl::main()
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
mod glibc {
    use std::ffi::c_int;

    const M_ARENA_MAX: c_int = -8;

    // SAFETY: this is glibc's `mallopt`, which takes two numbers and refuses any that it can't use.
    unsafe extern "C" {
        safe fn mallopt(option: c_int, value: c_int) -> c_int;
    }

    // A release archive links GCC's unwinder in. Loading its shared library costs more at each start.
    #[cfg(feature = "vendored-openssl")]
    #[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
    unsafe extern "C" {}

    /// malloc would give threads up to eight heaps for each core, and no heap can use what another
    /// has freed. Our threads mostly wait, so they gain nothing by that.
    pub fn use_one_heap() {
        mallopt(M_ARENA_MAX, 1);
    }
}
