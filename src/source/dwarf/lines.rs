//! Changes, guided by the line table, that make breakpoints and steps land where users expect.

use std::collections::{BTreeMap, BTreeSet};

use gimli::constants::*;

use super::carrier::Client;
use super::image::Image;
use super::tree::{Id, Row, Tree, Value};
use crate::amdgpu::flow::{self, Graph, Transfer};
use crate::amdgpu::isa::{Encoding, Role};
use crate::amdgpu::object::{demangle, trap_message};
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

    /// Makes the labels of the symbol table known to the client.
    ///
    /// Both clients move a breakpoint on a symbol by the prologue of the function around it. gdb also finds labels in
    /// the debug information, and leaves those alone. lldb does not, so there a function with labels has no prologue.
    pub fn add_labels(&mut self, program: &Program, client: Client, image: &mut Image) {
        let is_function = |&id: &Id| self[id].tag == DW_TAG_subprogram;
        let starts =
            self.ids().filter(is_function).filter_map(|id| Some((self[id].ranges.first()?.start, id)));
        let functions: BTreeMap<_, _> = starts.collect();
        let rows = self.rows().take_while(|_| !program.object.labels.is_empty());
        let lines: BTreeMap<_, _> = rows.map(|row| (row.address, row.line)).collect();
        for label in &program.object.labels {
            let address = label.range.start;
            let Some(code) = program.object.function_at(address).map(|it| it.range.clone()) else { continue };
            let Some(&function) = functions.get(&code.start) else { continue };
            if client == Client::Gdb {
                let name = (DW_AT_name, Value::Text(crate::model::printable(&label.name).into()));
                let line = lines.range(..=address).next_back().map_or(0, |(_, line)| *line);
                let id = self.add(
                    Some(function),
                    DW_TAG_label,
                    vec![name, (DW_AT_decl_line, Value::number(line))],
                );
                self[id].ranges.push(address..address + 1);
            } else if address > code.start
                && !self[function].children.iter().any(|&id| self[id].is_variable())
            {
                image.labels.push(label.clone());
                let unit = self[function].unit;
                let rows = self.units[unit].sequences.iter_mut().flat_map(|sequence| &mut sequence.rows);
                rows.filter(|row| code.contains(&row.address))
                    .for_each(|row| row.prologue_end = row.address == code.start);
            }
        }
    }

    pub fn adjust_lines(&mut self, program: &Program, client: Client) {
        self.postpone_hoisted_lines(program, client);
        self.end_prologues_past_entries(program);
        self.reveal_traps(program, client);
        self.merge_rows(program, client);
        self.add_call_lines(program, client);
    }

    /// The inlined calls around an `s_trap` are the assertion and its message. The trap gets the line of the
    /// innermost, and for gdb, which hides calls that begin at the PC, they begin a byte earlier.
    fn reveal_traps(&mut self, program: &Program, client: Client) {
        let is_trap = |start: &u64| {
            let around = Graph::of(&program.object, *start..start + 4);
            around.nodes.first().is_some_and(|node| node.transfer == Transfer::Trap)
        };
        let calls = self.ids().filter(|&id| self[id].tag == DW_TAG_inlined_subroutine);
        let starts = calls.flat_map(|id| &self[id].ranges).map(|code| code.start);
        let is_inside =
            |start: &u64| program.object.function_at(*start).is_some_and(|it| it.range.start < *start);
        let traps: BTreeSet<_> = starts.filter(is_inside).filter(is_trap).collect();
        let mut lines = BTreeMap::new();
        for id in self.ids().filter(|&id| self[id].tag == DW_TAG_inlined_subroutine) {
            if let (Some(&Value::File(file)), Some(line)) =
                (self[id].get(DW_AT_call_file), self.number(id, DW_AT_call_line))
            {
                let starts =
                    self[id].ranges.iter().map(|code| code.start).filter(|start| traps.contains(start));
                lines.extend(starts.map(|start| ((self[id].unit, start), (file, line as u32))));
            }
        }
        for (index, unit) in self.units.iter_mut().enumerate() {
            for row in
                unit.sequences.iter_mut().flat_map(|sequence| &mut sequence.rows).filter(|row| row.line == 0)
            {
                (row.file, row.line) = lines.get(&(index, row.address)).copied().unwrap_or((row.file, 0));
            }
        }
        for id in self.ids().filter(|_| client == Client::Gdb) {
            // gdb would read `$CATEGORY$some words` as a C++ declaration, and keep only its last word.
            if let Some(message) = self[id].get(DW_AT_name).and(self.name(id)).and_then(trap_message) {
                self[id].set(DW_AT_name, Value::Text(format!("trap: {message}").into()));
            }
            let is_scope = matches!(self[id].tag, DW_TAG_inlined_subroutine | DW_TAG_lexical_block);
            for code in self[id].ranges.iter_mut().filter(|_| is_scope) {
                [code.start, code.end] =
                    [code.start, code.end].map(|end| end - u64::from(traps.contains(&end)));
            }
        }
    }

    /// Keeps breakpoints and steps off the parts of a line that the compiler has moved ahead of earlier lines.
    fn postpone_hoisted_lines(&mut self, program: &Program, client: Client) {
        let is_assembly = |root| self.number(root, DW_AT_language) == Some(DW_LANG_Mips_Assembler.0.into());
        let compiled: Vec<_> = self.units.iter().map(|unit| !is_assembly(unit.root)).collect();
        let units = self.units.iter_mut().zip(compiled).filter(|(_, is_compiled)| *is_compiled);
        for sequence in units.flat_map(|(unit, _)| &mut unit.sequences) {
            let function_of = |row: &Row| program.object.function_at(row.address).map(|it| it.range.start);
            for rows in sequence.rows.chunk_by_mut(|a, b| function_of(a) == function_of(b)) {
                if let Some(graph) = program.graph(rows[0].address) {
                    let fragments = fragments(rows, &graph);
                    postpone_hoisted(rows, &fragments, client);
                    absorb_reused(rows, &fragments);
                }
            }
        }
    }

    /// Leaves no row for line 0, at which editors show no source. For gdb it also leaves one row where several in a
    /// run are for the same line: before version 15, its `reverse-next` stops at every row.
    fn merge_rows(&mut self, program: &Program, client: Client) {
        let function_of = |row: &Row| program.object.function_at(row.address).map(|it| it.range.start);
        for sequence in self.units.iter_mut().flat_map(|unit| &mut unit.sequences) {
            for rows in sequence.rows.chunk_by_mut(|a, b| function_of(a) == function_of(b)) {
                // The rows that must stay take the next line.
                let (mut next, start) = (None::<Row>, rows[0].address);
                for row in rows.iter_mut().rev() {
                    match next {
                        _ if row.line != 0 => next = Some(*row),
                        Some(next) if row.prologue_end || row.address == start => {
                            (row.file, row.line, row.column) = (next.file, next.line, next.column)
                        }
                        _ => {}
                    }
                }
            }
            sequence.rows.dedup_by(|next, kept| {
                let repeats = client == Client::Gdb
                    && (next.file, next.line) == (kept.file, kept.line)
                    && kept.is_statement >= next.is_statement;
                (repeats || next.line == 0) && !next.prologue_end && function_of(next) == function_of(kept)
            });
        }
    }

    /// Gives a line whose only code is an inlined call the start of that call. A breakpoint would slide past it.
    fn add_call_lines(&mut self, program: &Program, client: Client) {
        let function_of = |address| program.object.function_at(address).map(|it| it.range.start);
        let mut known: BTreeSet<_> =
            self.rows().map(|row| (function_of(row.address), row.file, row.line)).collect();
        let mut added = BTreeMap::<u64, Vec<Row>>::new();
        for call in self.ids().filter(|&id| self[id].tag == DW_TAG_inlined_subroutine) {
            let start = self[call].ranges.iter().map(|code| code.start).min();
            let line = self.number(call, DW_AT_call_line).and_then(|line| u32::try_from(line).ok());
            if let (Some(address), Some(&Value::File(file)), Some(line @ 1..)) =
                (start, self[call].get(DW_AT_call_file), line)
                && known.insert((function_of(address), file, line))
            {
                let row = Row { address, file, line, column: 0, is_statement: true, prologue_end: false };
                added.entry(address).or_default().push(row);
            }
        }
        for unit in &mut self.units {
            for sequence in &mut unit.sequences {
                let with_calls = |row: &Row| {
                    let mut rows = added.remove(&row.address).unwrap_or_default();
                    rows.retain(|call| call.file < unit.files.len());
                    match (client, rows.first()) {
                        // lldb keeps one row for an address.
                        (Client::Lldb, Some(call)) => vec![Row { prologue_end: row.prologue_end, ..*call }],
                        _ => rows.into_iter().chain([*row]).collect(),
                    }
                };
                sequence.rows = sequence.rows.iter().flat_map(with_calls).collect();
            }
        }
    }

    /// Gives every kernel a prologue of at least one instruction. Waves start stopped at the entry, and a
    /// debugger would step the first of them over a breakpoint there.
    fn end_prologues_past_entries(&mut self, program: &Program) {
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

/// A stretch of one line's code.
struct Fragment {
    rows: std::ops::Range<usize>,
    file: usize,
    line: u32,
    /// How many basic blocks start before it, and before its end.
    blocks: [usize; 2],
    /// It branches, or reaches memory other than scratch and the kernel's arguments.
    acts: bool,
    stores: bool,
    uses_lanes: bool,
    writes_exec: bool,
    /// It begins within one side of a branch, and then turns the other lanes on again.
    joins: bool,
}

fn fragments(rows: &[Row], graph: &Graph) -> Vec<Fragment> {
    let (mut fragments, mut node, mut blocks) = (Vec::<Fragment>::new(), 0, 0);
    for (index, row) in rows.iter().enumerate() {
        let end = rows.get(index + 1).map_or(u64::MAX, |next| next.address);
        let first_block = blocks + usize::from(node < graph.nodes.len() && graph.starts_block(node));
        let (mut acts, mut stores, mut uses_lanes) = (row.prologue_end, false, false);
        let mut exec_writes = Vec::new();
        while let Some(next) = graph.nodes.get(node).filter(|next| next.address < end) {
            let inst = next.inst.as_ref();
            let reaches_memory = inst.is_some_and(|inst| {
                let is_access =
                    inst.operand(Role::Address).is_some() || inst.operand(Role::Resource).is_some();
                is_access && inst.opcode.encoding != Encoding::Smem
                    || inst.opcode.operation.starts_with("s_barrier")
            });
            acts |= reaches_memory || next.transfer != Transfer::Next;
            stores |= reaches_memory && inst.is_some_and(|inst| inst.operand(Role::Data).is_some());
            uses_lanes |=
                inst.is_none_or(|inst| !inst.opcode.operation.starts_with("s_") || inst.writes_exec());
            exec_writes.extend(inst.filter(|inst| inst.writes_exec()).map(|inst| inst.opcode.operation));
            (blocks, node) = (blocks + usize::from(graph.starts_block(node)), node + 1);
        }
        let (writes_exec, joins) =
            (!exec_writes.is_empty(), matches!(exec_writes[..], ["s_or_b32" | "s_or_b64"]));
        match fragments
            .last_mut()
            .filter(|last| row.line == 0 || (last.file, last.line) == (row.file, row.line) && !last.joins)
        {
            Some(last) => {
                (last.rows.end, last.blocks[1]) = (index + 1, blocks);
                (last.acts, last.stores) = (last.acts || acts, last.stores || stores);
                last.uses_lanes |= uses_lanes;
                last.joins |= joins && !last.writes_exec && !last.acts;
                last.writes_exec |= writes_exec;
            }
            None => {
                let (rows, blocks) = (index..index + 1, [first_block, blocks]);
                fragments.push(Fragment {
                    rows,
                    file: row.file,
                    line: row.line,
                    blocks,
                    acts,
                    stores,
                    uses_lanes,
                    writes_exec,
                    joins: joins && !acts,
                });
            }
        }
    }
    fragments
}

/// A fragment is hoisted if it only computes, and an earlier line runs between it and the next fragment of its own
/// line. That must be in the same basic block, so that no stop is lost, unless the line's first store is still to come.
/// So is one that the compiler has copied into the end of a branch, where only some of the line's lanes run it.
fn postpone_hoisted(rows: &mut [Row], fragments: &[Fragment], client: Client) {
    let mut by_line = BTreeMap::<_, Vec<usize>>::new();
    for (index, fragment) in fragments.iter().enumerate() {
        by_line.entry((fragment.file, fragment.line)).or_default().push(index);
    }
    for own in by_line.values() {
        let first_act = own.iter().position(|&index| fragments[index].acts).unwrap_or(own.len() - 1);
        let (first, last) = (&fragments[own[0]], &fragments[own[first_act]]);
        let is_sure = |next: &Fragment| last.stores || first.blocks[0] == next.blocks[0];
        let follows_hoisted = |&position: &usize| {
            let between = &fragments[own[position - 1]..own[position]];
            let first_write = between.iter().find(|it| it.writes_exec);
            first_write.is_some_and(|it| it.joins) && between.iter().all(|it| !it.acts)
                || is_sure(&fragments[own[position]])
                    && between.iter().any(|it| it.file == first.file && it.line < first.line)
        };
        let Some(start) = (1..=first_act).rfind(follows_hoisted).filter(|_| own[0] > 0) else {
            continue;
        };
        rows[fragments[own[start]].rows.start].is_statement = true;
        for row in own[..start].iter().flat_map(|&index| fragments[index].rows.clone()) {
            // lldb also stops on rows that start no statement.
            rows[row].is_statement = false;
            rows[row].line = if client == Client::Lldb { 0 } else { rows[row].line };
        }
    }
}

/// Scalar arithmetic in the middle of a line can carry an earlier line, whose value it reuses. A step would go back there.
fn absorb_reused(rows: &mut [Row], fragments: &[Fragment]) {
    let mut started = BTreeSet::new();
    for [before, own, after] in fragments.array_windows() {
        let has_stop = rows[before.rows.clone()].iter().any(|row| row.is_statement && row.line != 0);
        started.extend(has_stop.then_some((before.file, before.line)));
        let is_inside =
            (before.file, before.line, before.blocks[1]) == (after.file, after.line, after.blocks[0]);
        if is_inside
            && own.line < before.line
            && !own.acts
            && !own.uses_lanes
            && started.contains(&(own.file, own.line))
        {
            rows[own.rows.clone()].iter_mut().for_each(|row| row.line = 0);
        }
    }
}
