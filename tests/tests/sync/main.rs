//! Copies of trees: `sync`, and a `get` of folders and wildcards.

mod command_line;
mod fetching;
mod interruptions;
mod lying;
mod puts;
mod random;
mod rules;
#[path = "../cli/support.rs"]
mod shell;
mod support;
mod watching;
