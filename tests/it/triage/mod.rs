//! `wavestub triage`, `monitor triage` and `monitor descriptor`.

mod faults;
mod hangs;
mod logs;
mod moments;
mod samples;
mod simulator;
mod umr;

use std::ffi::OsStr;

use serde_json::Value;

/// The JSON and the screen.
fn triage<S: AsRef<OsStr>>(args: &[S]) -> (Value, String) {
    let run = |flags: &[&str]| {
        crate::common::wavestub(flags.iter().map(OsStr::new).chain(args.iter().map(S::as_ref))).success()
    };
    let screen = run(&["triage"]);
    assert!(screen.lines().count() <= 50, "more than a screen:\n{screen}");
    (serde_json::from_str(&run(&["triage", "--json"])).unwrap(), screen)
}
