//! ssh_config: any file is read or refused, and reads the same with Windows line ends.
#![no_main]

use bsup_host::fuzz::ssh_config;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').collect();
    let with_returns = lines.join(&b"\r\n"[..]);
    for host in ["web01", "deploy@db.example:2222"] {
        assert_eq!(ssh_config(bytes, host), ssh_config(&with_returns, host));
    }
});
