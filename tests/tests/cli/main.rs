//! `bsupctl` as a person or a script meets it.

mod batch;
mod files;
mod hosts;
mod input;
mod output;
mod report;
mod requests;
mod retry;
mod run;
mod signals;
mod storage;
pub(crate) mod support;
mod upkeep;
