//! Prints every figure of `docs/performance.md`, each against a baseline measured in the same run.
//!
//! `cargo bench --all-features -- WORD` runs only the areas whose names contain WORD.

mod breakpoints;
mod checks;
#[allow(dead_code, reason = "the benchmarks use a part of the tests' helpers")]
#[path = "../../tests/it/common/mod.rs"]
mod common;
mod debugger;
mod disasm;
mod dumps;
mod editor;
mod history;
mod instructions;
mod live;
mod programs;
mod report;
mod simulator;
mod vulkan;

use report::Report;

type Area = (&'static str, fn(&mut Report));

const AREAS: &[Area] = &[
    ("breakpoints", breakpoints::figures),
    ("debugger", debugger::figures),
    ("editor", editor::figures),
    ("history", history::figures),
    ("checks", checks::figures),
    ("dumps", dumps::figures),
    ("disasm", disasm::figures),
    ("live", live::figures),
    ("programs", programs::figures),
    ("vulkan", vulkan::figures),
    ("simulator", simulator::figures),
    ("instructions", instructions::figures),
];

fn main() {
    report::act_as_probe();
    let words: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let mut report = Report::new();
    for (name, figures) in AREAS {
        if words.is_empty() || words.iter().any(|word| name.contains(word)) {
            figures(&mut report);
        }
    }
}
