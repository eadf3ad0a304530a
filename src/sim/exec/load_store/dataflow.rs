//! The dataflow of loads, stores and atomics.

use std::ops::Range;

use super::places::{Piece, Places};
use super::transfer::{Transfer, Work};
use crate::model::{Cause, Element, Meaning, lanes_in};
use crate::sim::exec::access::Direction;
use crate::sim::exec::effect::{Dataflow, Output, at, constant, copy};
use crate::sim::wave::Wave;

pub struct TransferFlow {
    transfer: Transfer,
    /// Of an atomic's values.
    meaning: Meaning,
    /// An atomic that stores its operand, and one that has two.
    exchanges: bool,
    has_two_operands: bool,
}

impl TransferFlow {
    pub fn new(transfer: Transfer, name: &str) -> Self {
        let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
        let float = Element::float(transfer.width.bytes as usize).filter(|_| has(&["_f32", "_f64"]));
        let has_two_operands = has(&["cmp", "wrap", "mskor"]);
        let exchanges = has(&["swap", "storexchg"]) && !has_two_operands;
        Self { transfer, meaning: float.map_or(Meaning::Bits, Meaning::Number), exchanges, has_two_operands }
    }

    /// The places that it writes.
    fn stored(&self, wave: &Wave) -> Option<Places> {
        match &self.transfer.work {
            Work::Load { .. } | Work::Transpose { .. } => None,
            Work::ToLds(lds) => Some(self.transfer.places_in_lds(wave, lds)),
            _ => Some(self.transfer.places(wave)),
        }
    }

    /// An output for each address or element, since those need not be adjacent in memory.
    fn loaded(&self, wave: &Wave) -> Vec<Output> {
        let Transfer { width, dwords, work, .. } = &self.transfer;
        let (result, start, each, all) = match *work {
            Work::Load { result, d16: true, shift } => (result, shift / 8, 2, 2),
            Work::Load { result, .. }
            | Work::Atomic { result: Some(result), .. }
            | Work::Count { result, .. } => (result, 0, width.bytes.max(4), 4 * *dwords as u32),
            Work::Transpose { result, ref transposition } => {
                (result, 0, transposition.element_bytes().unwrap_or(1), transposition.result_bytes())
            }
            _ => return Vec::new(),
        };
        let output = |first: u32| {
            let location = result.location(0, 16).part(start + first..start + first + each);
            Output::new(location, wave.exec()).holding(0..each.min(width.bytes)).meaning(self.meaning)
        };
        (0..all).step_by(each as usize).map(output).collect()
    }

    /// What an atomic leaves in some bytes of a lane's `Data`, once the lanes below `end` have had their turns.
    fn updated(&self, wave: &Wave, lane: u8, bytes: Range<u32>, end: u8) -> Cause {
        let (places, size) = (self.transfer.places(wave), self.transfer.width.bytes);
        let (address, part) =
            (bytes.start / size, bytes.start % size..bytes.start % size + bytes.len() as u32);
        let whole =
            |places: &Places, (address, lane)| places.location(lane, address * size..(address + 1) * size);
        let Some(old) = whole(&places, (address, lane)) else { return Cause::OutOfRange };
        let turns = (0..=address).flat_map(|address| lanes_in(wave.exec()).map(move |lane| (address, lane)));
        let meets = |&turn: &_| {
            turn < (address, end) && whole(&places, turn).is_some_and(|it| it.overlap(old).is_some())
        };
        let rivals = Vec::from_iter(turns.filter(meets));
        let operands = rivals.iter().flat_map(|&turn @ (address, lane)| match &self.transfer.work {
            Work::Atomic { operands, .. } => {
                let used = &operands[address as usize..][..1 + usize::from(self.has_two_operands)];
                used.iter().map(|register| at(register.location(lane, size), self.meaning)).collect()
            }
            &Work::Combine { address, distance, .. } => {
                let second = whole(&self.transfer.second_places(wave, address, distance), turn);
                Vec::from_iter(second.map(|location| at(location, self.meaning)))
            }
            _ => vec![constant(1)],
        });
        let inputs = Vec::from_iter([at(old, self.meaning)].into_iter().chain(operands));
        let is_copy = rivals.last().is_none_or(|&last| self.exchanges && whole(&places, last) == Some(old));
        match inputs.last().and_then(|last| last.location).filter(|_| is_copy) {
            Some(last) => copy(last.part(part)),
            None => Cause::Computed(inputs),
        }
    }

    fn cause_of_load(&self, wave: &Wave, output: usize, lane: u8, part: Range<u32>) -> Cause {
        let Transfer { width, work, .. } = &self.transfer;
        let start = output as u32 * width.bytes;
        let (lane, bytes) = match work {
            Work::Transpose { transposition, .. } => {
                let size = transposition.element_bytes();
                let (loader, byte) =
                    transposition.source(lane, output as u32 * size.unwrap_or(1) + part.start);
                let bytes = byte..byte + part.len() as u32;
                if size.is_none() {
                    let first = self.transfer.places(wave).location(loader, bytes);
                    return Cause::Computed(Vec::from_iter(
                        first.map(|location| at(location, Meaning::Bits)),
                    ));
                }
                (loader, bytes)
            }
            Work::Atomic { .. } => {
                return self.updated(wave, lane, start + part.start..start + part.end, lane);
            }
            Work::Count { .. } => return self.updated(wave, lane, part, 0),
            _ => (lane, start + part.start..start + part.end),
        };
        self.transfer.places(wave).location(lane, bytes).map_or(Cause::OutOfRange, copy)
    }

    fn cause_of_store(&self, wave: &Wave, piece: &Piece, lane: u8, part: Range<u32>) -> Cause {
        let (transfer, start) = (&self.transfer, 4 * piece.first_dword as u32);
        let bytes = start + part.start..start + part.end;
        let source = match &transfer.work {
            &Work::Store { data, shift } => {
                let size = transfer.width.bytes.max(4);
                let first = bytes.start % size + shift / 8;
                Some(
                    data[(bytes.start / size) as usize]
                        .location(lane, size)
                        .part(first..first + part.len() as u32),
                )
            }
            Work::ToLds(_) => transfer.places(wave).location(lane, bytes),
            Work::FromLds(lds) => transfer.places_in_lds(wave, lds).location(lane, bytes),
            _ => return self.updated(wave, lane, bytes, lane + 1),
        };
        source.map_or(Cause::OutOfRange, copy)
    }
}

impl Dataflow for TransferFlow {
    fn outputs(&self, wave: &Wave) -> Vec<Output> {
        let mut outputs = self.loaded(wave);
        if let Some(places) = self.stored(wave) {
            outputs.extend(places.pieces().map(|piece| {
                let output = Output::in_memory(&places.access(piece, Direction::Write)).meaning(self.meaning);
                output.holding(0..piece.bytes.min(self.transfer.width.bytes))
            }));
        }
        outputs
    }

    fn cause(&self, wave: &Wave, output: usize, lane: u8, part: Range<u32>) -> Cause {
        let stored = output.checked_sub(self.loaded(wave).len());
        match stored.and_then(|index| self.stored(wave)?.pieces().nth(index).copied()) {
            Some(piece) => self.cause_of_store(wave, &piece, lane, part),
            None => self.cause_of_load(wave, output, lane, part),
        }
    }
}
