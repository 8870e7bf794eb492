//! What a report says about a step's place in a release.

use serde::{Deserialize, Serialize};

/// The condition of a cleanup step. Any other step runs only while nothing has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum When {
    /// It runs only if an earlier step or the check has failed.
    Failed,
    /// It runs in any case.
    Always,
}

/// How the cleanup steps after a failure went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rollback {
    /// Every one of them succeeded.
    Ok,
    /// Some were tried, and not all succeeded.
    Failed,
    /// None was tried.
    Skipped,
}
