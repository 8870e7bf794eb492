//! Lists of hosts with ranges, and folding them again.
#![no_main]

use bsup_fuzz::{assert_folds, assert_inert};
use bsup_host::targets::Selection;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let (list, excluded) = text.split_once('\n').unwrap_or((text, ""));
    let mut selection = Selection::new();
    match selection
        .add_list(list)
        .and_then(|()| selection.exclude_list(excluded))
    {
        Ok(()) => assert_folds(&selection),
        Err(error) => assert_inert(&error.to_string()),
    }
    selection.notes().iter().for_each(|note| assert_inert(note));
});
