//! Linux keeps credentials by thread, so a test can be unprivileged while the rig is not.
//!
//! Threads and programs that a thread starts get its credentials.

use rustix::process::{DumpableBehavior, Gid, Uid, set_dumpable_behavior};
use rustix::thread::{
    CapabilitySet, capabilities, configure_capability_in_ambient_set, set_capabilities,
    set_thread_groups, set_thread_res_gid, set_thread_res_uid,
};

use crate::accounts::OPERATOR_ID;

/// Makes this thread the operator. Programs that it starts have no way back.
pub(crate) fn lower(real: bool) {
    if real {
        set_thread_groups(&[Gid::from_raw(OPERATOR_ID)]).unwrap();
        switch_to(OPERATOR_ID);
    } else {
        grant(CapabilitySet::empty());
    }
}

/// Undoes [`lower`] for this thread.
pub(crate) fn raise(real: bool) {
    if real {
        switch_to(0);
        set_thread_groups(&[]).unwrap();
    } else {
        grant(capabilities(None).unwrap().permitted);
        for capability in [CapabilitySet::SYS_ADMIN, CapabilitySet::DAC_OVERRIDE] {
            configure_capability_in_ambient_set(capability, true).unwrap();
        }
    }
}

/// The saved ids stay root's, until an `execve` overwrites them.
fn switch_to(id: u32) {
    set_thread_res_gid(Gid::from_raw(id), Gid::from_raw(id), Gid::ROOT).unwrap();
    set_thread_res_uid(Uid::from_raw(id), Uid::from_raw(id), Uid::ROOT).unwrap();
    // A change of uid hands `/proc/self` to root, which no ordinary caller has to live with.
    set_dumpable_behavior(DumpableBehavior::Dumpable).unwrap();
}

fn grant(granted: CapabilitySet) {
    let mut sets = capabilities(None).unwrap();
    (sets.effective, sets.inheritable) = (granted, granted);
    set_capabilities(None, sets).unwrap();
}
