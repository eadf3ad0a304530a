//! A disassembly that stands in for the source of code without debug information.

use std::fmt::Write;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use gimli::constants::*;

use super::translate::Translation;
use super::tree::{File, Row, Sequence, Unit, Value};
use crate::model::printable;

/// One line for each instruction, under its function's name.
#[derive(Default)]
pub struct Listing {
    text: String,
    lines: u32,
    /// Each function's name, first line and rows.
    functions: Vec<(String, u32, Sequence)>,
}

impl Listing {
    /// `instructions` gives rising addresses within `code`. They are shown plus `load_bias`.
    pub fn add(
        &mut self,
        name: &str,
        code: Range<u64>,
        load_bias: u64,
        instructions: impl Iterator<Item = (u64, String)>,
    ) {
        let _ = writeln!(self.text, "{}:", printable(name));
        self.lines += 1;
        let (heading, mut rows) = (self.lines, Vec::new());
        for (address, text) in instructions {
            let _ =
                writeln!(self.text, "  {:<64} ; {:#x}", printable(&text), address.wrapping_add(load_bias));
            self.lines += 1;
            let (address, prologue_end) =
                (if rows.is_empty() { code.start } else { address }, rows.len() == 1);
            rows.push(Row {
                address,
                file: 0,
                line: self.lines,
                column: 0,
                is_statement: true,
                prologue_end,
            });
        }
        if !rows.is_empty() {
            self.functions.push((name.into(), heading, Sequence { rows, end: code.end }));
        }
    }

    /// Saves the text at `path`, and adds a unit that has it as its source.
    pub fn save(self, path: &Path, translation: &mut Translation) -> std::io::Result<()> {
        if self.functions.is_empty() {
            return Ok(());
        }
        std::fs::write(path, self.text)?;
        let text = |path: Option<&Path>| Rc::<str>::from(path.unwrap_or(Path::new("")).to_string_lossy());
        let (directory, name) = (text(path.parent()), text(path.file_name().map(Path::new)));
        let tree = &mut translation.tree;
        let attributes = vec![
            (DW_AT_producer, Value::Text("wavestub".into())),
            (DW_AT_language, Value::number(DW_LANG_C99.0)),
            (DW_AT_name, Value::Text(name.clone())),
            (DW_AT_comp_dir, Value::Text(directory.clone())),
        ];
        let root = tree.add(None, DW_TAG_compile_unit, attributes);
        let mut sequences = Vec::new();
        for (name, line, sequence) in self.functions {
            let code = sequence.rows[0].address..sequence.end;
            tree[root].ranges.push(code.clone());
            let function = tree.add_function(root, &name, code);
            tree[function].set(DW_AT_decl_file, Value::File(0));
            tree[function].set(DW_AT_decl_line, Value::number(line));
            sequences.push(sequence);
        }
        tree.add_builtins(root);
        tree.units.push(Unit {
            root,
            files: vec![File { directory, name, text: None, md5: None }],
            sequences,
        });
        Ok(())
    }
}
