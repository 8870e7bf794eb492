//! What an unquoted word means: to YAML 1.1, which Ansible reads, and to Python.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::Value as Json;

/// The value of a plain YAML scalar, in which `yes` is true and `0644` is octal.
pub(super) fn yaml(word: &str) -> Json {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        whole(&[
            r"[-+]?(0b[01_]+|0[0-7_]*|[1-9][0-9_]*(:[0-5]?[0-9])*|0x[0-9a-fA-F_]+)",
            r"([-+]?[0-9][0-9_]*\.[0-9_]*|\.[0-9][0-9_]*)([eE][-+][0-9]+)?",
        ])
    });
    match word {
        _ if is_yaml_null(word) => Json::Null,
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => true.into(),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => false.into(),
        _ => number(&NUMBER, word).unwrap_or_else(|| word.into()),
    }
}

pub(super) fn is_yaml_null(word: &str) -> bool {
    ["", "~", "null", "Null", "NULL"].contains(&word)
}

/// The value of a Python literal that is one word, or `None` if it is no literal.
pub(super) fn python(word: &str) -> Option<Json> {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        let digits = "[0-9](_?[0-9])*";
        whole(&[
            "(?i)[-+]?(0(_?0)*|[1-9](_?[0-9])*|0b(_?[01])+|0o(_?[0-7])+|0x(_?[0-9a-f])+)",
            &format!(r"[-+]?({digits}\.({digits})?|\.{digits})([eE][-+]?{digits})?"),
            &format!("[-+]?{digits}[eE][-+]?{digits}"),
        ])
    });
    match word {
        "None" => Some(Json::Null),
        "True" => Some(true.into()),
        "False" => Some(false.into()),
        _ => number(&NUMBER, word),
    }
}

fn whole(alternatives: &[&str]) -> Regex {
    Regex::new(&format!("^(({}))$", alternatives.join(")|("))).expect("the expression is valid")
}

/// The number that `word` spells, if it fits `syntax` and JSON can hold it.
fn number(syntax: &Regex, word: &str) -> Option<Json> {
    if !word.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
        || !syntax.is_match(word)
    {
        return None;
    }
    let word = word.replace('_', "").to_ascii_lowercase();
    let digits = word.trim_start_matches(['+', '-']);
    let in_base = |digits, base| i128::from_str_radix(digits, base).ok();
    let magnitude = match digits.split_at_checked(2) {
        Some(("0x", digits)) => in_base(digits, 16)?,
        Some(("0o", digits)) => in_base(digits, 8)?,
        Some(("0b", digits)) => in_base(digits, 2)?,
        _ if digits.contains(['.', 'e']) => {
            return serde_json::Number::from_f64(word.parse().ok()?).map(Json::Number);
        }
        _ if digits.starts_with('0') => in_base(digits, 8)?,
        // YAML reads `1:30` in base 60.
        _ => digits.split(':').try_fold(0_i128, |sum, digits| {
            sum.checked_mul(60)?.checked_add(in_base(digits, 10)?)
        })?,
    };
    let sign = if word.starts_with('-') { -1 } else { 1 };
    serde_json::Number::from_i128(sign * magnitude).map(Json::Number)
}
