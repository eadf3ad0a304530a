//! Evaluates an expression in a made-up wave, for the tests and for `fuzz/`.

use super::evaluate::{Context, evaluate};
use super::location::{Location, Storage, space};
use super::parse::{Bytes, Parser};

/// Lane 3 of a wave in which each byte of memory or of a register holds its own offset.
struct Offsets;

impl Context for Offsets {
    fn lane(&self) -> u8 {
        3
    }

    fn pc(&self) -> u64 {
        0
    }

    fn load_bias(&self) -> u64 {
        0
    }

    fn frame_base(&mut self) -> Option<u64> {
        None
    }

    fn cfa(&mut self) -> Option<Location> {
        Some(Location::at(Storage::Memory(space::PRIVATE_WAVE), 0x40))
    }

    fn fetch(&mut self, _: &Storage, offset: u64, buffer: &mut [u8]) -> Option<()> {
        buffer.iter_mut().enumerate().for_each(|(n, byte)| *byte = (offset as u8).wrapping_add(n as u8));
        Some(())
    }
}

/// The storage, offset and size of each piece of the first `bytes`.
pub fn locate(code: &[u8], bytes: u64) -> Option<Vec<(Storage, u64, u64)>> {
    let ops = Parser::new(None).parse(Bytes::new(code, gimli::LittleEndian))?;
    let pieces = evaluate(&ops, &mut Offsets, None)?.slice(0, bytes)?.0;
    Some(pieces.into_iter().map(|piece| (piece.storage, piece.offset, piece.bytes)).collect())
}
