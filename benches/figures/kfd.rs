//! System calls of the KFD route, over the simulated driver.

#[path = "../../tests/kfd/calls.rs"]
mod calls;

use crate::report::Report;

pub fn figures(report: &mut Report) {
    let [few, many] = [4, 2560].map(|waves| calls::count(waves, 12));
    report.count(
        "KFD: system calls to attach, with 4 and 2,560 waves",
        format!("{} and {}", few.attach, many.attach),
    );
    report.ratio(
        "KFD: system calls of a `stepi` with 2,560 waves, against 4",
        "calls",
        many.step,
        few.step,
        1.0,
    );
}
