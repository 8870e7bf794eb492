//! Receipts, as a disk or a target may give them: one that is accepted can be written again.
#![no_main]

use bsup::{Receipt, Value};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(receipt) = Receipt::decode(bytes) {
        assert_eq!(Receipt::decode(&receipt.encode()), Ok(receipt));
    }
    // The fuzzer would seldom guess a checksum, so the bytes are also taken as the payload.
    let Some((&[at, change], payload)) = bytes.split_first_chunk() else {
        return;
    };
    let Ok(receipt) = Receipt::read(payload) else {
        return;
    };
    let mut stored = receipt.encode();
    assert_eq!(Receipt::decode(&stored).as_ref(), Ok(&receipt));
    let is_harmless = |bytes: &[u8]| Receipt::decode(bytes).ok().is_none_or(|it| it == receipt);
    assert!(is_harmless(&stored[..at.into()]), "a cut changed it");
    stored[usize::from(at)] ^= change;
    assert!(is_harmless(&stored), "a damaged byte changed it");
});
