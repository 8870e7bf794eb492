//! The library, as people who know std, tokio and duct use it.

mod defaults;
mod pipes;
mod redirects;
mod results;

use bsup_host::{Error, ErrorKind, Report};

const MIB: usize = 1 << 20;

fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().build().unwrap().block_on(future)
}

/// Asserts that a request was refused as written, in these words.
#[track_caller]
fn assert_invalid(result: Result<Report, Error>, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidRequest, "{error}");
    assert!(!error.may_have_run(), "{error}");
    assert!(error.to_string().contains(words), "{error}");
}
