//! The walk through GPUVM's page tables, after the kernel's `amdgpu_vm.h`, `amdgpu_vm_pt.c` and `gmc_v9_0.c`.

use serde::{Deserialize, Serialize};

use crate::model::canonical;

const VALID: u8 = 0;
const SYSTEM: u8 = 1;
const PAGE_BITS: u32 = 12;
/// A directory has 512 entries, but for the top one.
const LEVEL_BITS: u32 = 9;
const TABLE_ALIGNMENT: u64 = 64;

/// The bits of an entry that differ between generations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryFormat {
    /// A directory's entry is itself a page.
    pub is_page: u8,
    /// An entry of the last table points to one more table.
    pub translate_further: Option<u8>,
    /// The lowest of five bits: log2 of the 4 KiB pages that each entry of the table below spans.
    pub block_fragment_size: u8,
    /// Sparse, with nothing behind it.
    pub prt: u8,
}

/// One VMID's address space, as its VM_CONTEXT registers describe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Context {
    pub format: EntryFormat,
    /// PAGE_TABLE_BASE_ADDR, which is itself a directory entry.
    pub root: u64,
    pub first_page: u64,
    pub last_page: u64,
    pub depth: u8,
    pub block_size: u8,
    /// The physical address of the first byte of VRAM.
    pub vram_base: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Physical {
    /// From the start of this GPU's VRAM.
    Vram(u64),
    /// A DMA address.
    System(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Translation {
    pub physical: Physical,
    /// The bytes from there to the end of the page.
    pub bytes: u64,
}

impl Context {
    /// `None` if `address` is unmapped, or if `read` cannot give an entry. Reads at most `depth` + 2 of them.
    pub fn translate<E>(
        &self,
        address: u64,
        mut read: impl FnMut(Physical) -> Result<Option<u64>, E>,
    ) -> Result<Option<Translation>, E> {
        let page = canonical(address) >> PAGE_BITS;
        if !(self.first_page..=self.last_page).contains(&page) {
            return Ok(None);
        }
        let address = canonical(address) - (self.first_page << PAGE_BITS);
        // `entry` maps the 2^`span` bytes around `address`.
        let (mut entry, mut span) = (self.root, u64::BITS);
        let format = self.format;
        // Levels count down to the last table, 0. Only translate-further leads below it.
        for level in (-1..=i32::from(self.depth)).rev() {
            let further = format.translate_further.is_some_and(|bit| is_set(entry, bit));
            if !is_set(entry, VALID) || is_set(entry, format.is_page) || level < 0 && !further {
                break;
            }
            let below = match level {
                1.. => PAGE_BITS + u32::from(self.block_size) + LEVEL_BITS * level as u32,
                0 => PAGE_BITS + (entry >> format.block_fragment_size & 31) as u32,
                _ => PAGE_BITS,
            };
            if below > span || below >= u64::BITS {
                return Ok(None);
            }
            let index = low_bits(address, span) >> below;
            let place = self.physical(entry, TABLE_ALIGNMENT, index * 8);
            let Some(next) = place.map(&mut read).transpose()?.flatten() else { return Ok(None) };
            (entry, span) = (next, below);
        }
        // The kernel marks a page that must fault for good with PRT, or with translate-further in a page.
        let backed =
            ![Some(format.prt), format.translate_further].into_iter().flatten().any(|bit| is_set(entry, bit));
        if !is_set(entry, VALID) || !backed || span == u64::BITS {
            return Ok(None);
        }
        let offset = low_bits(address, span);
        let physical = self.physical(entry, 1 << PAGE_BITS, offset);
        Ok(physical.map(|physical| Translation { physical, bytes: (1 << span) - offset }))
    }

    fn physical(&self, entry: u64, alignment: u64, offset: u64) -> Option<Physical> {
        let address = (canonical(entry) & !(alignment - 1)) + offset;
        if is_set(entry, SYSTEM) {
            Some(Physical::System(address))
        } else {
            address.checked_sub(self.vram_base).map(Physical::Vram)
        }
    }
}

fn is_set(entry: u64, bit: u8) -> bool {
    entry >> bit & 1 == 1
}

fn low_bits(value: u64, bits: u32) -> u64 {
    value & u64::MAX >> (u64::BITS - bits)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const FORMAT: EntryFormat =
        EntryFormat { is_page: 54, translate_further: Some(56), block_fragment_size: 59, prt: 51 };
    const USUAL: Context = Context {
        format: FORMAT,
        root: 0x10_1001,
        first_page: 0,
        last_page: (1 << 36) - 1,
        depth: 3,
        block_size: 0,
        vram_base: 0x10_0000,
    };

    fn walk(context: Context, address: u64, entries: &[(Physical, u64)]) -> Option<(Physical, u64)> {
        let read = |place| Ok::<_, ()>(entries.iter().find(|entry| entry.0 == place).map(|entry| entry.1));
        context.translate(address, read).unwrap().map(|page| (page.physical, page.bytes))
    }

    #[test]
    fn four_levels_lead_to_system_memory() {
        use Physical::{System, Vram};
        let mut entries = [
            (Vram(0x1000 + 256 * 8), 0x10_2041),
            (Vram(0x2040 + 4 * 8), 0x7000_0003),
            (System(0x7000_0000 + 9 * 8), 0x10_4001),
            (Vram(0x4000 + 0x11 * 8), 0x8_1234_5073),
        ];
        for address in [0x8001_0121_1400, 0xffff_8001_0121_1400] {
            assert_eq!(walk(USUAL, address, &entries), Some((System(0x8_1234_5400), 0xc00)));
        }
        entries[3].1 |= 1 << 51;
        assert_eq!(walk(USUAL, 0x8001_0121_1400, &entries), None);
        entries[2].1 = 1 << 54 | 0x50_0071;
        assert_eq!(walk(USUAL, 0x8001_0121_1400, &entries), Some((Vram(0x41_1400), 0x1e_ec00)));
    }

    #[test]
    fn a_flat_table_counts_from_its_first_page() {
        let gart = Context { depth: 0, first_page: 0x100, last_page: 0x10ff, ..USUAL };
        let entries = [(Physical::Vram(0x1000 + 0x800 * 8), 0x9003)];
        assert_eq!(walk(gart, 0x90_0004, &entries), Some((Physical::System(0x9004), 0xffc)));
        assert_eq!(walk(gart, 0xf_f000, &entries), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { failure_persistence: None, rng_seed: RngSeed::Fixed(1), cases: 4096, ..Default::default() })]

        #[test]
        fn garbage_ends_within_the_depth(
            address: u64, root: u64, depth in 0..4u8, block_size in 0..16u8, entries: [u64; 5], mask: u64,
        ) {
            let context = Context { root: root & mask | 1, depth, block_size, ..USUAL };
            let mut entries = entries[..usize::from(depth) + 2].iter();
            let page = context.translate(address, |_| entries.next().map(|entry| Some(entry & mask | 1)).ok_or(()));
            prop_assert!(page.is_ok_and(|page| page.is_none_or(|page| page.bytes > 0)));
        }
    }
}
