//! Moves the bytes of one instruction between memory and lanes.

use crate::model::{Location, lanes_in, translated};
use crate::sim::exec::access::{Access, Direction, Fault, Memory, Segment, swizzle};
use crate::sim::exec::operand::Column;

/// What one instruction moves for each lane: four dwords at most.
pub type Data = [Column; 4];

/// A run of bytes for each of some lanes.
#[derive(Clone, Copy)]
pub struct Piece {
    pub segment: Segment,
    pub lanes: u64,
    /// Added to each lane's address.
    pub displacement: u64,
    pub bytes: u32,
    /// Where it starts in the instruction's `Data`.
    pub first_dword: usize,
}

/// Everything that an instruction accesses. It has several pieces if it has two addresses, if its lanes reach
/// different segments, or if its dwords are not adjacent or not all in range.
#[derive(Clone)]
pub struct Places {
    pub addresses: Addresses,
    pieces: [Option<Piece>; 4],
    wave_lanes: u8,
}

pub type Addresses = [u64; 64];

impl Places {
    #[inline]
    pub fn new(wave_lanes: u8) -> Self {
        Self { addresses: [0; 64], pieces: [None; 4], wave_lanes }
    }

    #[inline]
    pub fn push(&mut self, piece: Piece) {
        if let Some(free) = self.pieces.iter_mut().find(|slot| slot.is_none()).filter(|_| piece.lanes != 0) {
            *free = Some(piece);
        }
    }

    #[inline]
    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.pieces.iter().map_while(Option::as_ref)
    }

    /// The same accesses, so many bytes further on.
    pub fn displaced(mut self, bytes: u64) -> Self {
        self.pieces.iter_mut().flatten().for_each(|piece| piece.displacement += bytes);
        self
    }

    /// Without the accesses of other lanes than these.
    pub fn only(mut self, lanes: u64) -> Self {
        self.pieces.iter_mut().flatten().for_each(|piece| piece.lanes &= lanes);
        self
    }

    /// Within the piece's segment.
    #[inline(always)]
    fn address(&self, piece: &Piece, lane: u8, offset: u32) -> u64 {
        let address = self.addresses[usize::from(lane) % 64].wrapping_add(piece.displacement);
        let address = address.wrapping_add(offset.into());
        if piece.segment == Segment::Global {
            translated(address).unwrap_or(address)
        } else {
            address & u64::from(u32::MAX)
        }
    }

    /// Where a byte is in GPUVM or LDS, and how many of the `count` from it on are adjacent there.
    #[inline(always)]
    fn locate(&self, piece: &Piece, lane: u8, offset: u32, count: u32) -> (u64, usize) {
        let address = self.address(piece, lane, offset);
        match piece.segment {
            Segment::Private { base } => {
                let adjacent = count.min(4 - address as u32 % 4);
                (base.wrapping_add(swizzle(address, lane, self.wave_lanes)), adjacent as usize)
            }
            _ => (address, count as usize),
        }
    }

    pub fn show(&self, direction: Direction, each: &mut dyn FnMut(&Access)) {
        for piece in self.pieces().filter(|piece| piece.lanes != 0) {
            each(&self.access(piece, direction));
        }
    }

    #[inline(always)]
    pub fn access(&self, piece: &Piece, direction: Direction) -> Access {
        let Piece { segment, lanes, bytes, first_dword, .. } = *piece;
        let addresses = std::array::from_fn(|lane| self.address(piece, lane as u8, 0));
        Access { segment, direction, scalar: false, lanes, bytes, first_dword, addresses }
    }

    /// Where a lane has some bytes of its `Data`, as far as they are adjacent. `None` if they are out of range.
    pub fn location(&self, lane: u8, bytes: std::ops::Range<u32>) -> Option<Location> {
        self.pieces().filter(|piece| piece.lanes >> lane & 1 == 1).find_map(|piece| {
            let start =
                bytes.start.checked_sub(4 * piece.first_dword as u32).filter(|&at| at < piece.bytes)?;
            let end = piece.bytes.min(start + bytes.len() as u32);
            Some(self.access(piece, Direction::Read).location(lane).part(start..end))
        })
    }

    fn fault(&self, piece: &Piece, direction: Direction, lanes: u64) -> Result<(), Box<Fault>> {
        if lanes == 0 || piece.segment == Segment::Lds {
            return Ok(());
        }
        let address = self.address(piece, lanes.trailing_zeros() as u8, 0);
        Err(Box::new(Fault { segment: piece.segment, direction, lanes, address }))
    }

    /// Fills `data`. What is out of range reads as zero.
    pub fn read(&self, memory: &dyn Memory, data: &mut Data) -> Result<(), Box<Fault>> {
        self.pieces().try_for_each(|piece| {
            let missing = self.read_piece(piece, memory, data);
            self.fault(piece, Direction::Read, missing)
        })
    }

    /// Returns the lanes that reached nothing.
    pub fn read_piece(&self, piece: &Piece, memory: &dyn Memory, data: &mut Data) -> u64 {
        let (mut missing, count) = (0, piece.bytes.min(4));
        for (offset, column) in (0..piece.bytes).step_by(4).zip(&mut data[piece.first_dword..]) {
            for lane in lanes_in(piece.lanes) {
                let (mut bytes, mut done) = ([0; 4], 0);
                while done < count {
                    let (address, wanted) = self.locate(piece, lane, offset + done, count - done);
                    let found = match piece.segment {
                        Segment::Lds => memory.lds().get(address as usize..),
                        _ => translated(address).and_then(|address| memory.readable(address, wanted)),
                    };
                    let pairs = bytes[done as usize..][..wanted].iter_mut().zip(found.unwrap_or_default());
                    let copied = pairs.map(|(to, from)| *to = *from).count() as u32;
                    missing |= u64::from(copied == 0) << lane;
                    done += copied.max(1);
                }
                column[usize::from(lane)] = u32::from_le_bytes(bytes);
            }
        }
        missing
    }

    /// A lane's address in GPUVM, if the host shares it.
    pub fn coherent_address(&self, piece: &Piece, lane: u8, memory: &dyn Memory) -> Option<u64> {
        let address = translated(self.address(piece, lane, 0))?;
        (piece.segment == Segment::Global && memory.is_coherent(address)).then_some(address)
    }

    fn check_lds_guard(&self, memory: &dyn Memory, direction: Direction) -> Result<(), Box<Fault>> {
        let guarded = memory.guarded_lds();
        for piece in self.pieces().filter(|piece| piece.segment == Segment::Lds && !guarded.is_empty()) {
            let strays =
                lanes_in(piece.lanes).filter(|&lane| guarded.contains(&self.address(piece, lane, 0)));
            let lanes = strays.fold(0u64, |lanes, lane| lanes | 1 << lane);
            if lanes != 0 {
                let address = self.address(piece, lanes.trailing_zeros() as u8, 0);
                return Err(Box::new(Fault { segment: Segment::Lds, direction, lanes, address }));
            }
        }
        Ok(())
    }

    /// Fails if `write` could not write everything.
    pub fn check_writable(&self, memory: &mut dyn Memory, direction: Direction) -> Result<(), Box<Fault>> {
        self.check_lds_guard(memory, direction)?;
        let mut is_writable =
            |address| translated(address).is_some_and(|at| memory.writable(at, 1).is_some());
        for piece in self.pieces().filter(|piece| piece.segment != Segment::Lds) {
            let mut missing = 0;
            for lane in lanes_in(piece.lanes) {
                let ends = [0, piece.bytes - 1].map(|offset| self.locate(piece, lane, offset, 1).0);
                missing |= u64::from(!is_writable(ends[0]) || !is_writable(ends[1])) << lane;
            }
            self.fault(piece, direction, missing)?;
        }
        Ok(())
    }

    pub fn write(&self, memory: &mut dyn Memory, data: &Data) {
        for piece in self.pieces() {
            self.write_piece(piece, memory, data);
        }
    }

    /// Where lanes write the same byte, the highest wins.
    pub fn write_piece(&self, piece: &Piece, memory: &mut dyn Memory, data: &Data) {
        let count = piece.bytes.min(4);
        for lane in lanes_in(piece.lanes) {
            for (offset, column) in (0..piece.bytes).step_by(4).zip(&data[piece.first_dword..]) {
                let (bytes, mut done) = (column[usize::from(lane)].to_le_bytes(), 0);
                while done < count {
                    let (address, wanted) = self.locate(piece, lane, offset + done, count - done);
                    let found = match piece.segment {
                        Segment::Lds => memory.lds_mut().get_mut(address as usize..),
                        _ => translated(address).and_then(|address| memory.writable(address, wanted)),
                    };
                    let pairs = found.unwrap_or_default().iter_mut().zip(&bytes[done as usize..][..wanted]);
                    done += pairs.map(|(to, from)| *to = *from).count().max(1) as u32;
                }
            }
        }
    }
}
