//! The tests of `cli`, again. The rig sets `BSUP_PERSIST` for a program with this name.

#[path = "cli/main.rs"]
mod cli;

use cli::support;
