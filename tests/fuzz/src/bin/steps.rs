//! Files of steps, in YAML and as JSON lines.
#![no_main]

use bsup_fuzz::saved;

/// The requests of a file, or the message that refuses it.
fn read(bytes: &[u8]) -> Result<String, String> {
    bsupctl::fuzz::steps(&saved(bytes)).map(|requests| format!("{requests:?}"))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let steps = read(bytes);
    if let Err(message) = &steps {
        let file = format!("{}: ", saved(bytes).display());
        assert!(message.starts_with(&file), "{message}");
    }
    if let Ok(text) = str::from_utf8(bytes)
        && !text.contains(['\r', '\u{feff}'])
    {
        let from_windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_eq!(read(from_windows.as_bytes()), steps);
    }
});
