//! An instruction with its dataflow, for following a value through it.

use std::ops::Range;

use super::access::{Direction, NoMemory};
use super::effect::{Dataflow, Output};
use super::matrix::Product;
use super::op::Op;
use super::operand::{Context, Source};
use super::operand_flow::OperandFlow;
use super::quirks::Quirks;
use super::{alu, lane_flow, load_store};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::isa::{Encoding, Field, Inst, Operand, Place, Role, Special};
use crate::model::{Cause, Location, Storage, Tile};
use crate::sim::wave::{Wave, location_of_slot, slot};

pub struct Flow {
    pub inst: Inst,
    pub op: Op,
    dataflow: Box<dyn Dataflow>,
    /// Lane 0's part of the registers that it names as results. `None` if it may write others.
    results: Option<Vec<Location>>,
    may_store: bool,
}

impl Flow {
    /// `None` on a chip that the simulator lacks.
    pub fn new(inst: Inst, chip: &'static Chip, lanes: u8) -> Option<Self> {
        let (op, name) = (Op::new(&inst, chip, lanes), inst.opcode.operation);
        let context = &Context { inst: &inst, chip, quirks: Quirks::of(chip)?, lanes };
        let exact = match op.accesses_memory() {
            true => load_store::dataflow(context),
            false => alu::dataflow(context)
                .or_else(|| lane_flow::dataflow(context))
                .or_else(|| Some(Box::new(Product::new(context)?))),
        };
        let results = inst.written().filter_map(|operand| match Source::of(operand)? {
            Source::Vector(register) => Some(register.location(0, 4 * u32::from(operand.dwords))),
            Source::Uniform(uniform) => location_of_slot(uniform.slot, 4 * u32::from(operand.dwords)),
        });
        let is_indirect = name.contains("movrel") || name.starts_with("v_") && name.contains("swap");
        Some(Self {
            dataflow: exact.unwrap_or_else(|| Box::new(OperandFlow::new(context, op.clone()))),
            results: (!is_indirect).then(|| results.collect()),
            may_store: op.accesses_memory()
                && !(name.contains("_load_") && inst.operand(Role::Dst).is_some()),
            op,
            inst,
        })
    }

    /// Whether it could write some of `target` in any wave whose MODE has no GPR_IDX_EN.
    pub fn may_write(&self, target: Location) -> bool {
        let names =
            |results: &Vec<Location>| results.iter().any(|one| one.overlap(target.in_lane(0)).is_some());
        match target.storage {
            Storage::Special(_) | Storage::Scc => true,
            Storage::Lds => self.may_store,
            Storage::Global | Storage::Private(_) => {
                self.may_store && self.inst.opcode.encoding != Encoding::Ds
            }
            Storage::Vgprs(_) | Storage::Agprs(_) | Storage::Sgprs => self.results.as_ref().is_none_or(names),
        }
    }

    /// Whether it takes the f32 or f64 in a register as a term or a factor, and puts the result in its place. A NaN
    /// there then stays one, and an infinity never turns finite.
    pub fn carries(&self, target: Location) -> bool {
        const VERBS: [&str; 14] = [
            "add", "sub", "subrev", "mul", "fma", "fmac", "fmaak", "fmamk", "mad", "mac", "madak", "madmk",
            "mfma", "wmma",
        ];
        let suffix = if target.bytes == 8 { "f64" } else { "f32" };
        let halves = [&self.inst].into_iter().chain(self.inst.dual.as_deref());
        halves.filter_map(|half| Some((half, half.operand(Role::Dst)?))).all(|(half, result)| {
            let Some(Source::Vector(first)) = Source::of(result) else { return true };
            let is_packed = half.opcode.operation.starts_with("v_pk_");
            let mut words = half.opcode.operation.split('_').skip(1 + usize::from(is_packed));
            let (verb, result_type) = (words.next().unwrap_or(""), words.next());
            let is_in_place = |operand: &Operand| {
                (operand.place, operand.bank, operand.dwords) == (result.place, result.bank, result.dwords)
                    && !operand.is_written()
                    && (operand.role == Role::Src2 || !verb.ends_with("mma") && verb != "mfma")
                    && (!is_packed || !operand.high && operand.high_hi)
            };
            let is_plain = half.dpp().is_none() && half.sdwa().is_none() && half.field(Field::Clamp) == 0;
            let written = first.location(0, 4 * u32::from(result.dwords));
            written.overlap(target.in_lane(0)).is_none_or(|part| {
                let is_whole = part.len() == target.bytes as usize && part.start % target.bytes == 0;
                let is_arithmetic = VERBS.contains(&verb) && result_type == Some(suffix);
                is_whole && is_arithmetic && is_plain && half.operands.iter().any(is_in_place)
            })
        }) && self.results.is_some()
    }

    /// Whether this wave is about to write some of `target`.
    pub fn writes(&self, wave: &Wave, target: Location) -> bool {
        if !target.is_memory() {
            return self.outputs(wave).iter().any(|output| output.lanes_at(target) != 0);
        }
        let mut writes = false;
        self.op.accesses(wave, &mut |access| {
            writes |= access.direction != Direction::Read && access.lanes_at(target) != 0
        });
        writes
    }

    pub fn reads_scc(&self) -> bool {
        let names_it =
            self.inst.operands.iter().any(|operand| operand.place == Place::Special(Special::SrcScc));
        let starts = ["s_cselect", "s_cmov", "s_addc", "s_subb", "s_cbranch_scc"];
        names_it || starts.iter().any(|start| self.inst.opcode.operation.starts_with(start))
    }

    /// Found by trying: it does if SCC ends up the same, whatever it was.
    pub fn sets_scc(&self, chip: &'static Chip, lanes: u8) -> bool {
        let after = |before| {
            let mut wave = Wave::new(chip, lanes, 0, 0);
            wave.set_word(slot::SCC, before);
            self.op.execute(&mut wave, &mut NoMemory);
            wave.word(slot::SCC)
        };
        self.inst.opcode.mnemonic.starts_with("s_") && after(0) == after(1)
    }

    pub fn outputs(&self, wave: &Wave) -> Vec<Output> {
        if self.op.is_skipped(wave) { Vec::new() } else { self.dataflow.outputs(wave) }
    }

    /// As `Dataflow::cause`.
    pub fn cause(&self, wave: &Wave, output: usize, lane: u8, part: Range<u32>) -> Cause {
        self.dataflow.cause(wave, output, lane, part)
    }

    /// A, B, C and D, if it is a matrix instruction.
    pub fn tiles(&self, wave: &Wave) -> Option<[Tile; 4]> {
        let (chip, lanes) = (wave.chip(), wave.lanes());
        Some(Product::new(&Context { inst: &self.inst, chip, quirks: Quirks::of(chip)?, lanes })?.tiles(wave))
    }
}
