//! Writing many names as a short list with ranges.

use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The text before and after one number in a name.
type Template<'a> = (&'a str, &'a str);

/// Folds names into a sorted list, such as `db1,web[01-17,19]`, that selects the same hosts.
pub fn fold<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let names: BTreeSet<_> = names.into_iter().collect();
    let mut sharers = HashMap::<Template, usize>::new();
    for (template, _) in names.iter().flat_map(|name| numbers(name)) {
        *sharers.entry(template).or_default() += 1;
    }
    let mut families = BTreeMap::<Template, Vec<&str>>::new();
    for name in names {
        // In `web01.dc2`, the number to fold is the one in which most other names differ.
        match numbers(name).max_by_key(|(template, _)| sharers[template]) {
            Some((template, digits)) => families.entry(template).or_default().push(digits),
            None => families.entry((name, "")).or_default().push(""),
        }
    }
    let mut items = Vec::new();
    for ((before, after), mut numbers) in families {
        numbers.sort_unstable_by_key(|digits| (digits.len(), *digits));
        if numbers[0].is_empty() {
            items.push(before.to_owned());
            numbers.remove(0);
        }
        match numbers[..] {
            [] => {}
            [only] => items.push(format!("{before}{only}{after}")),
            _ => items.push(format!("{before}[{}]{after}", ranges(&numbers))),
        }
    }
    items.join(",")
}

/// Each number in `name` that a range could stand for.
fn numbers(name: &str) -> impl Iterator<Item = (Template<'_>, &str)> {
    // Brackets don't nest, so an IPv6 address inside them stays as it is.
    let mut start = name.rfind(']').map_or(0, |close| close + 1);
    let runs = name.as_bytes()[start..].chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    runs.filter_map(move |run| {
        let (from, to) = (start, start + run.len());
        start = to;
        let foldable = run[0].is_ascii_digit() && run.len() <= 18;
        foldable.then(|| ((&name[..from], &name[to..]), &name[from..to]))
    })
}

fn ranges(sorted: &[&str]) -> String {
    let follows = |a: &&str, b: &&str| {
        let width = a.len();
        a.parse::<u64>()
            .is_ok_and(|a| format!("{:0width$}", a + 1) == *b)
    };
    let runs = sorted.chunk_by(follows).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        only => only.concat(),
    });
    runs.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::list::ListReader;
    use super::*;

    #[test]
    fn names_fold_on_the_number_that_varies() {
        for (names, folded) in [
            ("", ""),
            ("web03 web01 web02 web05 db", "db,web[01-03,05]"),
            ("n9 n10 n n8", "n,n[8-10]"),
            ("n1 n01 n02", "n[1,01-02]"),
            ("web1.dc2:22 web2.dc2:22", "web[1-2].dc2:22"),
            ("[::1]:22 [::2]:22", "[::1]:22,[::2]:22"),
        ] {
            assert_eq!(fold(names.split_whitespace()), folded);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_folded_list_expands_to_the_same_names(
            names in prop::collection::btree_set("[ab]?[019]{1,3}(é[12]?)?|[ab]", 0..60)
        ) {
            let folded = fold(names.iter().map(String::as_str));
            let hosts = ListReader::default().read(&folded).unwrap();
            let mut expanded: Vec<_> = hosts.into_iter().map(|found| found.host).collect();
            expanded.sort();
            prop_assert_eq!(expanded, Vec::from_iter(names));
        }
    }
}
