//! Every fast path against the general one, on seeded instructions and state.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::state::{Striped, random_wave};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::samples::{self, pick};
use crate::amdgpu::isa::{Inst, decode};
use crate::sim::exec::number::Format;
use crate::sim::exec::op::prepare;
use crate::sim::exec::{Block, Direction, Op, Outcome};
use crate::sim::wave::{Mode, Wave, slot};

pub const TARGETS: [(&str, u8); 6] =
    [("gfx906", 64), ("gfx950", 64), ("gfx1030", 32), ("gfx1151", 64), ("gfx1201", 32), ("gfx1250", 32)];

/// How many forms of each opcode are tried. Memory instructions get more, since few of them meet usable addresses.
const FORMS: usize = if cfg!(debug_assertions) { 3 } else { 24 };

const PASS_NANS_ON: [&str; 13] =
    ["add", "sub", "mul", "ma", "dot", "div_f", "scalef", "floor", "ceil", "trunc", "rndne", "sin", "cos"];

/// Which of several NaN inputs an operation returns, and with which sign and quiet bit, is the host compiler's choice.
fn are_both_nans(inst: &Inst, a: u32, b: u32) -> bool {
    let both = |format: Format, bits: fn(u32) -> u64| {
        bits(a) == bits(b) || format.is_nan(bits(a)) && format.is_nan(bits(b))
    };
    // The text names both halves of a dual instruction.
    let text = inst.to_string();
    let name = if text.contains("::") { &text } else { inst.opcode.operation };
    let computes =
        PASS_NANS_ON.iter().any(|verb| name.contains(verb)) && !inst.opcode.operation.contains("max");
    let in_halves = both(Format::F16, |value| u64::from(value & 0xffff))
        && both(Format::F16, |value| u64::from(value >> 16));
    computes && (name.contains("f32") && both(Format::F32, u64::from) || name.contains("f16") && in_halves)
}

fn same_vectors(inst: &Inst, a: &Wave, b: &Wave) -> bool {
    [(&a.vgprs, &b.vgprs), (&a.agprs, &b.agprs)].into_iter().filter(|(a, b)| a != b).all(|(fast, plain)| {
        let [fast, plain]: [&[u32]; 2] = [fast, plain].map(|file| bytemuck::cast_slice(file));
        let is_double_nan = |values: &[u32], at: usize| {
            let lanes = usize::from(a.lanes());
            [at, at + lanes].iter().any(|&at| {
                values.get(at).is_some_and(|high| {
                    high & 0x7ff0_0000 == 0x7ff0_0000
                        && (high & 0xf_ffff != 0 || at >= lanes && values[at - lanes] != 0)
                })
            })
        };
        (0..fast.len()).filter(|&at| fast[at] != plain[at]).all(|at| {
            are_both_nans(inst, fast[at], plain[at])
                || inst.opcode.operation.ends_with("f64")
                    && is_double_nan(fast, at)
                    && is_double_nan(plain, at)
        })
    })
}

/// The halves of a dual instruction must have different destinations, so nothing says which of two stands.
pub fn writes_twice(inst: &Inst) -> bool {
    fn destinations(half: &str) -> impl Iterator<Item = &str> {
        half.split(' ')
            .nth(1)
            .unwrap()
            .split(|c: char| !c.is_ascii_digit())
            .filter(|number| !number.is_empty())
    }
    let text = inst.to_string();
    text.split_once(" :: ")
        .is_some_and(|(x, y)| destinations(x).any(|one| destinations(y).any(|other| one == other)))
}

/// What is wrong with running one instruction.
fn fault(inst: &Inst, op: &Op, before: &Wave, untouched: &Striped) -> Option<&'static str> {
    let (mut wave, mut memory) = (before.clone(), untouched.clone());
    let mut announced_write = false;
    op.accesses(&wave, &mut |access| announced_write |= access.direction != Direction::Read);
    op.new_nans(&wave);
    let outcome = op.execute(&mut wave, &mut memory);
    let faulted = matches!(outcome, Outcome::Fault(_));

    let (mut plain, mut plain_memory) = (before.clone(), untouched.clone());
    plain.mode.unusual |= Mode::ALWAYS;
    let same_outcome = op.execute(&mut plain, &mut plain_memory) == outcome;
    let same_scalars = (0..usize::from(slot::DISCARD)).all(|at| {
        wave.scalars[at] == plain.scalars[at] || are_both_nans(inst, wave.scalars[at], plain.scalars[at])
    });
    let checks = [
        (same_outcome && same_scalars && same_vectors(inst, &wave, &plain), "differs between its paths"),
        (memory == plain_memory, "writes memory differently on its paths"),
        (memory == *untouched || announced_write && !faulted, "wrote memory"),
        (!faulted || wave.vgprs == before.vgprs && wave.pc == before.pc, "faulted, yet ran"),
        (wave.scalars[slot::ZERO.into()..slot::DISCARD.into()] == [0; 16], "wrote to null"),
    ];
    checks.into_iter().find_map(|(holds, fault)| (!holds).then_some(fault))
}

#[test]
fn every_opcode_does_the_same_on_its_fast_and_general_paths() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let (mut faults, memory) = (BTreeMap::new(), Striped::random(&mut random));
    for (gpu, lanes) in TARGETS {
        let chip = Chip::named(gpu).unwrap();
        let waves = [false, true].map(|addresses| {
            Vec::from_iter((0..24).map(|_| random_wave(chip, lanes, addresses, &mut random)))
        });
        for (mnemonic, sample) in samples::opcodes(chip, lanes) {
            let is_transfer = ["_load", "_store", "_read", "_write", "atomic_add"]
                .iter()
                .any(|verb| mnemonic.contains(verb));
            let forms = (0..40 * FORMS)
                .filter_map(|_| sample(&mut random))
                .filter(|inst| prepare(inst, chip, lanes).is_some());
            for inst in Vec::from_iter(forms.take(if is_transfer { 6 * FORMS } else { FORMS })) {
                let op = Op::new(&inst, chip, lanes);
                let wave = &waves[usize::from(op.accesses_memory())][random.next_u32() as usize % 24];
                if let Some(fault) = fault(&inst, &op, wave, &memory).filter(|_| !writes_twice(&inst)) {
                    faults.insert(
                        inst.opcode.operation,
                        format!("{gpu}: `{inst}` {fault}, in {:?}", wave.mode),
                    );
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", Vec::from_iter(faults.into_values()).join("\n"));
}

#[test]
fn a_block_does_what_its_instructions_do_one_by_one() {
    let (chip, mut random) =
        (Chip::named("gfx1100").unwrap(), TestRng::deterministic_rng(RngAlgorithm::XorShift));
    let untouched = Striped::random(&mut random);
    for _ in 0..300 {
        let mut ops = BTreeMap::new();
        let mut pc = 0x100;
        for _ in 0..12 {
            let distance = u64::from((random.next_u32() % 16).wrapping_sub(10) as u16);
            // s_add_i32, s_bitcmp1_b32, v_add_nc_u32, s_nop, s_barrier, global_load_b32, and three branches.
            let words =
                [0x8100_8100, 0xbf0d_8100, 0x4a02_0200, 0xbf80_0000, 0xbfbd_0000, 0x0204_0001_dc52_0000];
            let branch = pick(&mut random, &[0xbfa0_0000, 0xbfa1_0000, 0xbfa2_0000]) | distance;
            let choices = [pick(&mut random, &words), pick(&mut random, &words[..4]), branch];
            let op =
                Op::new(&decode(chip, 32, &pick(&mut random, &choices).to_le_bytes()).unwrap(), chip, 32);
            pc += ops.entry(pc).or_insert(op).bytes();
        }
        let mut wave = Wave::new(chip, 32, 4, 0);
        (wave.pc, wave.scalars[0]) = (0x100, random.next_u32() % 0x2000);
        wave.set_word(slot::EXEC, u32::MAX);
        let (mut stepped, budget) = (wave.clone(), u64::from(random.next_u32() % 60));
        let (count, outcome) = Block::new(ops.values()).run(&mut wave, &mut untouched.clone(), budget);

        let mut step = || ops[&stepped.pc].execute(&mut stepped, &mut untouched.clone());
        assert!(count <= budget && (0..count).all(|_| step() == Outcome::Next));
        assert!(outcome == Outcome::Next || step() == outcome);
        assert!(
            stepped == wave && (count == budget || outcome != Outcome::Next || !ops.contains_key(&wave.pc))
        );
    }
}
