//! What a loader puts into GPUVM.

use object::elf::{ET_DYN, PF_W, PF_X, PT_LOAD};
use object::read::elf::{ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as LE, SymbolIndex};

use super::CodeObject;
use super::code_object::{Elf, damaged};
use crate::model::{Error, Result, printable};

/// No segment ends above this ELF address.
const MAX_IMAGE_BYTES: u64 = 1 << 32;

const R_AMDGPU_NONE: u32 = 0;
const R_AMDGPU_ABS32_LO: u32 = 1;
const R_AMDGPU_ABS32_HI: u32 = 2;
const R_AMDGPU_ABS64: u32 = 3;
const R_AMDGPU_ABS32: u32 = 6;
const R_AMDGPU_RELATIVE64: u32 = 13;

#[derive(Clone, Debug)]
pub struct Segment {
    /// In GPUVM: the load bias is added.
    pub address: u64,
    /// Zeros follow `bytes` up to this size.
    pub size: u64,
    pub bytes: Vec<u8>,
    pub writable: bool,
    pub executable: bool,
}

impl CodeObject {
    /// The loadable segments in rising order, relocated for `load_bias`. They do not overlap.
    pub fn segments(&self, load_bias: u64) -> Result<Vec<Segment>> {
        let file = self.file();
        if file.elf_header().e_type.get(LE) != ET_DYN {
            return Err(Error::Input("the code object is not linked: run `ld.lld -shared` on it".into()));
        }
        let (mut segments, mut end, mut copied) = (Vec::new(), 0, 0);
        for header in file.elf_program_headers().iter().filter(|header| header.p_type(LE) == PT_LOAD) {
            let bytes = header.data(LE, file.data()).map_err(|()| damaged("a segment is cut short"))?;
            let (start, size) = (header.p_vaddr(LE), header.p_memsz(LE));
            copied += bytes.len();
            if start < end || bytes.len() as u64 > size || copied > 2 * self.elf.len() {
                return Err(damaged("its segments overlap"));
            }
            end = start.saturating_add(size);
            if end > MAX_IMAGE_BYTES || load_bias.checked_add(end).is_none() {
                return Err(damaged("its segments reach past 4 GiB"));
            }
            let [writable, executable] = [PF_W, PF_X].map(|flag| header.p_flags(LE).0 & flag.0 != 0);
            segments.push(Segment {
                address: load_bias + start,
                size,
                bytes: bytes.to_vec(),
                writable,
                executable,
            });
        }
        relocate(&file, load_bias, &mut segments)?;
        Ok(segments)
    }
}

fn relocate(file: &Elf, load_bias: u64, segments: &mut [Segment]) -> Result<()> {
    let symbols = file.elf_dynamic_symbol_table();
    for section in file.elf_section_table().iter() {
        let Some((relocations, table)) = section.rela(LE, file.data()).map_err(damaged)? else { continue };
        if table != symbols.section() {
            continue;
        }
        for relocation in relocations {
            let base = match relocation.r_sym(LE, false) {
                0 => 0,
                index => symbol_value(file, SymbolIndex(index as usize), load_bias)?,
            };
            let addend = relocation.r_addend.get(LE);
            let value = base.wrapping_add_signed(addend);
            let (value, width) = match relocation.r_type(LE, false).0 {
                R_AMDGPU_NONE => continue,
                R_AMDGPU_ABS32_LO | R_AMDGPU_ABS32 => (value, 4),
                R_AMDGPU_ABS32_HI => (value >> 32, 4),
                R_AMDGPU_ABS64 => (value, 8),
                R_AMDGPU_RELATIVE64 => (load_bias.wrapping_add_signed(addend), 8),
                other => return Err(damaged(format_args!("dynamic relocation of type {other}"))),
            };
            let address = load_bias.wrapping_add(relocation.r_offset.get(LE));
            let place = segments.iter_mut().find_map(|segment| {
                segment.bytes.get_mut(address.checked_sub(segment.address)? as usize..)?.get_mut(..width)
            });
            let place = place.ok_or_else(|| damaged("a relocation lies outside its segments"))?;
            place.copy_from_slice(&value.to_le_bytes()[..width]);
        }
    }
    Ok(())
}

fn symbol_value(file: &Elf, index: SymbolIndex, load_bias: u64) -> Result<u64> {
    let symbols = file.elf_dynamic_symbol_table();
    let symbol = symbols.symbol(index).map_err(damaged)?;
    if symbol.is_undefined(LE) && !symbol.is_weak() {
        let name = String::from_utf8_lossy(symbols.symbol_name(LE, symbol).map_err(damaged)?);
        return Err(Error::Input(format!(
            "the code object needs `{}`, which it does not define: link it with the device libraries",
            printable(&super::demangle(&name))
        )));
    }
    let moves = !symbol.is_undefined(LE) && !symbol.is_absolute(LE);
    Ok(symbol.st_value(LE).wrapping_add(if moves { load_bias } else { 0 }))
}
