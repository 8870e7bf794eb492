//! The files of the job history, as a crash or a full disk may leave them.
#![no_main]

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use bsup_fuzz::assert_survives_saving;
use bsup_host::{Outcome, Report};
use tempfile::TempDir;

static STATE: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());

fn folder() -> PathBuf {
    STATE.path().join("bsupctl/jobs")
}

fn read(text: &str) -> Vec<Report> {
    fs::write(folder().join("job.jsonl"), text).unwrap();
    bsupctl::fuzz::history()
}

libfuzzer_sys::fuzz_target!(
    init: {
        DirBuilder::new().recursive(true).mode(0o700).create(folder()).unwrap();
        // SAFETY: The fuzzer has started no thread yet, so nothing else reads the environment.
        unsafe { std::env::set_var("XDG_STATE_HOME", STATE.path()) };
    },
    |text: &str| {
        // Only a file of this boot can prove that a request never left.
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
        let text = text.replace("THIS_BOOT", boot.trim());
        let whole = read(&text);
        whole.iter().for_each(assert_survives_saving);

        let cut = read(&format!("{text}\n{{\"sent\":"));
        assert_eq!(cut.len(), whole.len());
        for (cut, whole) in cut.iter().zip(&whole) {
            // The line that was cut short may have said that this host's request had left.
            let proof = "because the controller was lost first; retry it";
            assert!(!cut.error.iter().any(|it| it.message.ends_with(proof)));
            assert!(cut.outcome == whole.outcome || whole.outcome == Outcome::Skipped);
            assert_eq!(cut.ok(), whole.ok());
        }
    }
);
