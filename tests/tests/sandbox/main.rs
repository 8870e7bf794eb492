//! The container sandbox, against the real Docker engine and against stub runtimes.

mod cli;
mod confinement;
mod endings;
mod engine;
mod library;
mod podman;
mod refusals;
