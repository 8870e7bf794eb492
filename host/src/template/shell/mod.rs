//! Putting values into shell text.
//!
//! A value is assigned to a variable at the very start of the text, where the quoting is known, and
//! its place refers to that variable. A shell never parses what a variable expands to, so even a
//! place whose quoting we misjudged could not turn a value into syntax. The exceptions are
//! arithmetic and commands such as `eval`, and there only harmless values are allowed.

pub(super) mod commands;
mod places;

use std::sync::LazyLock;

use regex_lite::Regex;

pub(super) use places::MARK;
use places::{Allowed, Place, Quoting};

const PREFIX: &str = "bsup_value";

/// The text for `marked`, which has a [`MARK`] on each side of each value.
pub(super) fn fill(marked: &str) -> Result<String, String> {
    let (texts, values) = split(marked)?;
    let outline = texts.join(&MARK.to_string());
    if !values.is_empty() && outline.contains(PREFIX) {
        return Err(format!(
            "names that start with {PREFIX} hold the values; use another"
        ));
    }
    check_subscripts(&outline, &values)?;
    let (mut assignments, mut body) = (String::new(), String::from(texts[0]));
    let places = places::find(&outline, &values);
    for (number, ((place, value), text)) in (1..).zip(places.iter().zip(&values).zip(&texts[1..])) {
        check(place.allowed, value)?;
        let name = format!("{PREFIX}{number}");
        assignments += &format!("{name}='{}'; ", value.replace('\'', r"'\''"));
        body += &reference(place, &name, value);
        body += text;
    }
    Ok(assignments + &body)
}

/// The text for a word that some other shell will read, with quoting that we don't know.
pub(super) fn fill_plainly(marked: &str) -> Result<String, String> {
    let (_, values) = split(marked)?;
    (values.iter()).try_for_each(|value| check(places::REREAD, value))?;
    Ok(marked.replace(MARK, ""))
}

/// The values, and the texts before, between and after them.
fn split(marked: &str) -> Result<(Vec<&str>, Vec<&str>), String> {
    let pieces = || marked.split(MARK);
    if pieces().count() % 2 == 0 {
        return Err("a block has cut a value in two; filter the value itself".into());
    }
    Ok((
        pieces().step_by(2).collect(),
        pieces().skip(1).step_by(2).collect(),
    ))
}

fn reference(place: &Place, name: &str, value: &str) -> String {
    match place.quoting {
        Quoting::None => format!("\"${{{name}}}\""),
        Quoting::Single => format!("'\"${{{name}}}\"'"),
        // After a minus, a negative number would make the operator `--`.
        Quoting::Arithmetic if value.starts_with('-') => format!("(${{{name}}})"),
        Quoting::Double | Quoting::Arithmetic => format!("${{{name}}}"),
        Quoting::Verbatim => value.into(),
    }
}

fn check(allowed: Allowed, value: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_alphanumeric() || "_-+./:@%,".contains(c);
    // A leading zero would make it octal.
    let is_number = || value.parse::<i64>().is_ok_and(|it| it.to_string() == value);
    match allowed {
        Allowed::PlainWord(place) if value.is_empty() || !value.chars().all(is_plain) => {
            Err(format!(
                "{value:?} is not only letters, digits and _-+./:@%, so it is not safe {place}"
            ))
        }
        Allowed::Number if !is_number() => Err(format!(
            "{value:?} is not a whole decimal number, and the shell would evaluate it as one"
        )),
        Allowed::Nothing(place) => Err(format!("a value can't be made safe {place}")),
        _ => Ok(()),
    }
}

/// bash runs the command in `a[$(command)]` wherever it takes a name or a number from a variable:
/// in `read`, `printf -v`, `test -v`, `$((n))` and more. So no value may complete that shape.
fn check_subscripts(outline: &str, values: &[&str]) -> Result<(), String> {
    static SUBSCRIPT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\w\[|=\(|\x00\[").expect("it is valid"));
    let all = values.concat();
    let Some(last) = ["$(", "${", "`"]
        .iter()
        .filter_map(|it| all.rfind(it))
        .max()
    else {
        return Ok(());
    };
    let opens_one = |value: &&str| value.starts_with('[') && value.contains(['$', '`']);
    if SUBSCRIPT.is_match(&all[..last])
        || SUBSCRIPT.is_match(outline)
        || values.iter().any(opens_one)
    {
        return Err(
            "a value holds a substitution that bash could run as an array's subscript; \
                    give it to a program as an argument or as input"
                .into(),
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests;
