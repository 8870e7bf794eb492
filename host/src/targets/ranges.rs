//! Names with ranges: `web[01-20,25]`, `web[01:20]`, `rack[a:c]-[1-9/2]`.

use std::net::Ipv6Addr;

use super::error::{Result, TargetError, quoted};

/// The most hosts that a selection, its exclusions or an inventory may name, repeats included.
// A fuzzer that may name a million hosts spends its time on little else.
pub const MAX_HOSTS: usize = if cfg!(fuzzing) { 1_000 } else { 1_000_000 };

/// Longer than any `user@host:port`.
const MAX_NAME_BYTES: usize = 1024;

/// Expands names, and holds all of them together to [`MAX_HOSTS`].
#[derive(Debug, Default)]
pub(super) struct Expander {
    named: usize,
}

impl Expander {
    /// The names that `parts` stand for. `written` is what messages quote.
    pub(super) fn expand(&mut self, written: &str, parts: &[Part]) -> Result<Vec<String>> {
        let count = parts.iter().map(Part::count).fold(1, usize::saturating_mul);
        self.named = self.named.saturating_add(count);
        if self.named > MAX_HOSTS {
            return Err(TargetError::new(format!(
                "{} brings the count past {MAX_HOSTS} hosts; use a smaller range",
                quoted(written)
            )));
        }
        match parts {
            _ if count == 0 => return Ok(Vec::new()),
            [Part::Text(name)] if name.len() <= MAX_NAME_BYTES => return Ok(vec![(*name).into()]),
            _ => {}
        }
        let values: Vec<_> = parts.iter().map(Part::values).collect();
        if values.iter().map(|values| values[0].len()).sum::<usize>() > MAX_NAME_BYTES {
            let why = "it is too long; a name has at most 255 bytes";
            return Err(not_a_host(written, why));
        }
        // The last range varies fastest.
        let name = |index: usize| {
            let mut period = count;
            let chosen = values.iter().map(|values| {
                period /= values.len();
                values[index / period % values.len()].as_str()
            });
            chosen.collect()
        };
        Ok((0..count).map(name).collect())
    }
}

pub(super) fn not_a_host(written: &str, why: &str) -> TargetError {
    TargetError::new(format!("{} is not a host: {why}", quoted(written)))
}

/// A piece of a name.
pub(super) enum Part<'a> {
    Text(&'a str),
    Ranges(Vec<Range>),
}

/// Numbers or letters from `first` to `last`, which is no lower.
pub(super) struct Range {
    pub(super) first: u64,
    pub(super) last: u64,
    pub(super) step: usize,
    pub(super) style: Style,
}

#[derive(Clone, Copy)]
pub(super) enum Style {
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

    /// The first of its values.
    pub(super) fn first(&self) -> String {
        match self {
            Self::Text(text) => (*text).to_owned(),
            Self::Ranges(ranges) => ranges.iter().flat_map(Range::values).take(1).collect(),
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

/// Splits a name into text and ranges. `brackets` reads what is between a `[` and its `]`, and
/// gives `None` if that is text too.
pub(super) fn split(
    name: &str,
    brackets: impl Fn(&str) -> std::result::Result<Option<Vec<Range>>, &'static str>,
) -> Result<Vec<Part<'_>>> {
    let mut parts = Vec::new();
    let mut rest = name;
    while let Some(open) = rest.find('[') {
        let Some(length) = rest[open..].find(']') else {
            return Err(not_a_host(name, "a [ is never closed; add a ]"));
        };
        let (bracketed, after) = rest[open..].split_at(length + 1);
        let ranges = brackets(&bracketed[1..length]).map_err(|why| not_a_host(name, why))?;
        parts.push(Part::Text(&rest[..open]));
        parts.push(ranges.map_or(Part::Text(bracketed), Part::Ranges));
        rest = after;
    }
    parts.push(Part::Text(rest));
    Ok(parts)
}

/// Splits an item of a list, whose brackets hold ranges or an IPv6 address.
pub(super) fn split_item(item: &str) -> Result<Vec<Part<'_>>> {
    split(item, |inside| {
        let address = inside.split('%').next().unwrap_or(inside);
        if address.parse::<Ipv6Addr>().is_ok() {
            return Ok(None);
        }
        inside
            .split(',')
            .map(|it| Range::parse(it).map(Some))
            .collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_covers_all_names_together() {
        let mut expander = Expander {
            named: MAX_HOSTS - 3,
        };
        let mut expand = |item| expander.expand(item, &split_item(item)?);
        assert_eq!(expand("n[1-3]").unwrap().len(), 3);
        assert!(expand("one-more").is_err());
    }
}
