//! The subcommands. Each is its flags and a `run` method that gives the exit code.

pub mod attach;
pub mod batch;
pub mod broker;
pub mod doctor;
pub mod files;
pub mod generate;
pub mod hosts;
pub mod jobs;
pub mod push;
mod reach;
pub mod report;
pub mod run;
pub mod saferun;
pub mod sandbox;
pub mod ssh;
pub mod sync;
