//! How an inventory names hosts: one name, perhaps with ranges such as `[01:20]` and a port.

use crate::targets::address;
use crate::targets::error::Result;
use crate::targets::ranges::{self, Expander, Range, Style, not_a_host};

const SHAPE: &str = "in an inventory a range is written [01:20], [a:f] or [1:9:2]";

/// The names that `pattern` stands for, and its port.
pub(super) fn expand(pattern: &str, expander: &mut Expander) -> Result<(Vec<String>, Option<u16>)> {
    // What is no address is a name, whatever it holds.
    let (names, port) = address::split_port(pattern).unwrap_or((pattern, None));
    let port = port.map(str::parse::<u16>).transpose();
    let port = port.map_err(|_| not_a_host(pattern, "its port is above 65535"))?;
    let parts = ranges::split(names, |inside| parse_range(inside).map(Some))?;
    // Ansible takes the port 0 for none.
    let port = port.filter(|&port| port > 0);
    Ok((expander.expand(pattern, &parts)?, port))
}

fn parse_range(text: &str) -> std::result::Result<Vec<Range>, &'static str> {
    let (first, last, step) = match text.split(':').collect::<Vec<_>>()[..] {
        [first, last] => (first, last, "1"),
        [first, last, step] => (first, last, step),
        _ => return Err(SHAPE),
    };
    let step = step.trim().parse().ok().filter(|&it| it > 0).ok_or(SHAPE)?;
    let range = |first, last, step, style| Range {
        first,
        last,
        step,
        style,
    };
    // Letters run from `a` to `z`, and on from `A` to `Z`.
    let letters = || (b'a'..=b'z').chain(b'A'..=b'Z');
    let position = |end: &str| letters().position(|letter| end.as_bytes() == [letter]);
    if let (Some(first), Some(last)) = (position(first), position(last)) {
        if first > last {
            return Err("its range runs backwards; put the lower end first");
        }
        let chosen = letters().take(last + 1).skip(first).step_by(step);
        let alone = |letter: u8| range(letter.into(), letter.into(), 1, Style::Letter);
        return Ok(chosen.map(alone).collect());
    }
    let is_padded = first.len() > 1 && first.starts_with('0');
    if is_padded && first.len() != last.len() {
        return Err("the ends of its range are padded to different widths; pad both alike");
    }
    let width = if is_padded { first.len() } else { 0 };
    if width > 20 {
        return Err(SHAPE);
    }
    let number = |end: &str| end.trim().parse::<u64>().map_err(|_| SHAPE);
    let first = if first.is_empty() { 0 } else { number(first)? };
    let last = number(last)?;
    // To Ansible, numbers that run backwards are no hosts, and no error.
    let numbers = (first <= last).then(|| range(first, last, step, Style::Number { width }));
    Ok(Vec::from_iter(numbers))
}
