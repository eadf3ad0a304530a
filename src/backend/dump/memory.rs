//! The scraps of memory that a dump holds.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use crate::file::Contents;
use crate::model::{Region, RegionKind, canonical};

/// Runs of known bytes with gaps between them. Where two writes overlap, the first stands.
#[derive(Clone, Default)]
pub struct Memory {
    runs: BTreeMap<u64, Run>,
}

#[derive(Clone)]
enum Run {
    Written(Vec<u8>),
    Shared(Bytes),
    /// Read when it is asked for, since a core can be larger than memory.
    InFile(Contents),
}

impl Run {
    fn len(&self) -> u64 {
        match self {
            Self::InFile(contents) => contents.len(),
            _ => self.bytes().len() as u64,
        }
    }

    /// What is in memory.
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Written(bytes) => bytes,
            Self::Shared(bytes) => bytes,
            Self::InFile(_) => &[],
        }
    }

    /// Fills a prefix of `buffer` and returns its length. What a file no longer holds is unavailable.
    fn read(&self, offset: u64, buffer: &mut [u8]) -> usize {
        let length = buffer.len().min((self.len() - offset) as usize);
        match self {
            Self::InFile(contents) => {
                if let Err(error) = contents.read_at(offset, &mut buffer[..length]) {
                    static WARNED: std::sync::Once = std::sync::Once::new();
                    WARNED.call_once(|| log::warn!("cannot read saved memory: {error}"));
                    return 0;
                }
            }
            _ => buffer[..length].copy_from_slice(&self.bytes()[offset as usize..][..length]),
        }
        length
    }
}

impl Memory {
    /// Adds a few bytes, such as one row of a listing.
    pub fn write(&mut self, address: u64, bytes: &[u8]) {
        self.fill_gaps(address, bytes.len(), |runs, at, part| match runs.range_mut(..at).next_back() {
            Some((start, Run::Written(run))) if start + run.len() as u64 == at => run.extend(&bytes[part]),
            _ => drop(runs.insert(at, Run::Written(bytes[part].to_vec()))),
        });
    }

    /// Adds bytes without copying them.
    pub fn map(&mut self, address: u64, bytes: Bytes) {
        self.fill_gaps(address, bytes.len(), |runs, at, part| {
            runs.insert(at, Run::Shared(bytes.slice(part)));
        });
    }

    /// Adds a part of a file without reading it.
    pub fn map_file(&mut self, address: u64, contents: Contents) {
        self.fill_gaps(address, contents.len() as usize, |runs, at, part| {
            runs.insert(at, Run::InFile(contents.slice(part.start as u64..part.end as u64)));
        });
    }

    fn add(&mut self, other: &Self) {
        for (&address, run) in &other.runs {
            match run {
                Run::Written(bytes) => self.write(address, bytes),
                Run::Shared(bytes) => self.map(address, bytes.clone()),
                Run::InFile(contents) => self.map_file(address, contents.clone()),
            }
        }
    }

    /// Whether it has other bytes than these anywhere among them.
    pub fn contradicts(&self, address: u64, bytes: &[u8]) -> bool {
        let end = address.saturating_add(bytes.len() as u64);
        let overlapping =
            self.runs.range(..end).rev().take_while(|(start, run)| *start + run.len() > address);
        overlapping.into_iter().any(|(&start, run)| {
            let first = start.max(address);
            let own = run.bytes().get((first - start) as usize..).unwrap_or_default();
            own.iter().zip(&bytes[(first - address) as usize..]).any(|(own, other)| own != other)
        })
    }

    /// Calls `fill` with the address of each unknown stretch, and with its offsets from `start`.
    fn fill_gaps(
        &mut self,
        start: u64,
        length: usize,
        mut fill: impl FnMut(&mut BTreeMap<u64, Run>, u64, Range<usize>),
    ) {
        let (mut at, end) = (start, start.saturating_add(length as u64));
        while at < end {
            if let Some((run, offset)) = self.run_at(at) {
                at += run.len() - offset;
                continue;
            }
            let gap_end = self.runs.range(at..end).next().map_or(end, |(&next, _)| next);
            fill(&mut self.runs, at, (at - start) as usize..(gap_end - start) as usize);
            at = gap_end;
        }
    }

    /// The run that holds `address`, and the offset in it.
    fn run_at(&self, address: u64) -> Option<(&Run, u64)> {
        let (start, run) = self.runs.range(..=address).next_back()?;
        (address - start < run.len()).then_some((run, address - start))
    }

    /// Fills a prefix of `buffer` and returns its length.
    pub fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        gather(address, buffer, |at| self.run_at(at))
    }

    pub fn word(&self, address: u64) -> Option<u32> {
        let mut bytes = [0; 4];
        (self.read(address, &mut bytes) == 4).then_some(u32::from_le_bytes(bytes))
    }

    /// By rising address.
    pub fn ranges(&self) -> impl DoubleEndedIterator<Item = Range<u64>> {
        self.runs.iter().map(|(&address, run)| address..address + run.len())
    }

    /// By rising address. The parts of a file are empty.
    pub fn runs(&self) -> impl DoubleEndedIterator<Item = (u64, &[u8])> {
        self.runs.iter().map(|(&address, run)| (address, run.bytes()))
    }

    /// Just past the last known byte.
    pub fn end(&self) -> u64 {
        self.ranges().next_back().map_or(0, |range| range.end)
    }
}

fn gather<'a>(address: u64, buffer: &mut [u8], run_at: impl Fn(u64) -> Option<(&'a Run, u64)>) -> usize {
    let mut done = 0;
    while done < buffer.len() {
        let length =
            run_at(address + done as u64).map_or(0, |(run, offset)| run.read(offset, &mut buffer[done..]));
        if length == 0 {
            break;
        }
        done += length;
    }
    done
}

/// Global memory, by VMID. What a source gives without a VMID is kept under `None`, and every wave sees it.
#[derive(Default)]
pub struct Gpuvm {
    spaces: BTreeMap<Option<u8>, AddressSpace>,
}

#[derive(Default)]
pub struct AddressSpace {
    /// Instructions of no code object. Each stretch of them is a region.
    pub code: Memory,
    pub data: Memory,
    /// The parts of `data` that have a name.
    pub regions: Vec<Region>,
}

impl Gpuvm {
    pub fn space(&mut self, vmid: Option<u8>) -> &mut AddressSpace {
        self.spaces.entry(vmid).or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.spaces.is_empty()
    }

    pub fn add(&mut self, other: &Self) {
        for (&vmid, other) in &other.spaces {
            let own = self.space(vmid);
            own.code.add(&other.code);
            own.data.add(&other.data);
            own.regions.extend_from_slice(&other.regions);
        }
    }

    /// Whether a wave of this VMID sees other code there.
    pub fn has_other_code(&self, vmid: Option<u8>, address: u64, bytes: &[u8]) -> bool {
        self.visible(vmid).any(|space| space.code.contradicts(address, bytes))
    }

    pub fn contradicts(&self, other: &Self) -> bool {
        let differs = |(&vmid, space): (&Option<u8>, &AddressSpace)| {
            space.code.runs().any(|(address, bytes)| self.has_other_code(vmid, address, bytes))
        };
        other.spaces.iter().any(differs)
    }

    /// A VMID's own space first. A wave of unknown VMID sees them all.
    fn visible(&self, vmid: Option<u8>) -> impl Iterator<Item = &AddressSpace> {
        let visible = move |key: Option<u8>| key.zip(vmid).is_none_or(|(key, vmid)| key == vmid);
        self.spaces.iter().rev().filter(move |(key, _)| visible(**key)).map(|(_, space)| space)
    }

    pub fn read(&self, vmid: Option<u8>, address: u64, buffer: &mut [u8]) -> usize {
        // Only a sign extension may be dropped: other high bits make an address that GPUVM rejects.
        let address = if (address as i64) >> 47 == -1 { canonical(address) } else { address };
        gather(address, buffer, |at| {
            let mut memories = self.visible(vmid).flat_map(|space| [&space.code, &space.data]);
            memories.find_map(|memory| memory.run_at(at))
        })
    }

    /// The ranges that can be read, in rising order, and joined where they touch.
    pub fn held_ranges(&self, vmid: Option<u8>) -> Vec<Range<u64>> {
        joined(self.visible(vmid).flat_map(|space| space.code.ranges().chain(space.data.ranges())))
    }

    pub fn regions(&self, vmid: Option<u8>) -> Vec<Region> {
        let code = joined(self.visible(vmid).flat_map(|space| space.code.ranges()));
        let code =
            code.into_iter().map(|range| Region { name: "shader".into(), range, kind: RegionKind::Code });
        code.chain(self.visible(vmid).flat_map(|space| space.regions.clone())).collect()
    }
}

fn joined(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Range<u64>> {
    let mut ranges: Vec<_> = ranges.collect();
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, joined| {
        let touches = next.start <= joined.end;
        if touches {
            joined.end = joined.end.max(next.end);
        }
        touches
    });
    ranges
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_write_stands_and_a_read_ends_at_a_gap() {
        let mut memory = Memory::default();
        memory.write(4, b"ef");
        memory.map(2, Bytes::from_static(b"cdXXgh"));
        memory.write(9, b"j");
        let mut buffer = [0; 8];
        assert_eq!(memory.read(2, &mut buffer), 6);
        assert_eq!(&buffer[..6], b"cdefgh");
        assert_eq!(memory.read(1, &mut buffer), 0);
    }

    #[test]
    fn a_wave_does_not_see_the_memory_of_another_vmid() {
        let mut gpuvm = Gpuvm::default();
        gpuvm.space(Some(1)).code.write(0x8000_0000_0000, b"a");
        gpuvm.space(None).code.write(0x8000_0000_0001, b"b");
        assert_eq!(gpuvm.read(Some(1), 0xffff_8000_0000_0000, &mut [0; 4]), 2);
        assert_eq!(gpuvm.read(Some(2), 0x8000_0000_0000, &mut [0; 4]), 0);
        assert_eq!(gpuvm.regions(Some(1))[0].range, 0x8000_0000_0000..0x8000_0000_0002);
    }
}
