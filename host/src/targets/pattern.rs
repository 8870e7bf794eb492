//! Lists of names with ranges: `web[01-20,25]`, `web[01:20]`, `rack[a:c]-[1-9/2]`.

use std::net::Ipv6Addr;

use super::{MAX_HOSTS, Result, TargetError, quoted};
use crate::ssh::Destination;

/// Longer than any `user@host:port`.
const MAX_NAME_BYTES: usize = 1024;

/// Expands lists, and holds all of them together to [`MAX_HOSTS`].
#[derive(Debug, Default)]
pub(super) struct Expander {
    named: usize,
}

impl Expander {
    /// The hosts of a list whose items are separated by commas or white space.
    pub(super) fn expand(&mut self, list: &str) -> Result<Vec<Destination>> {
        let mut hosts = Vec::new();
        for item in items(list) {
            let invalid = |why| TargetError(format!("{} is not a host: {why}", quoted(item)));
            let parts = parse(item).map_err(invalid)?;
            let count = parts.iter().map(Part::count).fold(1, usize::saturating_mul);
            self.named = self.named.saturating_add(count);
            if self.named > MAX_HOSTS {
                return Err(TargetError(format!(
                    "{} brings the count past {MAX_HOSTS} hosts; use a smaller range",
                    quoted(item)
                )));
            }
            for name in product(&parts).map_err(invalid)? {
                hosts.push(name.parse().map_err(TargetError::new)?);
            }
        }
        Ok(hosts)
    }
}

/// Splits at commas and white space, except inside brackets.
pub(super) fn items(list: &str) -> impl Iterator<Item = &str> {
    let mut bracketed = false;
    let separates = move |c: char| {
        bracketed = c == '[' || (bracketed && c != ']');
        !bracketed && (c == ',' || c.is_whitespace())
    };
    list.split(separates).filter(|item| !item.is_empty())
}

enum Part<'a> {
    Text(&'a str),
    Ranges(Vec<Range>),
}

struct Range {
    first: u64,
    last: u64,
    step: usize,
    style: Style,
}

#[derive(Clone, Copy)]
enum Style {
    Number { width: usize },
    Letter,
}

impl Part<'_> {
    fn count(&self) -> usize {
        match self {
            Self::Text(_) => 1,
            Self::Ranges(ranges) => ranges
                .iter()
                .map(Range::count)
                .fold(0, usize::saturating_add),
        }
    }

    fn values(&self) -> Vec<String> {
        match self {
            Self::Text(text) => vec![(*text).to_owned()],
            Self::Ranges(ranges) => ranges.iter().flat_map(Range::values).collect(),
        }
    }
}

impl Range {
    fn count(&self) -> usize {
        let span = usize::try_from(self.last - self.first).unwrap_or(usize::MAX);
        (span / self.step).saturating_add(1)
    }

    fn values(&self) -> impl Iterator<Item = String> {
        let values = (self.first..=self.last).step_by(self.step);
        values.map(|value| match self.style {
            Style::Number { width } => format!("{value:0width$}"),
            Style::Letter => char::from(value as u8).to_string(),
        })
    }

    fn parse(text: &str) -> std::result::Result<Self, &'static str> {
        const SHAPE: &str = "a range is written [01-20,25], [01:20] or [a:f]";
        let fields: Vec<_> = text.splitn(3, ['-', ':', '/']).map(str::trim).collect();
        let (first, last, step) = match fields[..] {
            [only] => (only, only, "1"),
            [first, last] if !text.contains('/') => (first, last, "1"),
            [first, last, step] if text.matches('-').count() < 2 => (first, last, step),
            _ => return Err(SHAPE),
        };
        // Ansible reads `[:9]` as starting from zero.
        let from_zero = first.is_empty() && text.contains(':');
        let first = if from_zero { "0" } else { first };
        let number = |text: &str| {
            let digits = text.len() <= 20 && text.bytes().all(|byte| byte.is_ascii_digit());
            text.parse::<u64>().ok().filter(|_| digits).ok_or(SHAPE)
        };
        let padded = |text: &str| text.len() > 1 && text.starts_with('0');
        let (first, last, style) = match (first.as_bytes(), last.as_bytes()) {
            (&[from @ b'a'..=b'z'], &[to @ b'a'..=b'z'])
            | (&[from @ b'A'..=b'Z'], &[to @ b'A'..=b'Z']) => {
                (from.into(), to.into(), Style::Letter)
            }
            _ if padded(last) && first.len() != last.len() => {
                return Err("the ends of its range are padded to different widths; pad both alike");
            }
            _ => {
                let width = first.len();
                (number(first)?, number(last)?, Style::Number { width })
            }
        };
        if first > last {
            return Err("its range runs backwards; put the lower end first");
        }
        match usize::try_from(number(step)?) {
            Ok(step @ 1..) => Ok(Self {
                first,
                last,
                step,
                style,
            }),
            _ => Err("the step of a range is at least 1"),
        }
    }
}

fn parse(item: &str) -> std::result::Result<Vec<Part<'_>>, &'static str> {
    if item.starts_with(['@', '^']) {
        return Err("groups come from --inventory with --group, and files from --hostfile");
    }
    let mut parts = Vec::new();
    let mut rest = item;
    while let Some(open) = rest.find('[') {
        let length = rest[open..]
            .find(']')
            .ok_or("a [ is never closed; add a ]")?;
        let (bracketed, after) = rest[open..].split_at(length + 1);
        let inside = &bracketed[1..length];
        let address = inside.split('%').next().unwrap_or(inside);
        parts.push(Part::Text(&rest[..open]));
        parts.push(if address.parse::<Ipv6Addr>().is_ok() {
            Part::Text(bracketed)
        } else {
            let ranges = inside.split(',').map(Range::parse);
            Part::Ranges(ranges.collect::<std::result::Result<_, _>>()?)
        });
        rest = after;
    }
    parts.push(Part::Text(rest));
    Ok(parts)
}

/// Every way to join one value of each part. The last range varies fastest.
fn product(parts: &[Part]) -> std::result::Result<impl Iterator<Item = String>, &'static str> {
    let values: Vec<_> = parts.iter().map(Part::values).collect();
    if values.iter().map(|values| values[0].len()).sum::<usize>() > MAX_NAME_BYTES {
        return Err("it is too long; a name has at most 255 bytes");
    }
    let count: usize = values.iter().map(Vec::len).product();
    Ok((0..count).map(move |index| {
        let mut period = count;
        let chosen = values.iter().map(|values| {
            period /= values.len();
            values[index / period % values.len()].as_str()
        });
        chosen.collect()
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expand(list: &str) -> Result<String> {
        let hosts = Expander::default().expand(list)?;
        let names: Vec<_> = hosts.iter().map(ToString::to_string).collect();
        Ok(names.join(" "))
    }

    #[test]
    fn ranges_expand_in_both_spellings() {
        for (list, names) in [
            ("web[08-10,25]", "web08 web09 web10 web25"),
            ("web[08:10]", "web08 web09 web10"),
            ("web[9-11]", "web9 web10 web11"),
            ("web[099-100]", "web099 web100"),
            ("n[1-5/2] m[1:5:2]", "n1 n3 n5 m1 m3 m5"),
            ("r[a:b]n[1-2].x", "ran1.x ran2.x rbn1.x rbn2.x"),
            ("n[:1]", "n0 n1"),
            (" a, b ,,c[1, 3] ", "a b c1 c3"),
            ("me@h:[2201-2202]", "me@h:2201 me@h:2202"),
            (
                "[::1]:22,me@[fe80::1%eth0],::2",
                "[::1]:22 me@fe80::1%eth0 ::2",
            ),
        ] {
            assert_eq!(expand(list).unwrap(), names, "{list}");
        }
    }

    #[test]
    fn a_bad_item_is_named_with_its_cause() {
        for (list, cause) in [
            ("web[1-3", "never closed"),
            ("web[3-1]", "backwards"),
            ("web[1-03]", "padded"),
            ("web[]", "a range is written"),
            ("web[1-]", "a range is written"),
            ("web[1-2-3]", "a range is written"),
            ("web[a-9]", "a range is written"),
            ("web[1-9/0]", "step"),
            ("web]", "letters, digits"),
            ("-oProxyCommand=x", "no leading -"),
            ("../x", "letters, digits"),
            ("..", "no leading - or ."),
            ("web:0", "port"),
            ("@web", "--group"),
            ("n[0-18446744073709551615]", "past 1000000"),
            ("a[1-9999]b[1-9999]", "past 1000000"),
        ] {
            let message = expand(list).unwrap_err().to_string();
            assert!(message.contains(cause), "{list}: {message}");
            assert!(message.contains(list), "{list}: {message}");
        }
    }

    #[test]
    fn the_limit_covers_all_lists_together() {
        let mut expander = Expander {
            named: MAX_HOSTS - 3,
        };
        assert_eq!(expander.expand("n[1-3]").unwrap().len(), 3);
        assert!(expander.expand("one-more").is_err());
    }
}
