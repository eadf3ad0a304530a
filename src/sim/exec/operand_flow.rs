//! The dataflow that an instruction's operands tell: each result comes from all inputs. It serves the scalar unit,
//! and the few vector instructions that have nothing more exact.

use std::ops::Range;

use super::access::{Access, Direction};
use super::effect::{Dataflow, Output, at, constant, copy};
use super::op::Op;
use super::operand::{Context, Source, Uniform};
use crate::amdgpu::isa::{Encoding, Field, Role};
use crate::model::{Cause, Meaning};
use crate::sim::wave::{Wave, location_of_slot, slot};

/// Each with its size in bytes.
type Operands = Vec<(Source, u32)>;

pub struct OperandFlow {
    op: Op,
    /// Without its size, as in `s_mov`.
    stem: &'static str,
    results: Operands,
    inputs: Operands,
    is_scalar_load: bool,
}

impl OperandFlow {
    pub fn new(context: &Context, op: Op) -> Self {
        let (inst, name) = (context.inst, context.name());
        let stem = name.rsplit_once('_').map_or(name, |(stem, _)| stem);
        let operands = |wanted: &dyn Fn(Role) -> bool| {
            let operands = inst.operands.iter().filter(|operand| wanted(operand.role));
            Vec::from_iter(operands.filter_map(|one| Some((Source::of(one)?, 4 * u32::from(one.dwords)))))
        };
        let mut results = operands(&|role| matches!(role, Role::Dst | Role::Carry));
        let mut inputs = operands(&|role| matches!(role, Role::Src0 | Role::Src1 | Role::Src2 | Role::Data));
        let of_slot = |slot, bytes| (Source::Uniform(Uniform::slot(slot)), bytes);
        if matches!(stem, "s_addk" | "s_mulk" | "s_bitset0" | "s_bitset1") {
            inputs.extend(results.first());
        }
        if matches!(stem, "s_movk" | "s_cmovk" | "s_addk" | "s_mulk") {
            inputs.push((Source::Uniform(Uniform::constant(inst.field(Field::Simm16) as i16 as u64)), 4));
        }
        if matches!(stem, "s_addc" | "s_subb") {
            inputs.push(of_slot(slot::SCC, 4));
        }
        if name.starts_with("s_cmp") || name.starts_with("s_bitcmp") {
            results.push(of_slot(slot::SCC, 4));
        }
        if name.contains("exec_b") {
            let exec = of_slot(slot::EXEC, results.first().map_or(4, |result| result.1));
            results.push(exec);
            inputs.push(exec);
        }
        let is_scalar_load = inst.opcode.encoding == Encoding::Smem && name.contains("_load_");
        Self { op, stem, results, inputs, is_scalar_load }
    }

    fn accesses(&self, wave: &Wave, wanted: impl Fn(Direction) -> bool) -> Vec<Access> {
        let mut all = Vec::new();
        self.op.accesses(wave, &mut |access| all.extend(wanted(access.direction).then(|| access.clone())));
        all
    }

    /// What M0 adds to the numbers of the source and of the result.
    fn offsets(&self, wave: &Wave) -> [u8; 2] {
        let m0 = wave.word(slot::M0);
        let offsets = match self.stem {
            "s_movrels" => [m0, 0],
            "s_movreld" => [0, m0],
            "s_movrelsd_2" => [m0 & 0x3ff, m0 >> 16 & 0x3ff],
            _ => [0; 2],
        };
        offsets.map(|offset| offset.min(slot::SCC.into()) as u8)
    }
}

impl Dataflow for OperandFlow {
    fn outputs(&self, wave: &Wave) -> Vec<Output> {
        if self.stem.starts_with("s_cmov") && wave.word(slot::SCC) == 0 {
            return Vec::new();
        }
        let in_registers = self.results.iter().filter_map(|&(result, bytes)| match result {
            Source::Vector(register) => Some(Output::new(register.location(0, bytes), wave.exec())),
            Source::Uniform(Uniform { slot, .. }) => {
                location_of_slot(slot.saturating_add(self.offsets(wave)[1]), bytes).map(Output::scalar)
            }
        });
        let stores = self.accesses(wave, |direction| direction != Direction::Read);
        in_registers.chain(stores.iter().map(Output::in_memory)).collect()
    }

    fn cause(&self, wave: &Wave, _: usize, lane: u8, part: Range<u32>) -> Cause {
        let loads = self.accesses(wave, |direction| direction != Direction::Write);
        let mut loaded =
            loads.iter().filter(|load| load.lanes >> lane & 1 == 1).map(|load| load.location(lane));
        if self.is_scalar_load {
            let source = loaded.next().filter(|source| source.bytes > part.start);
            return source.map_or(Cause::OutOfRange, |it| copy(it.part(part.start..part.end.min(it.bytes))));
        }
        let moved = match self.stem {
            "s_cselect" => self.inputs.get(usize::from(wave.word(slot::SCC) == 0)),
            stem if stem.starts_with("s_mov") || stem.starts_with("s_cmov") => self.inputs.first(),
            _ => None,
        };
        if let Some((source, _)) = moved {
            let value = source.dword(self.offsets(wave)[0]).value(wave, lane, part, Meaning::Bits);
            return value.location.map_or(Cause::Computed(vec![constant(value.bits)]), copy);
        }
        let eights = |bytes: u32| (0..bytes).step_by(8).map(move |start| start..bytes.min(start + 8));
        let in_registers = (self.inputs.iter()).flat_map(|&(source, bytes)| {
            eights(bytes).map(move |part| source.value(wave, lane, part, Meaning::Bits))
        });
        let in_memory =
            loaded.flat_map(|all| eights(all.bytes).map(move |part| at(all.part(part), Meaning::Bits)));
        Cause::Computed(in_registers.chain(in_memory).collect())
    }
}
