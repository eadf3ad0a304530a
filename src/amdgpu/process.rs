//! What the ROCm runtime keeps in a process's memory, live or in a core: code objects and dispatch packets.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::amdgpu::object::{CodeObject, Descriptor};
use crate::model::{Dispatch, Error, LoadedCode, Result, parse_number, printable};

/// Limits on the loader's list: its entries, a URI's length, and an object's size.
const OBJECT_LIMIT: usize = 1 << 14;
const NAME_LIMIT: usize = 4096;
pub const OBJECT_BYTES_LIMIT: u64 = 1 << 30;

pub trait ProcessMemory {
    /// As much from the start of the range as is mapped.
    fn read(&mut self, range: Range<u64>) -> Result<Vec<u8>>;

    /// `read` for each range.
    fn gather(&mut self, ranges: &[Range<u64>]) -> Result<Vec<Vec<u8>>> {
        ranges.iter().map(|range| self.read(range.clone())).collect()
    }

    /// Puts the ranges' bytes one after another, up to the first that is not mapped, and returns how many.
    fn read_pieces(&mut self, ranges: &[Range<u64>], buffer: &mut [u8]) -> Result<usize> {
        let pieces =
            if let [range] = ranges { vec![self.read(range.clone())?] } else { self.gather(ranges)? };
        let mut length = 0;
        for (range, piece) in ranges.iter().zip(pieces) {
            buffer[length..][..piece.len()].copy_from_slice(&piece);
            length += piece.len();
            if (piece.len() as u64) < range.end - range.start {
                break;
            }
        }
        Ok(length)
    }
}

impl dyn ProcessMemory + '_ {
    fn bytes(&mut self, address: u64, length: usize) -> Result<Vec<u8>> {
        self.read(address..address.saturating_add(length as u64))
    }

    fn value<T: Pod>(&mut self, address: u64) -> Result<Option<T>> {
        Ok(decode(&self.bytes(address, size_of::<T>())?))
    }
}

/// Memory that starts at address 0.
impl ProcessMemory for &[u8] {
    fn read(&mut self, range: Range<u64>) -> Result<Vec<u8>> {
        let [start, end] = [range.start, range.end].map(|at| self.len().min(at as usize));
        Ok(self[start..end].into())
    }
}

/// `None` unless `bytes` is exactly one `T`.
pub fn decode<T: Pod>(bytes: &[u8]) -> Option<T> {
    bytemuck::try_pod_read_unaligned(bytes).ok()
}

/// The loader's `r_debug`, which it shares with debuggers as `ld.so` does.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RDebug {
    /// The version of the trap handler's ABI too.
    pub version: i32,
    padding: u32,
    map: u64,
    /// An empty function that the loader calls before and after each change.
    pub brk: u64,
    /// 0 unless the list is being changed.
    state: u32,
    more_padding: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct LinkMap {
    addr: u64,
    name: u64,
    ld: u64,
    next: u64,
}

/// An entry of the loader's list.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedCode {
    pub uri: String,
    pub load_bias: u64,
}

impl RDebug {
    pub fn read(memory: &mut dyn ProcessMemory, address: u64) -> Result<Self> {
        memory.value(address)?.ok_or_else(|| unreadable(address))
    }

    /// `None` while the loader is changing the list.
    pub fn list(&self, memory: &mut dyn ProcessMemory) -> Result<Option<Vec<ListedCode>>> {
        if self.state != 0 {
            return Ok(None);
        }
        let (mut list, mut next) = (Vec::new(), self.map);
        let mut seen = std::collections::BTreeSet::new();
        while next != 0 {
            let node =
                memory.value::<LinkMap>(next)?.filter(|_| seen.insert(next) && seen.len() <= OBJECT_LIMIT);
            let node = node.ok_or_else(|| unreadable(next))?;
            let name = memory.bytes(node.name, NAME_LIMIT)?;
            let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
            list.push(ListedCode { uri: String::from_utf8_lossy(name).into(), load_bias: node.addr });
            next = node.next;
        }
        Ok(Some(list))
    }
}

fn unreadable(address: u64) -> Error {
    Error::Input(format!("the runtime's list of code objects cannot be followed at {address:#x}"))
}

/// Where a code object's ELF came from, by the grammar of `hsa_ven_amd_loader.h`.
#[derive(Debug, PartialEq, Eq)]
pub enum CodeSource {
    /// Without a size, up to the end.
    File {
        path: String,
        offset: u64,
        size: Option<u64>,
    },
    Memory(Range<u64>),
}

impl CodeSource {
    pub fn parse(uri: &str) -> Result<Self> {
        let bad = || Error::Input(format!("`{}` does not name a code object", printable(uri)));
        let (place, fragment) = uri.split_once(['#', '?']).unwrap_or((uri, ""));
        let number = |key| {
            let text = fragment.split('&').find_map(|pair: &str| pair.strip_prefix(key));
            text.map(parse_number).transpose()
        };
        let (offset, size) = (number("offset=")?.unwrap_or(0), number("size=")?);
        if size.is_some_and(|size| size > OBJECT_BYTES_LIMIT) {
            return Err(Error::Input(format!("`{}` is larger than 1 GiB", printable(uri))));
        }
        match place.split_once("://") {
            Some(("file", path)) => {
                let path = percent_encoding::percent_decode_str(path).decode_utf8_lossy().into();
                Ok(Self::File { path, offset, size })
            }
            Some(("memory", _)) => {
                Ok(Self::Memory(offset..size.and_then(|size| offset.checked_add(size)).ok_or_else(bad)?))
            }
            _ => Err(bad()),
        }
    }
}

/// The start of `hsa_kernel_dispatch_packet_t`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Packet {
    header: u16,
    setup: u16,
    workgroup_size: [u16; 3],
    reserved: u16,
    /// In work-items.
    grid_size: [u32; 3],
    private_segment_size: u32,
    group_segment_size: u32,
    kernel_object: u64,
    kernarg_address: u64,
}

/// What the packet at `address` launched, as far as it can be read. It does not hold the kernel's name.
pub fn read_dispatch(memory: &mut dyn ProcessMemory, id: u64, address: u64) -> Result<Dispatch> {
    let packet = memory.value::<Packet>(address)?.filter(|packet| !packet.workgroup_size.contains(&0));
    let mut dispatch = Dispatch { id, kernel: None, entry: None, kernarg: None, grid: None, block: None };
    if let Some(packet) = packet {
        let block = packet.workgroup_size.map(u32::from);
        let descriptor = memory.value::<[u8; Descriptor::BYTES]>(packet.kernel_object)?;
        dispatch.entry = descriptor.map(|bytes| {
            packet
                .kernel_object
                .wrapping_add_signed(Descriptor::from_bytes(&bytes).kernel_code_entry_byte_offset)
        });
        dispatch.kernarg = Some(packet.kernarg_address).filter(|&address| address != 0);
        dispatch.grid = Some([0, 1, 2].map(|axis| packet.grid_size[axis].div_ceil(block[axis])));
        dispatch.block = Some(block);
    }
    Ok(dispatch)
}

/// The name of the kernel that starts at `entry`.
pub fn kernel_name(code: &[LoadedCode], entry: u64) -> Option<String> {
    let loaded = LoadedCode::holding(code, entry)?;
    Some(CodeObject::parse(loaded.elf.clone()).ok()?.kernel_at(entry - loaded.load_bias)?.name.clone())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn uris_name_files_and_memory() {
        let file = |path: &str, offset, size| Ok(CodeSource::File { path: path.into(), offset, size });
        assert_eq!(CodeSource::parse("file:///a%20b/c.co"), file("/a b/c.co", 0, None));
        assert_eq!(CodeSource::parse("file:///a#offset=0x2000&size=13"), file("/a", 0x2000, Some(13)));
        assert_eq!(CodeSource::parse("memory://7?offset=16&size=0x10"), Ok(CodeSource::Memory(16..32)));
        for bad in ["", "/a", "memory://7#offset=16", "file:///a#size=0x40000001", "file:///a#offset=x"] {
            assert!(CodeSource::parse(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_memory_causes_a_panic_or_an_endless_list(
            words in proptest::collection::vec(prop_oneof![Just(0), (0..8u64).prop_map(|n| n * 8), any::<u64>()], 16),
        ) {
            let mut memory: &[u8] = bytemuck::cast_slice(&words);
            let list = RDebug::read(&mut memory, 0).unwrap().list(&mut memory);
            prop_assert!(list.ok().flatten().is_none_or(|list| list.len() < 8 * words.len()));
            prop_assert!(read_dispatch(&mut memory, 1, 0).is_ok());
        }
    }
}
