//! Ansible inventories, in INI, YAML and JSON.
#![no_main]

use bsup_fuzz::{assert_folds, assert_inert, saved};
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
    assert_folds(&selection);
    selection.notes().iter().for_each(|note| assert_inert(note));
});
