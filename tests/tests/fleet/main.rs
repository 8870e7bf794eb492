//! Many hosts: pacing, steps, checks and retries, then real servers, containers and gateways.

mod containers;
mod docker_hosts;
#[allow(dead_code, reason = "the sandbox's tests use the rest")]
#[path = "../sandbox/engine.rs"]
mod engine;
mod haproxy;
mod library;
mod logins;
mod queues;
mod releases;
mod rollouts;
mod sandboxes;
mod scale;
mod steps;
#[path = "../cli/support.rs"]
mod support;
mod tree;
