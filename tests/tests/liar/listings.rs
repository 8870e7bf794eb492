//! Lies in a listing of receipts.

use bsup::{Ending, Finished, JobName, Label, Receipt, Step, Stream, ToController};
use bsup_host::{Identity, Outcome, Report};

use crate::mock::{against, success};
use crate::{in_a_world, mid_run};

fn receipt(job: &[u8], label: &str) -> Receipt {
    Receipt {
        job: JobName::from_slice(job).unwrap(),
        label: Label::from_slice(label.as_bytes()).unwrap(),
        result: Some(success()),
        ..Receipt::default()
    }
}

/// What the library makes of a listing that consists of `bytes`.
fn listed(bytes: &[u8]) -> Vec<bsup_host::Receipt> {
    let lie = mid_run(|liar, slot| {
        liar.send(slot, &ToController::Output(Stream::Stdout, bytes))?;
        liar.send(slot, &ToController::Finished(success()))
    });
    let mut receipts = Vec::new();
    let _ = against(lie, |host| {
        receipts = host.receipts(Identity::Operator, None).unwrap();
        let first = receipts.first().map(|receipt| receipt.report.clone());
        first.unwrap_or(Report::new("", Outcome::Exited, None))
    });
    receipts
}

#[test]
fn a_damaged_receipt_is_passed_over_and_hides_no_other() {
    in_a_world(|_| {
        let sound = |job: &[u8]| receipt(job, "{}").encode().to_vec();
        let changed = |at: usize| {
            let mut bytes = sound(b"changed");
            bytes[at] ^= 0x80;
            bytes
        };
        let listing = [
            sound(b"first"),
            // The version, the length, the checksum and the payload.
            changed(5),
            changed(7),
            changed(8),
            changed(14),
            vec![0xff; Receipt::LEN],
            receipt(b"no json", "[[[[").encode().into(),
            receipt(b"negative", r#"{"steps":-1}"#).encode().into(),
            sound(b"second"),
            sound(b"cut short")[..20].into(),
        ];
        let jobs = listed(&listing.concat()).into_iter().map(|it| it.job);
        assert_eq!(Vec::from_iter(jobs), ["first", "second"]);
    });
}

#[test]
fn absurd_figures_and_text_in_a_receipt_stay_data() {
    in_a_world(|_| {
        let label = serde_json::json!({
            "host": "../../tmp/planted",
            "step": u64::MAX,
            "steps": u64::MAX,
            "summary": "\u{1b}[2J\nother: ok",
        });
        let absurd = Receipt {
            started_at_ms: Some(u64::MAX),
            result: Some(Finished {
                wall_us: u64::MAX,
                lengths: [u64::MAX; 2],
                ..Finished::unstarted(Ending::Failed(Step::Execute, u16::MAX))
            }),
            ..receipt(b"\x1b]0;x\x07\xff", &label.to_string())
        };
        let [receipt] = &listed(&absurd.encode())[..] else {
            panic!("it was not listed");
        };
        assert_eq!((&*receipt.report.host, receipt.started_at), ("liar", None));
        let json = serde_json::to_string(&receipt.report).unwrap();
        assert!(!serde_json::from_str::<Report>(&json).unwrap().ok());
    });
}
