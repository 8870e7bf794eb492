//! Real shells judge the text that we fill in.

use std::process::Command;

use proptest::prelude::*;

use crate::template::Values;

const SHELLS: [&[&str]; 3] = [&["dash"], &["bash"], &["bash", "--posix"]];

/// A value that means nothing to any shell, wherever it is written.
const HARMLESS: &str = "1234567";

/// Commands in which every value is accepted. `V` is its place.
const QUOTED: &[&str] = &[
    "p V",
    "p aVb VV",
    "p \"a V b\"",
    "p 'a V b'",
    "p \"it's V\" 'say \"V\"'",
    "p \\' V \\\" \"\\\"V\" '\\'V",
    "p \"\\\\V\" \\\\V \\$V",
    "x=V; p \"$x\" \"${x}V\" \"$x\"V",
    "p \"$(p V \"V\" 'V')\"",
    "p \"$( (p V); p ')' \"$(p V)\") V\"",
    "p a # it's V\np V",
    "p a#V '#' V $# V",
    "# a comment \\\np V",
    "p a \\\n V \"$\\\n(p V)\"",
    "cat <<E\n'V' \"V\" # V\nV\n$(p V) \\$ V\nE\np V",
    "cat <<-E; cat <<'F'\n\tV\n\tE\nit's\nF\np V",
    "p \"$(cat <<E\nV )\nE\n)\" V",
    "case V in V) p V;; *) p no;; esac",
    "p `p a` V \"${u:-\"a}\"}V\" ${u:-'}'}V $((1 << 2)) V",
    "for w in V V; do p \"$w\"; done",
    "sh -c 'printf %s \"$1\"' sh V",
];

/// Commands in which some values or all must be refused.
const DELICATE: &[&str] = &[
    "cat <<'E'\nV\nE\np V",
    "cat <<\\E\na V\nE",
    "cat <<E\na\\\nE\np V\nE",
    "p $((V == V))",
    "p \"$(( ($(printf %s V)) == V ))\"",
    "((V)); p a",
    "[[ 1 && V -eq V ]]; p a",
    "(n=V; : $((n))); p a",
    "(a[V]=1); (a=([V]=1)); (x=\"a[V]\"; : $((x))); p a",
    "(read V </dev/null; unset V; test -v V); p a",
    "(: >&V); p a",
    "p `p V` \"`p 'V'`\"",
    "p \"${u:-V}\" \"${u:-'V'}\"",
    "p $'\\'' V '",
    "p \\V \"\\V\"",
    "p \"$(case a in a) p V;; esac) V\"",
    "eval p V",
    "eval \"p $(printf %s V)\"",
    "(trap 'p V' EXIT)",
    "env bash -o pipefail -ec 'echo . V'",
    "echo echo . V | sh",
    "sh <<E\necho . V\nE",
];

const FRAGMENTS: &[&str] = &[
    "'",
    "\"",
    "\\",
    "\n",
    " ",
    "\t",
    "$",
    "`",
    "(",
    ")",
    "{",
    "}",
    "#",
    ";",
    "&",
    "|",
    "*",
    "~",
    "!",
    "=",
    "-",
    "é",
    "E",
    "\nE\n",
    "7",
    "$u",
    "<<",
    "a[",
    "]",
    ">broken",
    "$(>broken)",
    "`>broken`",
    "a[$(>broken)]",
    "\n>broken\n",
];

fn fill(outline: &str, value: &str) -> Result<String, String> {
    let values = Values::new("h", Default::default(), [("v", value)]);
    let template = outline.replace('V', "{{ v }}");
    values.shell(&template).map_err(|error| error.to_string())
}

/// What the text prints, and whether it made the file that only a value's syntax makes.
fn run(shell: &[&str], text: &str) -> (String, bool) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(shell[0]);
    command.args(&shell[1..]).current_dir(&folder).arg("-c");
    let output = command
        .arg(format!("p() {{ printf '<%s>' \"$@\"; }}\n{text}"))
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into();
    (printed, folder.path().join("broken").exists())
}

/// The text must print what it prints with a harmless word written in, with the value in its place.
fn assert_stays_text(outline: &str, text: &str, value: &str) {
    for shell in SHELLS {
        let expected = run(shell, &outline.replace('V', HARMLESS)).0;
        let expected = (expected.replace(HARMLESS, value), false);
        assert_eq!(run(shell, text), expected, "{shell:?} with {text}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_value_is_refused_or_stays_text_in_dash_and_bash(
        quoted in prop::collection::vec(prop::sample::select(QUOTED), 1..4),
        delicate in prop::option::weighted(0.3, prop::sample::select(DELICATE)),
        fragments in prop::collection::vec(prop::sample::select(FRAGMENTS), 0..6),
    ) {
        let outline = Vec::from_iter(delicate.into_iter().chain(quoted)).join("\n");
        let value = fragments.concat();
        match fill(&outline, &value) {
            Ok(text) => assert_stays_text(&outline, &text, &value),
            Err(why) => prop_assert!(delicate.is_some() || why.contains("subscript"), "{why}"),
        }
    }
}

#[test]
fn every_quoting_takes_a_value_that_is_full_of_syntax() {
    let (outline, value) = (QUOTED.join("\n"), "'\"\\ * $(>broken) `>broken`;\nE\n#)\\");
    assert_stays_text(&outline, &fill(&outline, value).unwrap(), value);
}

#[test]
fn no_delicate_place_lets_a_command_through() {
    for outline in DELICATE {
        for value in [
            "$(>broken)",
            "a[$(>broken)]",
            "';>broken;'",
            "E\n>broken\n",
            "E",
            "42",
        ] {
            if let Ok(text) = fill(outline, value) {
                assert_stays_text(outline, &text, value);
            }
        }
    }
}

#[test]
fn numbers_and_plain_words_are_taken_where_nothing_else_is() {
    for (outline, value, printed) in [
        ("a=5; p $((a-V * 2))", "-3", "<11>"),
        ("cat <<'E'\n$u V\nE", "web-01.eu", "$u web-01.eu\n"),
        ("eval p V", "/srv/app", "</srv/app>"),
    ] {
        for shell in SHELLS {
            assert_eq!(run(shell, &fill(outline, value).unwrap()).0, printed);
        }
        assert!(fill(outline, "1 + 1").is_err());
    }
    assert!(fill("p $((V))", "010").is_err());
    assert!(fill(&format!("{}V", "$(".repeat(100_000)), "a").is_err());
}
