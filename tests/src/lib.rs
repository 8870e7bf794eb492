//! The rig that end-to-end tests run in.
//!
//! [`Rig::run`] starts the test again in a [`World`]: private PID, mount, network and host-name
//! namespaces with their own accounts, `/etc`, homes and `/tmp`, over a read-only view of the
//! machine. The test fails if it outlasts its time limit or leaks a process, thread or descriptor.
//! It runs as the unprivileged account `operator`, which may use sudo without a password.
//!
//! ```no_run
//! use std::process::Command;
//! use bsup_tests::{Rig, stdout_of};
//!
//! // In a `#[test]` with `#[ignore = "needs tests/run"]`:
//! Rig::real().run(|world| {
//!     let server = world.sshd().config("MaxSessions 1").start();
//!     let relay = world.relay(server.port());
//!     let mut ssh = Command::new("ssh");
//!     ssh.args(["-p", &relay.port().to_string(), "127.0.0.1", "sudo -n id -un"]);
//!     assert_eq!(stdout_of(&mut ssh), "root\n");
//! });
//! ```
//!
//! [`on_pairs!`] runs one function over many identities and transports, each as a test of its own.
//!
//! | A test that needs | Starts with | And is marked |
//! |---|---|---|
//! | nothing | [`Rig::stub`] | |
//! | real servers, sudo or separate uids | [`Rig::real`] | `#[ignore = "needs tests/run"]` |
//! | the Docker engine | [`Rig::docker`] | the same, with `docker` in its name |
//! | minutes, or a large download | either | the same, with `on_request` in its name |

mod accounts;
mod files;
mod isolate;
mod leaks;
mod network;
mod pair;
mod privilege;
mod process;
mod relay;
mod server;
mod target;
mod world;

pub use accounts::{ACCOUNT, Account, OPERATOR, PASSWORD, Sudo};
pub use isolate::Rig;
pub use pair::{Pair, Route};
pub use process::{PATIENCE, Process, Usage, stdout_of, wait_until};
pub use relay::{Direction, Fault, Relay};
pub use server::{Server, Sshd};
pub use target::{SHARED, Target};
pub use world::World;

#[cfg(doctest)]
#[doc = include_str!("../../docs/library.md")]
struct LibraryManual;
