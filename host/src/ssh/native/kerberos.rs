//! Whether ssh could log in with GSSAPI, which libssh2 can't.
//!
//! Many systems switch GSSAPI on for everyone, so ssh_config alone does not tell.

use std::env::var_os;
use std::path::Path;
use std::process::Command;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Ticket {
    Held,
    Absent,
    /// Kerberos is configured, and may keep tickets where only its own tools can look.
    Unknown,
}

pub(super) fn look_for_ticket() -> Ticket {
    // With a client keytab, the GSSAPI library fetches a ticket by itself.
    if var_os("KRB5_CLIENT_KTNAME").is_some() {
        return Ticket::Held;
    }
    let usual_cache = format!("/tmp/krb5cc_{}", rustix::process::getuid().as_raw());
    let has_cache = var_os("KRB5CCNAME").is_some() || Path::new(&usual_cache).exists();
    let is_configured = var_os("KRB5_CONFIG").is_some() || Path::new("/etc/krb5.conf").exists();
    if !has_cache && !is_configured {
        return Ticket::Absent;
    }
    match Command::new("klist").arg("-s").output() {
        Ok(listing) if listing.status.success() => Ticket::Held,
        Ok(_) => Ticket::Absent,
        Err(_) if has_cache => Ticket::Held,
        Err(_) => Ticket::Unknown,
    }
}
