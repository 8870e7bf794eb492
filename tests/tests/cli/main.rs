//! `bsupctl` as a person or a script meets it.

mod batch;
mod files;
mod hosts;
mod output;
mod report;
mod run;
mod signals;
mod support;
mod upkeep;
