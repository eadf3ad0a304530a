//! `dump` and `triage` on files, and snapshots. The readers' own tests are in `src/backend/dump/tests`.

mod code;
mod inputs;
mod snapshots;

use std::path::Path;

fn fixture(name: &str) -> String {
    text_of(&crate::common::repository("tests/fixtures/dumps").join(name))
}

fn text_of(path: &Path) -> String {
    path.display().to_string()
}

/// The one line with which the command refuses its input.
#[track_caller]
fn refusal(args: &[&str]) -> String {
    let outcome = crate::common::wavestub(args);
    assert_eq!(
        (outcome.status, outcome.stdout.as_str(), outcome.stderr.lines().count()),
        (2, "", 1),
        "{outcome:?}"
    );
    outcome.stderr
}
