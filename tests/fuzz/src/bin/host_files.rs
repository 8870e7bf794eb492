//! Host files.
#![no_main]

use bsup_fuzz::{assert_folds, assert_inert, saved};
use bsup_host::targets::Selection;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // With a slash, an include could read any file of this machine.
    if bytes.contains(&b'/') && bytes.contains(&b'#') {
        return;
    }
    let mut selection = Selection::new();
    match selection.add_host_file(&saved(bytes)) {
        Ok(()) => assert_folds(&selection),
        Err(error) => assert_inert(&error.to_string()),
    }
});
