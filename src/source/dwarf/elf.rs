//! Writes the ELF file around the debug information.

use std::ops::Range;

use gimli::write::{EndianVec, Sections};
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};

use super::carrier::{self, Client};
use super::emit;
use super::image::Image;
use super::translate::Translation;
use crate::model::printable;

/// x86's `ret`. lldb decodes the file's bytes to plan a step, and takes single steps where it finds branches.
/// Real code would have it plant breakpoints inside instructions.
const FILLER: u8 = 0xc3;

pub struct SymbolFile {
    pub bytes: Vec<u8>,
    /// The ELF address of its first segment.
    pub first_address: u64,
}

impl Image {
    /// A shared library, or an executable if it has an `entry`.
    pub fn write(&self, translation: &Translation, entry: Option<u64>) -> anyhow::Result<SymbolFile> {
        let mut dwarf = Sections::new(EndianVec::new(gimli::LittleEndian));
        emit::write(translation, &mut dwarf)?;
        let functions = self.functions.iter().map(|(function, caller)| {
            (function.range.start, (function.range.end - function.range.start) as u32, *caller)
        });
        carrier::frame_table(functions, translation.client).write_debug_frame(&mut dwarf.debug_frame)?;

        let loaded = self.sections();
        let mut sections: Vec<_> = (loaded.iter())
            .map(|(range, is_code)| match is_code {
                true => Section::code(range),
                false => Section::data(range, translation.client),
            })
            .collect();
        dwarf.for_each_mut(|id, data| {
            let bytes = data.take();
            let header = SectionHeader { sh_size: bytes.len() as u64, ..blank_header() };
            sections.extend((!bytes.is_empty()).then_some(Section {
                name: id.name(),
                header,
                bytes,
                span: 0,
            }));
            anyhow::Ok(())
        })?;
        sections.extend(entry.map(|_| Section::build_id()));
        let functions = self.functions.iter().map(|(function, _)| (function, elf::STT_FUNC));
        let symbols: Vec<_> = (functions
            .chain(self.labels.iter().map(|label| (label, elf::STT_FUNC)))
            .chain(self.variables.iter().map(|variable| (variable, elf::STT_OBJECT))))
        .filter_map(|(symbol, kind)| {
            let section = loaded.partition_point(|(range, _)| range.start <= symbol.range.start);
            (section > 0).then(|| (printable(&symbol.name), &symbol.range, kind, section as u32))
        })
        .collect();

        let mut bytes = Vec::new();
        let mut writer = Writer::new(Endianness::Little, true, &mut bytes);
        writer.reserve_file_header();
        writer.reserve_program_headers(loaded.len() as u32);
        writer.reserve_null_section_index();
        let mut names = Vec::new();
        for section in &mut sections {
            writer.reserve_section_index();
            names.push(writer.add_section_name(section.name.as_bytes()));
            section.header.sh_offset = writer.reserve(section.bytes.len() as u64, 1);
        }
        writer.reserve_null_symbol_index();
        let symbol_names: Vec<_> = (symbols.iter())
            .map(|(name, ..)| {
                writer.reserve_symbol_index(None);
                (!name.is_empty()).then(|| writer.add_string(name.as_bytes()))
            })
            .collect();
        writer.reserve_symtab_section_index();
        writer.reserve_strtab_section_index();
        writer.reserve_shstrtab_section_index();
        writer.reserve_symtab();
        writer.reserve_strtab()?;
        writer.reserve_shstrtab()?;
        writer.reserve_section_headers();

        writer.write_file_header(&FileHeader {
            os_abi: elf::ELFOSABI_NONE,
            abi_version: 0,
            e_type: if entry.is_some() { elf::ET_EXEC } else { elf::ET_DYN },
            e_machine: elf::EM_X86_64,
            e_entry: entry.unwrap_or(0),
            e_flags: elf::FileFlags(0),
        })?;
        writer.write_align_program_headers();
        sections[..loaded.len()].iter().for_each(|section| writer.write_program_header(&section.segment()));
        sections.iter().for_each(|section| writer.write(&section.bytes));
        writer.write_null_symbol();
        for ((_, range, kind, section), name) in symbols.iter().zip(symbol_names) {
            writer.write_symbol(&Sym {
                section: Some(*section),
                st_name: writer.string_offset(name),
                st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, *kind),
                st_other: elf::SymbolOther(0),
                st_shndx: elf::SHN_UNDEF,
                st_value: range.start,
                st_size: range.end - range.start,
            });
        }
        writer.write_strtab();
        writer.write_shstrtab();
        writer.write_null_section_header();
        for (section, name) in sections.iter().zip(names) {
            writer.write_section_header(&SectionHeader {
                sh_name: writer.section_name_offset(Some(name)),
                ..section.header
            });
        }
        writer.write_symtab_section_header(1);
        writer.write_strtab_section_header();
        writer.write_shstrtab_section_header();
        Ok(SymbolFile { bytes, first_address: loaded.first().map_or(0, |(range, _)| range.start) })
    }
}

struct Section {
    name: &'static str,
    header: SectionHeader,
    bytes: Vec<u8>,
    /// The size of its segment in memory.
    span: u64,
}

fn blank_header() -> SectionHeader {
    SectionHeader { sh_type: elf::SHT_PROGBITS, sh_addralign: 1, ..SectionHeader::default() }
}

fn loaded_header(range: &Range<u64>) -> SectionHeader {
    SectionHeader { sh_addr: range.start, sh_size: range.end - range.start, ..blank_header() }
}

impl Section {
    fn code(range: &Range<u64>) -> Self {
        let header = SectionHeader { sh_flags: elf::SHF_ALLOC | elf::SHF_EXECINSTR, ..loaded_header(range) };
        Self { name: ".text", bytes: vec![FILLER; header.sh_size as usize], span: header.sh_size, header }
    }

    /// It is writable, so that debuggers read it from the GPU. Once the program has ended, gdb would read what the
    /// section covers from this file instead, so for gdb it covers nothing.
    fn data(range: &Range<u64>, client: Client) -> Self {
        let span = range.end - range.start;
        let (sh_type, sh_flags) = (elf::SHT_NOBITS, elf::SHF_ALLOC | elf::SHF_WRITE);
        let sh_size = if client == Client::Gdb { 0 } else { span };
        let header = SectionHeader { sh_type, sh_flags, sh_size, ..loaded_header(range) };
        Self { name: ".bss", header, bytes: Vec::new(), span }
    }

    /// The same in every run. A gdb that connects again still has the last stub's executable: with this it compares
    /// the two, and so fetches ours, which tells it from a gdb that was given a file of the user's.
    fn build_id() -> Self {
        let sizes = [4, 8, elf::NT_GNU_BUILD_ID.0].into_iter().flat_map(u32::to_le_bytes);
        let bytes: Vec<_> = sizes.chain(*b"GNU\0wavestub").collect();
        let header = SectionHeader { sh_type: elf::SHT_NOTE, sh_size: bytes.len() as u64, ..blank_header() };
        Self { name: ".note.gnu.build-id", header, bytes, span: 0 }
    }

    fn segment(&self) -> ProgramHeader {
        ProgramHeader {
            p_type: elf::PT_LOAD,
            p_flags: elf::PF_R | if self.name == ".text" { elf::PF_X } else { elf::PF_W },
            p_offset: self.header.sh_offset,
            p_vaddr: self.header.sh_addr,
            p_paddr: self.header.sh_addr,
            p_filesz: self.bytes.len() as u64,
            p_memsz: self.span,
            p_align: 1,
        }
    }
}
