//! The dataflow of the instructions that move values between lanes.
//!
//! It is found by running the instruction on registers in which each half of a dword holds a label of its own.

use std::ops::Range;

use super::access::NoMemory;
use super::effect::{Dataflow, Output, constant, copy};
use super::op::Op;
use super::operand::{Context, Source};
use crate::amdgpu::isa::{Place, Role};
use crate::model::{Cause, Location, Meaning};
use crate::sim::wave::{Wave, slot};

/// In a label. Below it are the half, the operand's index and the lane.
const LABELLED: u32 = 1 << 15;

struct LaneFlow {
    /// The instruction with its result in v0 or s0, its data in v1 or s1, and whatever picks the lanes after those.
    op: Op,
    /// What stands in each of those places.
    operands: Vec<Source>,
    is_relative: bool,
}

pub fn dataflow(context: &Context) -> Option<Box<dyn Dataflow>> {
    let name = context.name();
    let roles: &[Role] = match name {
        "ds_swizzle_b32" => &[Role::Dst, Role::Address],
        _ if name.starts_with("ds_") && name.contains("permute") => &[Role::Dst, Role::Data, Role::Address],
        "v_permlane_idx_gen_b32" => return None,
        _ if ["v_readlane", "v_readfirstlane", "v_writelane", "v_permlane", "v_swap"]
            .iter()
            .any(|start| name.starts_with(start)) =>
        {
            &[Role::Dst, Role::Src0, Role::Src1, Role::Src2]
        }
        _ => return None,
    };
    let (mut inst, mut operands) = (context.inst.clone(), Vec::new());
    for (number, &role) in (0..).zip(roles) {
        let Some(operand) = inst.operands.iter_mut().find(|operand| operand.role == role) else { break };
        let source = Source::of(operand)?;
        let is_vector = matches!(source, Source::Vector(_));
        (operand.place, operand.bank) =
            (if is_vector { Place::Vgpr(number) } else { Place::Sgpr(number) }, 0);
        operands.push(source);
    }
    let op = Op::new(&inst, context.chip, context.lanes);
    (operands.len() >= 2)
        .then(|| Box::new(LaneFlow { op, operands, is_relative: name.contains("swaprel") }) as _)
}

fn label(operand: usize, lane: usize, half: u32) -> u32 {
    LABELLED | half << 7 | (operand as u32) << 6 | lane as u32
}

impl LaneFlow {
    fn operand(&self, wave: &Wave, index: usize) -> Source {
        match self.operands[index] {
            Source::Vector(register) if self.is_relative => {
                Source::Vector(register.plus(wave.word(slot::M0) as usize >> (16 - 16 * index) & 0x3ff))
            }
            source => source,
        }
    }

    /// The label that ends up in each half of each lane of the result, and of the data, which a swap writes too.
    fn run(&self, wave: &Wave) -> impl Fn(usize, u8, u32) -> u32 {
        let mut probe = Wave::new(wave.chip(), wave.lanes(), 4, 0);
        probe.set_pair(slot::EXEC, wave.pair(slot::EXEC));
        let lanes = usize::from(wave.lanes());
        for (index, operand) in self.operands.iter().enumerate() {
            let labels = std::array::from_fn(|lane| label(index, lane, 0) | label(index, lane, 1) << 16);
            let values = if index < 2 { labels } else { operand.column(wave) };
            bytemuck::cast_slice_mut(&mut probe.vgprs)[index * lanes..][..lanes]
                .copy_from_slice(&values[..lanes]);
            probe.set_word(index as u8, values[0]);
        }
        self.op.execute(&mut probe, &mut NoMemory);
        move |index, lane, half| {
            let word = match self.operands[index] {
                Source::Vector(_) => bytemuck::cast_slice(&probe.vgprs)[index * lanes + usize::from(lane)],
                Source::Uniform(_) => probe.word(index as u8),
            };
            word >> (16 * half) & 0xffff
        }
    }

    /// Each with the index of its operand, and its first half there.
    fn results(&self, wave: &Wave) -> Vec<(usize, u32, Output)> {
        let (found, mut results) = (self.run(wave), Vec::new());
        for index in 0..2 {
            let operand = self.operand(wave, index);
            let Some(whole) = operand.value(wave, 0, 0..4, Meaning::Bits).location else { continue };
            let count = if whole.lane().is_some() { wave.lanes() } else { 1 };
            let written = [0, 1].map(|half| {
                let lanes =
                    (0..count).filter(|&lane| found(index, lane, half) != label(index, lane.into(), half));
                lanes.fold(0u64, |mask, lane| mask | 1 << lane)
            });
            let output = |location: Location, lanes| match location.lane() {
                Some(_) => Output::new(location, lanes),
                None => Output::scalar(location),
            };
            match written {
                [0, 0] => {}
                [lanes, 0] => results.push((index, 0, output(whole.part(0..2), lanes))),
                [0, lanes] => results.push((index, 1, output(whole.part(2..4), lanes))),
                [lanes, _] => results.push((index, 0, output(whole, lanes))),
            }
        }
        results
    }
}

impl Dataflow for LaneFlow {
    fn outputs(&self, wave: &Wave) -> Vec<Output> {
        self.results(wave).into_iter().map(|(.., output)| output).collect()
    }

    fn cause(&self, wave: &Wave, output: usize, lane: u8, part: Range<u32>) -> Cause {
        let (index, first_half, _) = self.results(wave)[output];
        let found = self.run(wave)(index, lane, first_half);
        if found & LABELLED == 0 {
            return Cause::Computed(vec![constant(0)]);
        }
        let start = 2 * (found >> 7 & 1);
        let source = self.operand(wave, found as usize >> 6 & 1);
        let value = source.value(wave, found as u8 & 63, start + part.start..start + part.end, Meaning::Bits);
        value.location.map_or(Cause::Computed(vec![value]), copy)
    }
}
