//! Makes a code object of a shader that its driver has loaded as bare instructions.

use bytemuck::Zeroable;
use gimli::constants::*;
use gimli::write::{
    Address, AttributeValue, DwarfUnit, EndianVec, FileInfo, LineProgram, LineString, Sections,
};
use object::write::elf::{FileHeader, ProgramHeader, SectionHeader, Sym, Writer};
use object::{Endianness, elf};

use super::code_object::{CodeObject, damaged};
use super::kernel::{Descriptor, Property};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::spirv::{Line, SourceFile};
use crate::model::Result;

/// The ELF address of the first instruction. Debuggers take debug information at 0 for that of discarded code. Shaders
/// lie close together, so it is less than the padding that ends each.
pub const SHADER_ADDRESS: u64 = 8;
const ELFOSABI_AMDGPU_MESA3D: u8 = 66;
const ENCODING: gimli::Encoding =
    gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 5 };

pub struct BareShader<'a> {
    pub chip: &'static Chip,
    pub name: &'a str,
    /// The instructions, and one dword of the padding after them.
    pub code: &'a [u8],
    pub wave32: bool,
    /// COMPUTE_PGM_RSRC1 to 3.
    pub resources: [u32; 3],
    /// From which the files' names count.
    pub directory: &'a str,
    pub files: &'a [SourceFile],
    /// The offsets in `code` at which a line, or code with none, starts. They rise.
    pub lines: &'a [(u32, Option<Line>)],
}

impl BareShader<'_> {
    pub fn code_object(&self) -> Result<CodeObject> {
        let mut sections = vec![
            (".text", elf::SHF_ALLOC | elf::SHF_EXECINSTR, SHADER_ADDRESS, self.code.to_vec()),
            (".rodata", elf::SHF_ALLOC, self.end(), bytemuck::bytes_of(&self.descriptor()).to_vec()),
        ];
        if !self.lines.is_empty() {
            let mut dwarf = Sections::new(EndianVec::new(gimli::LittleEndian));
            self.unit().write(&mut dwarf).map_err(damaged)?;
            dwarf.for_each_mut(|id, data| {
                sections.extend(
                    (!data.slice().is_empty()).then(|| (id.name(), elf::SectionFlags(0), 0, data.take())),
                );
                Result::Ok(())
            })?;
        }
        CodeObject::parse(self.elf(&sections).map_err(damaged)?.into())
    }

    fn end(&self) -> u64 {
        SHADER_ADDRESS + self.code.len() as u64 - 4
    }

    /// It makes the function a kernel, and tells its wave size. It is said to be in the padding, and is never loaded.
    fn descriptor(&self) -> Descriptor {
        let mut descriptor = Descriptor::zeroed();
        descriptor.kernel_code_entry_byte_offset = SHADER_ADDRESS as i64 - self.end() as i64;
        [descriptor.compute_pgm_rsrc1, descriptor.compute_pgm_rsrc2, descriptor.compute_pgm_rsrc3] =
            self.resources;
        descriptor.kernel_code_properties = u16::from(self.wave32) << Property::WavefrontSize32 as u16;
        descriptor
    }

    fn unit(&self) -> DwarfUnit {
        let text = |text: &str| LineString::String(if text.is_empty() { "." } else { text }.into());
        let source = |file: &SourceFile| {
            Some(FileInfo {
                source: Some(LineString::String(file.text.clone().into())),
                ..FileInfo::default()
            })
        };
        let (mut dwarf, main) = (DwarfUnit::new(ENCODING), &self.files[0]);
        let mut program = LineProgram::new(
            ENCODING,
            Default::default(),
            text(self.directory),
            None,
            text(&main.name),
            source(main),
        );
        program.file_has_source = self.files.iter().any(|file| !file.text.is_empty());
        let directory = program.default_directory();
        let files: Vec<_> = self
            .files
            .iter()
            .map(|file| program.add_file(text(&file.name), directory, source(file)))
            .collect();
        program.begin_sequence(Some(Address::Constant(SHADER_ADDRESS)));
        for &(offset, line) in self.lines {
            let (row, Line { file, number }) = (program.row(), line.unwrap_or(Line { file: 0, number: 0 }));
            (row.address_offset, row.file, row.line) = (offset.into(), files[file], number.into());
            program.generate_row();
        }
        program.end_sequence(self.end() - SHADER_ADDRESS);
        dwarf.unit.line_program = program;

        let root = dwarf.unit.root();
        for (id, name) in [(root, &*main.name), (dwarf.unit.add(root, DW_TAG_subprogram), self.name)] {
            let entry = dwarf.unit.get_mut(id);
            entry.set(DW_AT_name, AttributeValue::String(name.into()));
            entry.set(DW_AT_low_pc, AttributeValue::Address(Address::Constant(SHADER_ADDRESS)));
            entry.set(DW_AT_high_pc, AttributeValue::Udata(self.end() - SHADER_ADDRESS));
        }
        let root = dwarf.unit.get_mut(root);
        root.set(DW_AT_producer, AttributeValue::String("wavestub".into()));
        root.set(DW_AT_language, AttributeValue::Language(DW_LANG_C99));
        root.set(DW_AT_comp_dir, AttributeValue::String(self.directory.into()));
        dwarf
    }

    /// Each section has a name, flags, an address and bytes.
    fn elf(
        &self,
        sections: &[(&'static str, elf::SectionFlags, u64, Vec<u8>)],
    ) -> object::write::Result<Vec<u8>> {
        let (descriptor_name, mut bytes) = (format!("{}.kd", self.name), Vec::new());
        let mut writer = Writer::new(Endianness::Little, true, &mut bytes);
        writer.reserve_file_header();
        writer.reserve_program_headers(1);
        writer.reserve_null_section_index();
        let places: Vec<_> = (sections.iter())
            .map(|(name, .., data)| {
                writer.reserve_section_index();
                (writer.add_section_name(name.as_bytes()), writer.reserve(data.len() as u64, 1))
            })
            .collect();
        writer.reserve_null_symbol_index();
        let names = [self.name, &descriptor_name].map(|name| {
            writer.reserve_symbol_index(None);
            writer.add_string(name.as_bytes())
        });
        writer.reserve_symtab_section_index();
        writer.reserve_strtab_section_index();
        writer.reserve_shstrtab_section_index();
        writer.reserve_symtab();
        writer.reserve_strtab()?;
        writer.reserve_shstrtab()?;
        writer.reserve_section_headers();

        writer.write_file_header(&FileHeader {
            os_abi: elf::OsAbi(ELFOSABI_AMDGPU_MESA3D),
            abi_version: 0,
            e_type: elf::ET_DYN,
            e_machine: elf::EM_AMDGPU,
            e_entry: 0,
            e_flags: elf::FileFlags(self.chip.mach.into()),
        })?;
        writer.write_align_program_headers();
        writer.write_program_header(&ProgramHeader {
            p_type: elf::PT_LOAD,
            p_flags: elf::PF_R | elf::PF_X,
            p_offset: places[0].1,
            p_vaddr: SHADER_ADDRESS,
            p_paddr: SHADER_ADDRESS,
            p_filesz: self.code.len() as u64,
            p_memsz: self.code.len() as u64,
            p_align: 1,
        });
        sections.iter().for_each(|(.., data)| writer.write(data));
        writer.write_null_symbol();
        let symbols = [(elf::STT_FUNC, SHADER_ADDRESS), (elf::STT_OBJECT, self.end())];
        for ((section, name), (kind, start)) in (1..).zip(names).zip(symbols) {
            writer.write_symbol(&Sym {
                section: Some(section),
                st_name: writer.string_offset(Some(name)),
                st_info: elf::SymbolInfo::new(elf::STB_GLOBAL, kind),
                st_other: elf::SymbolOther(0),
                st_shndx: elf::SHN_UNDEF,
                st_value: start,
                st_size: self.end() - start,
            });
        }
        writer.write_strtab();
        writer.write_shstrtab();
        writer.write_null_section_header();
        for ((_, flags, address, data), (name, offset)) in sections.iter().zip(places) {
            writer.write_section_header(&SectionHeader {
                sh_name: writer.section_name_offset(Some(name)),
                sh_type: elf::SHT_PROGBITS,
                sh_flags: *flags,
                sh_addr: *address,
                sh_offset: offset,
                sh_size: data.len() as u64,
                sh_addralign: 1,
                ..SectionHeader::default()
            });
        }
        writer.write_symtab_section_header(1);
        writer.write_strtab_section_header();
        writer.write_shstrtab_section_header();
        Ok(bytes)
    }
}
