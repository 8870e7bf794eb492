//! Jobs through `bsupctl`: work that outlasts its connection or its controller, and coming back to it.

mod batch;
mod detach;
#[path = "../fleet/docker_hosts.rs"]
mod docker_hosts;
mod history;
mod library;
mod lost;
mod names;
mod packages;
mod remote;
mod results;
mod retry;
#[path = "../cli/support.rs"]
mod support;
