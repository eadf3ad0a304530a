//! What a SPIR-V module says of its source. The sources are the SPIR-V specification, and that of
//! NonSemantic.Shader.DebugInfo.100.

use std::collections::BTreeMap;
use std::ffi::CStr;

use spirv::{MAGIC_NUMBER, Op};

const HEADER_WORDS: usize = 5;
const DEBUG_SOURCE: u32 = 35;
const DEBUG_SOURCE_CONTINUED: u32 = 102;
const DEBUG_LINE: u32 = 103;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SourceFile {
    pub name: String,
    /// Empty unless the module holds it.
    pub text: String,
}

/// A line of the file with this index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Line {
    pub file: usize,
    pub number: u32,
}

#[derive(Default)]
pub struct Module {
    /// The file that was compiled is the first.
    pub files: Vec<SourceFile>,
    /// That of the first entry point.
    pub entry_name: Option<String>,
    /// The byte offset of each instruction, rising, with the last line that was named up to there.
    instructions: Vec<(usize, Option<Line>)>,
}

/// What has been read so far, by id.
#[derive(Default)]
struct Ids {
    strings: BTreeMap<u32, String>,
    constants: BTreeMap<u32, u32>,
    /// The index of the file that a string or a DebugSource names.
    files: BTreeMap<u32, usize>,
    debug_info: Option<u32>,
    last_source: Option<usize>,
}

impl Module {
    /// Reads as far as the instructions are whole.
    pub fn parse(bytes: &[u8]) -> Self {
        let words: Vec<u32> = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        let (mut module, mut ids, mut line, mut at) = (Self::default(), Ids::default(), None, HEADER_WORDS);
        while let Some(&first) = words.get(at).filter(|_| words[0] == MAGIC_NUMBER)
            && let Some(operands) = words.get(at + 1..at + (first >> 16) as usize)
        {
            line = Op::from_u32(first & 0xffff).and_then(|op| module.read(op, operands, &mut ids)).or(line);
            module.instructions.push((4 * at, line));
            at += 1 + operands.len();
        }
        // glslang puts its options before the text.
        for file in module.files.iter_mut().filter(|file| file.text.starts_with("// OpModuleProcessed")) {
            file.text = file.text.split_once("#line 1\n").unwrap_or_default().1.into();
        }
        module
    }

    /// Returns the line, if the instruction names one.
    fn read(&mut self, op: Op, operands: &[u32], ids: &mut Ids) -> Option<Line> {
        let string = |words: &[u32]| {
            Some(CStr::from_bytes_until_nul(bytemuck::cast_slice(words)).ok()?.to_string_lossy().into_owned())
        };
        match (op, operands) {
            (Op::String, [id, text @ ..]) => _ = ids.strings.insert(*id, string(text)?),
            (Op::Constant, &[_, id, value]) => _ = ids.constants.insert(id, value),
            (Op::EntryPoint, [_, _, name @ ..]) if self.entry_name.is_none() => {
                self.entry_name = string(name)
            }
            (Op::ExtInstImport, [id, name @ ..]) if string(name)? == "NonSemantic.Shader.DebugInfo.100" => {
                ids.debug_info = Some(*id);
            }
            (Op::Source, [_, _, name, text @ ..]) => {
                ids.last_source = self.file(*name, ids);
                self.files[ids.last_source?].text = string(text)?;
            }
            (Op::SourceContinued, text) => self.files[ids.last_source?].text += &string(text)?,
            (Op::Line, &[name, number, _]) => return Some(Line { file: self.file(name, ids)?, number }),
            (Op::ExtInst, &[_, id, set, instruction, first, ref rest @ ..])
                if Some(set) == ids.debug_info =>
            {
                // Each text is used once, so that a small module cannot make a huge file.
                match instruction {
                    DEBUG_SOURCE => {
                        ids.last_source = self.file(first, ids);
                        ids.files.insert(id, ids.last_source?);
                        self.files[ids.last_source?].text = ids.strings.remove(rest.first()?)?;
                    }
                    DEBUG_SOURCE_CONTINUED => {
                        self.files[ids.last_source?].text += &ids.strings.remove(&first)?
                    }
                    DEBUG_LINE => {
                        return Some(Line {
                            file: *ids.files.get(&first)?,
                            number: *ids.constants.get(rest.first()?)?,
                        });
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        None
    }

    fn file(&mut self, name: u32, ids: &mut Ids) -> Option<usize> {
        if !ids.files.contains_key(&name) {
            self.files.push(SourceFile { name: ids.strings.get(&name)?.clone(), text: String::new() });
            ids.files.insert(name, self.files.len() - 1);
        }
        ids.files.get(&name).copied()
    }

    pub fn has_lines(&self) -> bool {
        self.instructions.last().is_some_and(|(_, line)| line.is_some())
    }

    /// `None` unless an instruction starts at this byte.
    pub fn line_at(&self, offset: usize) -> Option<Line> {
        self.instructions[self.instructions.binary_search_by_key(&offset, |(start, _)| *start).ok()?].1
    }
}
