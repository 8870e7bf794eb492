//! Results that `--json` saved, as `report` and `--retry` read them.
#![no_main]

use bsup_fuzz::assert_survives_saving;
use bsup_host::fleet::{SavedResults, Tally};
use bsup_host::{Outcome, Report};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut results = SavedResults::new().keep_lines(true);
    if results.read(bytes).is_err() {
        return;
    }
    let mut tally = Tally::default();
    for saved in results.iter() {
        assert_survives_saving(&saved.report);
        tally.add(&saved.report);
        let Some(span) = &saved.span else {
            assert!(!saved.report.ok() && saved.report.may_have_run());
            continue;
        };
        let line = &bytes[span.start as usize..span.end as usize];
        assert_eq!(String::from_utf8_lossy(line), saved.line);
        if saved.report.ok() {
            let said = serde_json::from_slice::<serde_json::Value>(line);
            assert!(said.ok().is_none_or(|it| it["ok"] != false));
        }
    }
    // Only work that was left running has the exit code 0 without being `ok`.
    let is_fine = |it: &Report| it.ok() || it.outcome == Outcome::Running;
    assert!(tally.exit_code() != 0 || results.iter().all(|it| is_fine(&it.report)));
});
