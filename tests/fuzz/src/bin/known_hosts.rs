//! known_hosts: no line, however bad, changes what the other lines mean.
#![no_main]

use bsup_host::fuzz::known_hosts;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // A byte-order mark counts only at the start of a file, so each part gets a first line.
    let entries = |part: &[u8], name| known_hosts(&[b"#\n", part].concat(), name);
    let lines = bytes.split(|&byte| byte == b'\n');
    for name in ["web01", "[web01]:2222"] {
        known_hosts(bytes, name);
        let apart: usize = lines.clone().map(|line| entries(line, name)).sum();
        assert_eq!(entries(bytes, name), apart);
    }
});
