//! Which instructions execute, and that none can bring the simulator down.

mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

use super::op::prepare;
use super::*;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::{Inst, decode};
use crate::model::{HwReg, Scalar, Vector};
use crate::sim::wave::{Mode, Wave, slot};

const TARGETS: [(&str, u8); 10] = [
    ("gfx900", 64),
    ("gfx906", 64),
    ("gfx908", 64),
    ("gfx90a", 64),
    ("gfx942", 64),
    ("gfx1012", 32),
    ("gfx1030", 64),
    ("gfx1100", 32),
    ("gfx1151", 64),
    ("gfx1201", 32),
];

/// Parts of the names of everything that `docs/simulator.md` lists as missing, wholly or in most forms.
const MISSING: &[&str] = &[
    "image_",
    "_format_",
    "export",
    "_interp_",
    "_param_load",
    "_direct_load",
    "ds_gws_",
    "_ordered_",
    "_gs_reg_",
    "_bvh_",
    "v_smfmac_",
    "v_swmmac_",
    "_load_tr_",
    "_block",
    "s_barrier_",
    "_barrier_state",
    "s_wakeup_barrier",
    "s_alloc_vgpr",
    "s_subvector_",
    "s_setvskip",
    "s_setkill",
    "_fork",
    "s_cbranch_join",
    "s_scratch_",
    "_src2_",
    "ds_condxchg32",
    "v_mqsad_u32_u8",
    "v_screen_partition",
    "s_code_end",
    "v_illegal",
    "s_get_waveid",
    "s_sendmsg_rtn",
];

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

/// One page at every address whose bit 12 is clear.
#[derive(Clone, PartialEq)]
struct Striped {
    page: Vec<u8>,
    lds: Vec<u8>,
}

impl Memory for Striped {
    fn readable(&self, address: u64, bytes: usize) -> Option<&[u8]> {
        self.page.get(address as usize % 0x2000..)?.chunks(bytes).next()
    }

    fn writable(&mut self, address: u64, bytes: usize) -> Option<&mut [u8]> {
        self.page.get_mut(address as usize % 0x2000..)?.chunks_mut(bytes).next()
    }

    fn lds(&self) -> &[u8] {
        &self.lds
    }

    fn lds_mut(&mut self) -> &mut [u8] {
        &mut self.lds
    }

    fn clock(&self) -> u64 {
        0
    }
}

fn random_wave(chip: &'static Chip, lanes: u8, random: &mut TestRng) -> Wave {
    let mut wave = Wave::new(chip, lanes, 200, 16);
    // Never a NaN, since the payload that an operation on two of them gives is not defined.
    let limit = [0x7fc, 0x1fff, 0xbfff_ffff][random.next_u32() as usize % 3];
    let mut value =
        || [0, limit, random.next_u32() & limit, random.next_u32() & limit][random.next_u32() as usize % 4];
    wave.scalars[..usize::from(slot::SCC)].fill_with(&mut value);
    for number in 0..200 {
        wave.vector_mut(Vector::Vgpr(number)).unwrap().fill_with(&mut value);
    }
    if random.next_u32().is_multiple_of(2) {
        wave.set_hardware(HwReg::Mode, random.next_u32());
    } else {
        wave.set_field(HwReg::Mode, "FP_DENORM", 15);
        wave.set_scalar(Scalar::Exec, u64::MAX);
    }
    wave
}

/// Random bytes reach nearly every opcode. Each runs a few times on random state.
#[test]
fn the_whole_opcode_table_executes_or_is_known_to_be_missing() {
    let mut random = TestRng::deterministic_rng(RngAlgorithm::XorShift);
    let mut unexpected = BTreeSet::new();
    for (gpu, lanes) in TARGETS {
        let chip = Chip::named(gpu).unwrap();
        let waves: Vec<_> = (0..12).map(|_| random_wave(chip, lanes, &mut random)).collect();
        let mut runs = BTreeMap::<_, usize>::new();
        for _ in 0..900_000 {
            // Long encodings have most opcodes and many fields, and more decode if most of those are zero.
            let sparse =
                random.next_u64() & (random.next_u64() | 0xffff_0000) & (random.next_u64() | 0xffff_ffff);
            // Some formats, such as SOP1 and VOP1, have prefixes too long to come up by chance.
            let prefixes = [0, 0x8000_0000, 0xc000_0000, 0xc000_0000, 0xbe00_0000, 0x7e00_0100];
            let prefix = prefixes[random.next_u32() as usize % prefixes.len()];
            let first = sparse & !0x8000_0000 | prefix;
            let words = [first, random.next_u64() & random.next_u64(), 0];
            let Some(inst) = decode(chip, lanes, bytemuck::bytes_of(&words)) else { continue };
            let runs = runs.entry(inst.opcode.operation).or_default();
            if *runs < 4 && prepare(&inst, chip, lanes).is_some() {
                *runs += 1;
                run_anyhow(
                    &Op::new(&inst, chip, lanes),
                    &waves[random.next_u32() as usize % waves.len()],
                    &inst,
                );
            }
        }
        let missing: Vec<_> = runs.iter().filter(|(_, runs)| **runs == 0).map(|(name, _)| *name).collect();
        println!("{gpu}: {} of {} operations execute", runs.len() - missing.len(), runs.len());
        unexpected.extend(
            missing
                .into_iter()
                .filter(|name| *name != "exp" && !MISSING.iter().any(|part| name.contains(part))),
        );
    }
    assert!(unexpected.is_empty(), "{unexpected:?}");
}

fn run_anyhow(op: &Op, before: &Wave, inst: &Inst) {
    let untouched = Striped { page: vec![0x3c; 0x1000], lds: vec![0x81; 0x1000] };
    let (mut wave, mut memory) = (before.clone(), untouched.clone());
    let mut announced_write = false;
    op.accesses(&wave, &mut |access| announced_write |= access.direction != Direction::Read);
    op.new_nans(&wave);
    let faulted = matches!(op.execute(&mut wave, &mut memory), Outcome::Fault(_));
    let mut slowly = before.clone();
    slowly.mode.unusual |= Mode::ALWAYS;
    op.execute(&mut slowly, &mut untouched.clone());
    let same = (slowly.scalars, &slowly.vgprs) == (wave.scalars, &wave.vgprs);
    assert!(same, "`{inst}` differs between its fast and its general path");
    assert!(memory == untouched || announced_write && !faulted, "`{inst}` wrote memory");
    assert!(!faulted || wave.vgprs == before.vgprs && wave.pc == before.pc, "`{inst}` faulted, yet ran");
    assert!(wave.scalars[slot::ZERO.into()..slot::DISCARD.into()] == [0; 16], "`{inst}` wrote to null");
}
