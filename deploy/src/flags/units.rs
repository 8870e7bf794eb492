//! Durations and sizes as people write them.

use std::time::Duration;

/// `250ms`, `1.5s`, `2m`, or a bare number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // humantime reads M as months, and a slip of the shift key must not remove a deadline.
        Err(_) if text.contains('M') => None,
        Err(_) => humantime::parse_duration(text).ok(),
    };
    parsed.ok_or_else(|| "write a duration such as 250ms, 1.5s or 2m".into())
}

/// A time limit. 0 is refused, because other tools take it for no limit and here it would allow no time
/// at all.
pub fn positive_duration(text: &str) -> Result<Duration, String> {
    let parsed = Some(duration(text)?).filter(|parsed| !parsed.is_zero());
    parsed.ok_or_else(|| "it must be more than zero; for the default, leave it out".into())
}

/// A whole number from 1.
pub fn count<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let parsed = text.trim().parse::<u64>().ok().filter(|&count| count > 0);
    let fitted = parsed.and_then(|count| count.try_into().ok());
    fitted.ok_or_else(|| "write a whole number, at least 1".into())
}

/// `512`, `64KiB` or `1MB`, in bytes.
pub fn size(text: &str) -> Result<u64, String> {
    let parsed = text.trim().parse::<bytesize::ByteSize>();
    parsed
        .map(|size| size.0)
        .map_err(|_| "write a size such as 512, 64KiB or 1MB".into())
}

/// Permission bits in octal.
pub fn mode(text: &str) -> Result<u32, String> {
    let parsed = u32::from_str_radix(text.strip_prefix("0o").unwrap_or(text), 8)
        .ok()
        .filter(|&mode| mode <= 0o7777);
    parsed.ok_or_else(|| "write a mode in octal, such as 644".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_units_or_are_seconds() {
        for (text, millis) in [
            ("250ms", 250),
            ("1.5s", 1500),
            ("2m", 120_000),
            ("0.25", 250),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(millis)));
        }
        for text in ["", "-1", "soon", "nan", "inf", "1e99", "2M"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_tell_binary_units_from_decimal() {
        for (text, bytes) in [
            ("0", 0),
            ("512", 512),
            ("64KiB", 65_536),
            ("1MB", 1_000_000),
        ] {
            assert_eq!(size(text), Ok(bytes));
        }
        for text in ["", "-1", "lots", "1XB"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
