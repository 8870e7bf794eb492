//! The wire format between a controller and the `bsup` supervisor.
#![no_std]
