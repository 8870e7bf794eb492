//! Many hosts: pacing, steps, checks and retries, then real servers, containers and gateways.

mod containers;
mod library;
mod queues;
mod rollouts;
mod scale;
mod steps;
#[path = "../cli/support.rs"]
mod support;
mod tree;
