//! Any vector memory instruction, lane by lane.

use super::address::Addressing;
use super::atomic::Update;
use super::places::{Data, Piece, Places};
use super::transpose::Transposition;
use crate::model::lanes_in;
use crate::sim::exec::access::{Access, Direction, Fault, Memory};
use crate::sim::exec::action::{Action, Outcome};
use crate::sim::exec::number::bit_field;
use crate::sim::exec::operand::{Register, Source};
use crate::sim::wave::Wave;

/// The size of what is at one address.
#[derive(Clone, Copy)]
pub struct Width {
    pub bytes: u32,
    pub signed: bool,
}

impl Width {
    /// From a word such as `i8` or `b128`.
    pub fn named(word: &str) -> Option<Self> {
        let bits: u32 = word.strip_prefix(['b', 'u', 'i'])?.parse().ok()?;
        Some(Self { bytes: bits / 8, signed: word.starts_with('i') })
    }

    /// Extends a byte or a short to a dword.
    #[inline]
    pub fn extend(self, value: u32) -> u32 {
        bit_field(value.into(), 0, 8 * self.bytes.min(4), self.signed) as u32
    }
}

/// One or two dwords as a number.
pub fn words(dwords: &[u32]) -> u64 {
    dwords.iter().rfold(0, |value, &dword| value << 32 | u64::from(dword))
}

pub enum Work {
    /// With `d16`, only the half of the register at `shift` is written.
    Load {
        result: Register,
        d16: bool,
        shift: u32,
    },
    /// A load whose elements then change lanes.
    Transpose {
        result: Register,
        transposition: Transposition,
    },
    /// Each address has its register.
    Store {
        data: [Register; 2],
        shift: u32,
    },
    Atomic {
        update: Update,
        operands: [Register; 2],
        result: Option<Register>,
    },
    /// `ds_*_src2`: an atomic whose operand is in LDS too. With bit 15 of `distance` set, the address's top 15 bits
    /// say how many dwords further on that is, and otherwise its own low 15 bits do.
    Combine {
        update: Update,
        address: Register,
        distance: u32,
    },
    /// `ds_append` and `ds_consume`: add this for each active lane, and give all of them the old value.
    Count {
        step: u32,
        result: Register,
    },
    /// Between memory and LDS, with no register between. Where M0 gives the address, a lane has at least a dword.
    ToLds(Addressing),
    FromLds(Addressing),
}

pub struct Transfer {
    pub addressing: Addressing,
    pub width: Width,
    /// The dwords of data for each lane.
    pub dwords: usize,
    pub work: Work,
}

impl Transfer {
    pub fn places(&self, wave: &Wave) -> Places {
        let mut places = self.addressing.places(wave, self.width.bytes);
        match &self.work {
            Work::Transpose { transposition, .. } => places.only(transposition.loading_lanes),
            Work::Combine { distance, .. } if distance >> 15 == 1 => {
                places.addresses.iter_mut().for_each(|address| *address &= 0x1_ffff);
                places
            }
            _ => places,
        }
    }

    /// Where the operands of a `Work::Combine` are.
    pub fn second_places(&self, wave: &Wave, address: Register, distance: u32) -> Places {
        let mut places = self.places(wave);
        for (place, &address) in places.addresses.iter_mut().zip(address.read(wave)) {
            let dwords = if distance >> 15 == 1 { address >> 17 } else { distance };
            *place = place.wrapping_add(bit_field(dwords.into(), 0, 15, true) << 2);
        }
        places
    }

    pub fn places_in_lds(&self, wave: &Wave, lds: &Addressing) -> Places {
        let least = if matches!(lds, Addressing::Lds { from_m0: true, .. }) { 4 } else { 1 };
        lds.places(wave, self.width.bytes.max(least))
    }

    fn transfer(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Result<(), Box<Fault>> {
        let (places, exec) = (self.places(wave), wave.exec());
        let mut data: Data = [[0; 64]; 4];
        let at_each = self.width.bytes.div_ceil(4) as usize;
        match &self.work {
            &Work::Load { result, d16, shift } => {
                places.read(memory, &mut data)?;
                if self.width.bytes < 4 {
                    data[0] = data[0].map(|value| self.width.extend(value) << shift);
                }
                for (dword, column) in data.iter().enumerate().take(self.dwords) {
                    result.plus(dword).write_bits(
                        wave,
                        exec,
                        column,
                        if d16 { 0xffff << shift } else { u32::MAX },
                    );
                }
            }
            Work::Transpose { result, transposition } => {
                places.read(memory, &mut data)?;
                transposition.write(wave, *result, &data);
            }
            &Work::Store { data: registers, shift } => {
                places.check_writable(memory, Direction::Write)?;
                for (dword, column) in data.iter_mut().enumerate().take(self.dwords) {
                    let values = registers[dword / at_each].plus(dword % at_each).read(wave);
                    column.iter_mut().zip(values).for_each(|(data, value)| *data = value >> shift);
                }
                places.write(memory, &data);
            }
            Work::Atomic { update, operands, result } => {
                places.check_writable(memory, Direction::Atomic)?;
                let operands =
                    operands.map(|first| [0, 1].map(|next| Source::Vector(first.plus(next)).column(wave)));
                self.update_each_lane(&places, memory, &mut data, |lane, address, old| {
                    let operand = |index: usize| {
                        words(&operands[index].each_ref().map(|column| column[lane])[..at_each])
                    };
                    update(old, operand(address), operand(1))
                });
                for (dword, column) in data.iter().enumerate().take(self.dwords) {
                    result.inspect(|result| result.plus(dword).write(wave, exec, column));
                }
            }
            Work::Combine { update, address, distance } => {
                let mut operands: Data = [[0; 64]; 4];
                self.second_places(wave, *address, *distance).read(memory, &mut operands)?;
                self.update_each_lane(&places, memory, &mut data, |lane, _, old| {
                    update(old, words(&[operands[0][lane], operands[1][lane]]), 0)
                });
            }
            &Work::Count { step, result } => {
                self.update_each_lane(&places, memory, &mut data, |_, _, old| old + u64::from(step));
                result.write(wave, exec, &[data[0][exec.trailing_zeros() as usize % 64]; 64]);
            }
            Work::ToLds(lds) => {
                places.read(memory, &mut data)?;
                data[0] = data[0].map(|value| self.width.extend(value));
                let in_lds = self.places_in_lds(wave, lds);
                in_lds.check_writable(memory, Direction::Write)?;
                in_lds.write(memory, &data);
            }
            Work::FromLds(lds) => {
                places.check_writable(memory, Direction::Write)?;
                self.places_in_lds(wave, lds).read(memory, &mut data)?;
                places.write(memory, &data);
            }
        }
        Ok(())
    }

    /// Updates memory for one lane after another, from the lowest, and leaves what each found in `old`. `update`
    /// gets the lane, which of its addresses it is, and the old value.
    fn update_each_lane(
        &self,
        places: &Places,
        memory: &mut dyn Memory,
        old: &mut Data,
        update: impl Fn(usize, usize, u64) -> u64,
    ) {
        let (mut new, dwords): (Data, _) = ([[0; 64]; 4], self.width.bytes as usize / 4);
        for piece in places.pieces().filter(|piece| piece.bytes == self.width.bytes) {
            for lane in lanes_in(piece.lanes).map(usize::from) {
                let (alone, first) = (Piece { lanes: 1 << lane, ..*piece }, piece.first_dword);
                if let Some(address) = places.coherent_address(piece, lane as u8, memory)
                    && let Some(value) = memory.update(address, 4 * dwords, &mut |old| update(lane, 0, old))
                {
                    (old[0][lane], old[1][lane]) = (value as u32, (value >> 32) as u32);
                    continue;
                }
                places.read_piece(&alone, memory, old);
                let value =
                    update(lane, first / dwords, words(&[old[first][lane], old[first + 1][lane]][..dwords]));
                (new[first][lane], new[first + 1][lane]) = (value as u32, (value >> 32) as u32);
                places.write_piece(&alone, memory, &new);
            }
        }
    }
}

impl Action for Transfer {
    fn run(&self, wave: &mut Wave, memory: &mut dyn Memory) -> Outcome {
        self.transfer(wave, memory).map_or_else(Outcome::Fault, |()| Outcome::Next)
    }

    fn accesses_memory(&self) -> bool {
        true
    }

    fn accesses(&self, wave: &Wave, each: &mut dyn FnMut(&Access)) {
        let (direction, lds) = match &self.work {
            Work::Load { .. } | Work::Transpose { .. } => (Direction::Read, None),
            Work::Store { .. } => (Direction::Write, None),
            Work::Atomic { .. } | Work::Count { .. } => (Direction::Atomic, None),
            &Work::Combine { address, distance, .. } => {
                self.second_places(wave, address, distance).show(Direction::Read, each);
                (Direction::Atomic, None)
            }
            Work::ToLds(lds) => (Direction::Read, Some((lds, Direction::Write))),
            Work::FromLds(lds) => (Direction::Write, Some((lds, Direction::Read))),
        };
        self.places(wave).show(direction, each);
        if let Some((lds, direction)) = lds {
            self.places_in_lds(wave, lds).show(direction, each);
        }
    }
}
