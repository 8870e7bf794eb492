//! The `bsupctl` program.

fn main() -> std::process::ExitCode {
    bsupctl::main()
}
