//! Ansible's test of whether a word is an address. Only an address can have a port.

use std::net::Ipv6Addr;
use std::sync::LazyLock;

use regex_lite::Regex;

/// The host and the port of `word`, or `None` if Ansible takes it for no address.
///
/// The host may hold ranges such as `[01:20]`.
pub(super) fn split_port(word: &str) -> Option<(&str, Option<&str>)> {
    let ends_in_port = word
        .rsplit_once(':')
        .filter(|(_, port)| !port.is_empty() && port.bytes().all(|byte| byte.is_ascii_digit()));
    if let Some((host, port)) = ends_in_port {
        let bracketed = host.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        match bracketed {
            Some(inside) if is_host_name(inside) || is_ipv6(inside) => {
                return Some((inside, Some(port)));
            }
            None if is_host_name(host) => return Some((host, Some(port))),
            _ => {}
        }
    }
    (is_host_name(word) || is_ipv6(word)).then_some((word, None))
}

/// An IPv4 address passes this test too.
fn is_host_name(word: &str) -> bool {
    without_ranges(word).split('.').all(|label| {
        let is_allowed = |c: char| c.is_alphanumeric() || "_-".contains(c);
        label.chars().all(is_allowed)
            && !label.starts_with('-')
            && label.ends_with(char::is_alphanumeric)
    })
}

fn is_ipv6(word: &str) -> bool {
    without_ranges(word).parse::<Ipv6Addr>().is_ok()
}

/// Puts a digit in the place of each range.
fn without_ranges(word: &str) -> std::borrow::Cow<'_, str> {
    static RANGE: LazyLock<Regex> = LazyLock::new(|| {
        let range = r"(?i)\[([a-z]:[a-z]|[0-9a-f]+:[0-9a-f]+)(:[0-9]+)?\]";
        Regex::new(range).expect("the expression is valid")
    });
    match word.contains('[') {
        true => RANGE.replace_all(word, "0"),
        false => word.into(),
    }
}
