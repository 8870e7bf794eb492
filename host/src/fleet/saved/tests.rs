use super::*;
use crate::Outcome;

fn line(host: &str, outcome: Outcome, more_keys: &str) -> String {
    let mut report = Report::new(host, outcome, None);
    report.code = (outcome == Outcome::Exited).then_some(0);
    report.stdout = "é \"}\n".into();
    let json = serde_json::to_string(&report).unwrap();
    format!("{}{more_keys}}}\n", json.strip_suffix('}').unwrap())
}

fn outcomes(text: impl AsRef<[u8]>) -> String {
    let mut results = SavedResults::new().pass_over_cut_lines(true);
    results.read(text.as_ref()).unwrap();
    let pair = |Saved { report, .. }: &Saved| format!("{}={} ", report.host, report.outcome);
    results.iter().map(pair).collect()
}

#[test]
fn a_line_that_says_nothing_ran_hides_no_work() {
    use Outcome::*;
    for earlier in [Unknown, Running, Partial, TimedOut, Exited] {
        for later in [Skipped, Unreachable, Refused, NotStarted, Cancelled] {
            let lines = [line("a", earlier, ""), line("a", later, "")];
            assert_eq!(outcomes(lines.concat()), format!("a={earlier} "));
            assert_eq!(
                outcomes(lines[1].clone() + &lines[0]),
                format!("a={earlier} ")
            );
        }
    }
}

#[test]
fn a_chosen_host_is_unknown_until_its_line_is_read_in_whatever_order() {
    let first = line(
        "a",
        Outcome::Exited,
        r#","invocation":"2","selection":["a","b"]"#,
    );
    let second = line("b", Outcome::Skipped, r#","invocation":"2""#);
    let other = line("b", Outcome::Unreachable, "");
    assert_eq!(outcomes(first.clone() + &second), "a=exited b=skipped ");
    assert_eq!(outcomes(second + &first), "b=skipped a=exited ");
    assert_eq!(outcomes(other.clone() + &first), "b=unknown a=exited ");
    assert_eq!(outcomes(first + &other), "a=exited b=unknown ");
}

#[test]
fn a_result_is_read_after_a_line_that_was_cut_anywhere() {
    let (cut, whole) = (
        line("a", Outcome::Exited, ""),
        line("b", Outcome::Exited, ""),
    );
    for length in 1..cut.len() {
        let first = match length {
            ..17 => "",
            _ if length < cut.len() - 1 => "a=unknown ",
            _ => "a=exited ",
        };
        let text = [&cut.as_bytes()[..length], whole.as_bytes()].concat();
        assert_eq!(outcomes(text), format!("{first}b=exited "), "{length}");
    }
}

#[test]
fn names_that_differ_in_case_are_two_hosts() {
    let mut results = SavedResults::new();
    results
        .read(line("db", Outcome::Exited, "").as_bytes())
        .unwrap();
    let targets = ["DB", "db"].map(|name| Target::new(name, Default::default()));
    assert!(results.of_targets(&targets[..1])[0].is_some());
    assert!(matches!(results.of_targets(&targets)[..], [None, Some(_)]));
}
