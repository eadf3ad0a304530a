//! Changes, guided by the line table, that make breakpoints and steps land where users expect.

use std::collections::{BTreeMap, BTreeSet};

use super::tree::{Row, Tree};
use crate::amdgpu::flow;
use crate::amdgpu::object::demangle;
use crate::source::unwind::Program;

impl Tree {
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.units.iter().flat_map(|unit| &unit.sequences).flat_map(|sequence| &sequence.rows)
    }

    /// The end of each function's prologue, by the function's start.
    pub fn prologue_ends(&self, program: &Program) -> BTreeMap<u64, u64> {
        let mut ends = BTreeMap::new();
        for row in self.rows().filter(|row| row.prologue_end) {
            if let Some(function) = program.object.function_at(row.address) {
                ends.entry(function.range.start).or_insert(row.address);
            }
        }
        ends
    }

    /// Describes the functions that have only lines, as Triton's do. lldb looks for no prologue in those.
    pub fn add_missing_functions(&mut self, program: &Program) {
        let mut described: BTreeSet<_> =
            self.ids().filter_map(|id| Some(self.function_of(id)?.1.start)).collect();
        for unit in 0..self.units.len() {
            let rows = self.units[unit].sequences.iter().flat_map(|sequence| &sequence.rows);
            let functions = rows.filter_map(|row| program.object.function_at(row.address));
            for function in
                functions.filter(|function| described.insert(function.range.start)).collect::<Vec<_>>()
            {
                self.add_function(self.units[unit].root, &demangle(&function.name), function.range.clone());
            }
        }
    }

    /// Leaves one row where several in a run are for the same line, and none for line 0, which gdb ignores.
    /// Before version 15, gdb's `reverse-next` stops at every row.
    pub fn merge_rows(&mut self, program: &Program) {
        let starts_function = |row: &Row| {
            program.object.function_at(row.address).is_some_and(|found| found.range.start == row.address)
        };
        for sequence in self.units.iter_mut().flat_map(|unit| &mut unit.sequences) {
            sequence.rows.dedup_by(|next, kept| {
                let repeats = (next.file, next.line) == (kept.file, kept.line)
                    && kept.is_statement >= next.is_statement;
                (repeats || next.line == 0) && !next.prologue_end && !starts_function(next)
            });
        }
    }

    /// Gives every kernel a prologue of at least one instruction. Waves start stopped at the entry, and a
    /// debugger would step the first of them over a breakpoint there.
    pub fn end_prologues_past_entries(&mut self, program: &Program) {
        let ends = self.prologue_ends(program);
        for sequence in self.units.iter_mut().flat_map(|unit| &mut unit.sequences) {
            let kernels = &program.object.kernels;
            let first = kernels.partition_point(|kernel| kernel.entry < sequence.rows[0].address);
            for kernel in kernels[first..].iter().take_while(|kernel| kernel.entry < sequence.end) {
                let (entry, start) = (kernel.entry, kernel.start());
                let Some((second, _)) = flow::instructions(&program.object, start..sequence.end).nth(1)
                else {
                    continue;
                };
                if second < entry || ends.get(&entry).is_some_and(|&end| end > start) {
                    continue;
                }
                let rows = &mut sequence.rows;
                let (from, to) = (
                    rows.partition_point(|row| row.address < entry),
                    rows.partition_point(|row| row.address <= second),
                );
                rows[from..to].iter_mut().for_each(|row| row.prologue_end = false);
                let last = rows[..to].iter().rfind(|row| row.line != 0).unwrap_or(&rows[to - 1]);
                let body = Row { address: second, is_statement: true, prologue_end: true, ..*last };
                let replaced = usize::from(rows[to - 1].address == second);
                rows.splice(to - replaced..to, [body]);
            }
        }
    }
}
