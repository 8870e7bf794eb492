//! What a run does, on every identity and transport.

mod asynchronous;
mod audit;
mod chains;
mod child;
mod connection;
mod controller;
mod environment;
mod executor;
mod files;
mod files_replaced;
mod handover;
mod leftovers;
mod outcomes;
mod receipts;
mod reconnecting;
mod resources;
mod secrets;
mod shim;
mod stopping;
mod streams;
mod sudo;
mod support;
