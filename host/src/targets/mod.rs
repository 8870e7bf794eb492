//! Choosing hosts.
