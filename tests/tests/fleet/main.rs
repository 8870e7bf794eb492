//! Many hosts: pacing, steps, checks and retries, then real servers, containers and gateways.

mod containers;
mod rollouts;
mod scale;
#[path = "../cli/support.rs"]
mod support;
mod tree;
