//! Which instructions execute.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::{decode, samples};
use crate::model::fits_glob;
use crate::sim::exec::op::prepare;
use crate::sim::exec::quirks::Quirks;

/// How often each mnemonic occurs in a library's functions, and how often it does not execute.
fn census(library: &Path, gpu: &str) -> BTreeMap<&'static str, [u64; 2]> {
    let mut counts = BTreeMap::<_, [u64; 2]>::new();
    let chip = Chip::named(gpu).unwrap();
    for object in crate::amdgpu::object::open(library, Some(gpu)).unwrap() {
        for function in &object.functions {
            let (mut code, lanes) =
                (object.code_in(function.range.clone()), object.lanes_at(function.range.start));
            while !code.is_empty() {
                let inst = decode(chip, lanes, code).unwrap();
                let [all, missing] = counts.entry(inst.opcode.mnemonic).or_default();
                *all += 1;
                *missing += u64::from(prepare(&inst, chip, lanes).is_none());
                code = &code[inst.size..];
            }
        }
    }
    counts
}

/// `WAVESTUB_LIBRARY` names another library to count, such as librocsparse.
#[test]
fn every_instruction_of_rocrand_executes() {
    let library =
        std::env::var("WAVESTUB_LIBRARY").unwrap_or("/usr/lib/x86_64-linux-gnu/librocrand.so.1".into());
    for gpu in ["gfx900", "gfx906", "gfx908", "gfx90a", "gfx1030"] {
        let counts = census(Path::new(&library), gpu);
        let missing: Vec<_> = counts.iter().filter(|(_, [_, missing])| *missing > 0).collect();
        let instructions: u64 = counts.values().map(|[all, _]| all).sum();
        println!("{gpu}: {instructions} instructions, {} mnemonics", counts.len());
        assert!(counts.len() > 150 && missing.is_empty(), "{gpu}: {missing:?}");
    }
}

#[test]
fn the_manual_lists_exactly_the_missing_instructions() {
    let manual = include_str!("../../../../docs/simulator.md");
    let section = manual.split("\n## ").find(|section| section.starts_with("What is missing")).unwrap();
    let rows = section.lines().filter(|line| line.starts_with('|'));
    // A row that starts with a chip's name holds for that chip alone.
    let patterns: Vec<_> = rows
        .flat_map(|row| {
            let chip = row.split([' ', ':']).nth(1).filter(|word| word.starts_with("gfx"));
            row.split('`').skip(1).step_by(2).map(move |pattern| (chip, pattern))
        })
        .collect();

    let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let (mut idle, mut untrue, mut running) = (BTreeSet::from_iter(&patterns), BTreeSet::new(), 0);
    for chip in Chip::all()
        .iter()
        .filter(|chip| chip.family.as_ref() == Some(&chip.name) && Quirks::of(chip).is_some())
    {
        let lanes = if chip.wave32 { 32 } else { 64 };
        for (mnemonic, sample) in samples::opcodes(chip, lanes) {
            let listed = patterns.iter().find(|(only, pattern)| {
                only.is_none_or(|name| name == chip.name) && fits_glob(pattern, mnemonic)
            });
            let tries = if listed.is_some() { 20 } else { 2000 };
            let mut forms = (0..tries).filter_map(|_| sample(&mut random)).peekable();
            if forms.peek().is_none() {
                continue;
            }
            let runs = forms.any(|inst| prepare(&inst, chip, lanes).is_some());
            listed.inspect(|entry| _ = idle.remove(entry));
            if runs == listed.is_some() {
                untrue.insert((runs, mnemonic));
            }
            running += usize::from(runs);
        }
    }
    assert!(running > 10_000);
    assert!(
        untrue.is_empty() && idle.is_empty(),
        "whether these run: {untrue:?}\nno such instructions: {idle:?}"
    );
}
