//! Ansible inventories, in INI, YAML and JSON.
#![no_main]

use bsup_fuzz::{assert_inert, names, saved};
use bsup_host::targets::{Inventory, Selection};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let inventory = match Inventory::read(&saved(bytes)) {
        Ok(inventory) => inventory,
        Err(error) => return assert_inert(&error.to_string()),
    };
    let mut selection = Selection::from_inventory(inventory);
    for group in ["web", "all"] {
        if let Err(error) = selection.add_group(group) {
            assert_inert(&error.to_string());
        }
    }
    // A folded list of an inventory's names may select them only with that inventory.
    names(&selection);
    selection.notes().iter().for_each(|note| assert_inert(note));
});
