//! The commonest loads from LDS: every lane is active, and neighbours read one element or a run of them.

use super::address::{Addressing, PerLane};
use super::window::{GROUP, rises};
use crate::sim::exec::access::Memory;
use crate::sim::exec::host::{Compiled, Step};
use crate::sim::exec::operand::Register;
use crate::sim::wave::Wave;

struct Load<const DWORDS: usize, const PARTS: usize> {
    address: Register,
    /// Each has a displacement, and the number of its first VGPR.
    parts: [(usize, usize); PARTS],
    any: Compiled,
}

/// A step that tries such a load, and else `any`. Each part has a displacement and its first register.
pub fn before(any: Compiled, addressing: &Addressing, parts: &[(u32, Register)], bytes: u32) -> Compiled {
    let &Addressing::Lds { per_lane: PerLane::Offset(address), .. } = addressing else { return any };
    if parts.iter().any(|(_, register)| register.accumulator) {
        return any;
    }
    let part = |index: usize| (parts[index].0 as usize, parts[index].1.number);
    macro_rules! load {
        ($dwords:literal, $parts:literal) => {
            Compiled::with_avx2(Load::<$dwords, $parts> {
                address,
                parts: std::array::from_fn(part),
                any: any.clone(),
            })
        };
    }
    let step = match (bytes, parts.len()) {
        (4, 1) => load!(1, 1),
        (4, 2) => load!(1, 2),
        (8, 1) => load!(2, 1),
        (8, 2) => load!(2, 2),
        (16, 1) => load!(4, 1),
        _ => None,
    };
    step.unwrap_or(any)
}

impl<const DWORDS: usize, const PARTS: usize> Load<DWORDS, PARTS> {
    #[inline(always)]
    fn run<const GROUPS: usize>(&self, wave: &mut Wave, lds: &[u8]) -> Option<()> {
        let addresses: &[[u32; GROUP]; GROUPS] = self.address.read(wave).as_chunks().0.first_chunk()?;
        let mut found = [[&[][..]; PARTS]; GROUPS];
        for (found, addresses) in found.iter_mut().zip(addresses) {
            let elements = if rises(addresses, 0) { 1 } else { GROUP };
            (elements == 1 || rises(addresses, 4 * DWORDS)).then_some(())?;
            for (found, (displacement, _)) in found.iter_mut().zip(self.parts) {
                let start = addresses[0] as usize + displacement;
                *found = lds.get(start..start + 4 * DWORDS * elements)?;
            }
        }
        let file: &mut [[[u32; GROUP]; GROUPS]] =
            bytemuck::cast_slice_mut(&mut wave.vgprs).as_chunks_mut::<GROUP>().0.as_chunks_mut().0;
        self.parts.iter().all(|(_, first)| first + DWORDS <= file.len()).then_some(())?;
        for (part, (_, first)) in self.parts.into_iter().enumerate() {
            for (group, found) in found.iter().enumerate() {
                let elements = found[part].as_chunks::<4>().0.as_chunks::<DWORDS>().0;
                for dword in 0..DWORDS {
                    let mut values = [u32::from_le_bytes(elements[0][dword]); GROUP];
                    if let Some(elements) = elements.first_chunk::<GROUP>() {
                        for (value, element) in values.iter_mut().zip(elements) {
                            *value = u32::from_le_bytes(element[dword]);
                        }
                    }
                    file[first + dword][group] = values;
                }
            }
        }
        Some(())
    }
}

impl<const DWORDS: usize, const PARTS: usize> Step for Load<DWORDS, PARTS> {
    #[inline(always)]
    fn take(&self, wave: &mut Wave, memory: &mut dyn Memory) -> bool {
        let done = match wave.lanes() {
            _ if !wave.is_full() => None,
            32 => self.run::<2>(wave, memory.lds()),
            _ => self.run::<4>(wave, memory.lds()),
        };
        done.is_some() || self.any.take(wave, memory)
    }
}
