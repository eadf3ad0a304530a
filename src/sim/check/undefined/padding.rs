//! Tells a struct's padding from a member that was left out, in a store to global memory.

use super::junk::Junk;
use crate::model::lanes_in;
use crate::sim::check::layout::Pointee;
use crate::sim::check::runs::Runs;
use crate::sim::memory::Memory;

/// What is known of the memory that a dispatch stores to.
#[derive(Clone, Copy)]
pub struct Outputs<'a> {
    pub memory: &'a Memory,
    pub kernarg: Option<u64>,
    pub pointees: &'a [Pointee],
    /// The runtime's own kernels copy whatever they are given.
    pub are_copies: bool,
}

impl Outputs<'_> {
    /// The first of a lane's bytes that is undefined and no padding.
    pub fn first_member(&self, runs: Runs, lane: u8, bytes: &[Junk]) -> Option<usize> {
        let address = runs.address(lane);
        let mut undefined = (0..bytes.len()).filter(|&byte| bytes[byte].bits != 0);
        match self.pointee(address) {
            Some((start, is_padding)) => {
                undefined.find(|&byte| !is_padding[((address - start) as usize + byte) % is_padding.len()])
            }
            None => undefined.find(|&byte| !may_be_padding(runs, address, bytes, byte)),
        }
    }

    /// The argument that points closest before an address in the same buffer, and its type's padding.
    fn pointee(&self, address: u64) -> Option<(u64, &[bool])> {
        let pointers = self.pointees.iter().filter_map(|pointee| {
            let mut pointer = [0; 8];
            self.memory.read(self.kernarg? + u64::from(pointee.kernarg_offset), &mut pointer);
            Some((u64::from_le_bytes(pointer), &pointee.is_padding[..]))
        });
        let buffer = self.memory.bounds(address);
        let nearest = pointers
            .filter(|(start, _)| (buffer.start..=address).contains(start))
            .max_by_key(|(start, _)| *start);
        nearest.filter(|(_, is_padding)| !is_padding.is_empty())
    }
}

/// With no type to go by: padding is shorter than the alignment that it leads up to, and is stored with a member or
/// at a struct's distance in each lane. The spare bits of bit-fields share a byte with them.
fn may_be_padding(runs: Runs, address: u64, bytes: &[Junk], byte: usize) -> bool {
    let is_whole = |junk: &&Junk| junk.bits == 0xff;
    // Compilers do arithmetic on the fourth element of a `float3`, and on no other padding.
    if bytes[byte].is_computed {
        return bytes.len() >= 8 && bytes[..bytes.len() / 4 * 3].iter().all(|junk| junk.bits == 0);
    }
    if !is_whole(&&bytes[byte]) {
        return true;
    }
    let (before, after) = (
        bytes[..byte].iter().rev().take_while(is_whole).count(),
        bytes[byte..].iter().take_while(is_whole).count(),
    );
    let (length, end) = ((before + after) as u64, address + (byte + after) as u64);
    let others = lanes_in(runs.lanes).map(|lane| runs.address(lane).abs_diff(address));
    let distance = others.filter(|&distance| distance != 0).min();
    let is_in_struct = length < bytes.len() as u64
        || distance.is_some_and(|it| it > length && it % (length + 1).next_power_of_two() == 0);
    length < 16 && end.is_multiple_of((length + 1).next_power_of_two()) && is_in_struct
}
