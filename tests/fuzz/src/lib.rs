//! What several fuzz targets check.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::LazyLock;

use bsup_host::Report;
use bsup_host::targets::{Selection, fold};
use tempfile::TempDir;

/// Fails if `text` could drive a terminal or start a line of its own.
pub fn assert_inert(text: &str) {
    assert!(!text.contains(char::is_control), "{text:?}");
}

/// Writes `bytes` to a file that is alone in its folder.
pub fn saved(bytes: &[u8]) -> PathBuf {
    static FOLDER: LazyLock<TempDir> = LazyLock::new(|| TempDir::new().unwrap());
    let path = FOLDER.path().join("hosts");
    std::fs::write(&path, bytes).unwrap();
    path
}

/// The chosen hosts' names. Each host must give a safe name for a file and a safe word for ssh.
pub fn names(selection: &Selection) -> Option<BTreeSet<String>> {
    let targets = selection
        .targets()
        .inspect_err(|error| assert_inert(&error.to_string()));
    let names = targets.ok()?.into_iter().map(|target| {
        let (word, file) = (target.destination.to_string(), target.file_name());
        for text in [&target.name, &word, &file] {
            assert_inert(text);
        }
        assert!(!word.starts_with('-') && !word.contains(' '), "{word:?}");
        assert!(
            !file.contains('/') && !["", ".", ".."].contains(&&*file),
            "{file:?}"
        );
        if let Err(error) = target.variables() {
            assert_inert(&error.to_string());
        }
        target.name
    });
    Some(names.collect())
}

/// Fails unless the folded list of the chosen hosts selects the same ones.
pub fn assert_folds(selection: &Selection) {
    let Some(chosen) = names(selection).filter(|names| (1..1000).contains(&names.len())) else {
        return;
    };
    let list = fold(chosen.iter().map(String::as_str));
    let mut again = Selection::new();
    again.add_list(&list).unwrap();
    assert_eq!(names(&again), Some(chosen), "{list}");
}

/// Fails unless a result has the same verdict and output once it has been saved and read again.
pub fn assert_survives_saving(report: &Report) {
    let line = serde_json::to_string(report).unwrap();
    let again: Report = serde_json::from_str(&line).unwrap();
    let verdict = |it: &Report| (it.ok(), it.outcome, it.may_have_run());
    assert_eq!(verdict(&again), verdict(report), "{line}");
    assert_eq!(serde_json::to_string(&again).unwrap(), line);
}
