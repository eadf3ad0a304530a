//! Turns the compiler's debug information into some that a stock debugger can follow.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::constants::*;
use rustc_hash::FxHashMap;

use super::arguments::{Arguments, SourceName};
use super::audit::Lines;
use super::builtins::Builtin;
use super::carrier::{Caller, Client};
use super::image::Image;
use super::locals::{Locals, Translated};
use super::location::Place;
use super::probe::Probe;
use super::slot::{Slot, Source};
use super::tree::{DW_AT_LLVM_lane_pc, Id, Places, Row, Tree, Unit, Value};
use super::upstream::{is_unplaced_lds, without_address_spaces};
use crate::amdgpu::object::CodeObject;
use crate::source::expression::{Expression, space};
use crate::source::unwind::Program;

/// A code object's debug information, ready to be written for one client.
pub struct Translation {
    pub(super) tree: Tree,
    pub(super) client: Client,
    /// By the ELF address of their code.
    functions: FxHashMap<u64, Function>,
    wrapped: Vec<u64>,
    arguments: Arguments,
}

struct Function {
    id: Id,
    /// These two are as in `Translated`.
    slots: Vec<Slot>,
    lines: Vec<(u64, u32)>,
}

impl Translation {
    /// For code that has no debug information.
    pub fn empty(client: Client) -> Self {
        let (tree, functions, wrapped, arguments) = Default::default();
        Self { tree, client, functions, wrapped, arguments }
    }

    /// Also corrects the names in `image`.
    pub fn new(program: &Program, client: Client, image: &mut Image) -> Self {
        let mut tree = super::read::read(&program.object).unwrap_or_else(|error| {
            log::warn!("a code object's debug information is unreadable ({error}): showing its disassembly");
            Tree::default()
        });
        tree.adopt_orphaned_statics();
        let mut places = tree.lds_places(program);
        let managed = program.object.managed_variables();
        let managed = FxHashMap::from_iter(managed.iter().flat_map(|&both| both.map(|at| (at, both[0]))));
        let statics =
            tree.ids().filter_map(|id| Some((id, vec![(None, static_place(&tree, id, &managed)?)])));
        places.extend(statics);
        set_places(&mut tree, places);
        tree.merge_kernel_wrappers(program, image);
        tree.add_missing_functions(program);
        let (compiled, prologue_ends) = (sorted_rows(&tree), tree.prologue_ends(program));
        tree.adjust_lines(program, client);
        let shown = sorted_rows(&tree);

        let (mut functions, mut places) = (FxHashMap::default(), BTreeMap::new());
        for function in tree.ids().filter(|&id| tree[id].tag == DW_TAG_subprogram) {
            let Some(start) = tree[function].ranges.first().map(|code| code.start) else { continue };
            let symbol = program.object.function_at(start).filter(|symbol| symbol.range.start == start);
            let Some(code) = symbol.map(|it| it.range.clone()).filter(|_| !functions.contains_key(&start))
            else {
                continue;
            };
            let lines = Lines { compiled: rows_in(&compiled, &code), shown: rows_in(&shown, &code) };
            let body = prologue_ends.get(&start).map_or(start, |&end| end);
            let Translated { places: own, slots, lines } =
                Locals { tree: &tree, program, function, code, body, lines }.translate();
            places.extend(own);
            functions.insert(start, Function { id: function, slots, lines });
        }
        set_places(&mut tree, places);
        for unit in 0..tree.units.len() {
            tree.add_builtins(tree.units[unit].root);
        }
        let wrapped = image.functions.iter().filter(|(_, caller)| *caller == Caller::Wrapper);
        let wrapped = wrapped.map(|(function, _)| function.range.start).collect();
        let slots = functions.values().flat_map(|function: &Function| &function.slots);
        let arguments = Arguments::new(&tree, slots.filter_map(parameter_of).collect());
        Self { tree, client, functions, wrapped, arguments }
    }

    /// The source files that would let more of the kernels' arguments be shown.
    pub fn wanted_sources(&self) -> impl Iterator<Item = SourceName> {
        self.arguments.wanted_sources(&self.tree)
    }

    pub fn read_source(&mut self, source: &SourceName, text: &str) {
        self.arguments.read_source(&self.tree, source, text);
    }

    /// Whether a slot has a kernel's argument as it was launched, which the kernel may have changed by `address`.
    pub fn is_outdated(&self, function: u64, slot: &Slot, address: u64) -> bool {
        let Some((parameter, Function { id, lines, .. })) =
            parameter_of(slot).zip(self.functions.get(&function))
        else {
            return false;
        };
        let shown =
            lines[..lines.partition_point(|(start, _)| *start <= address)].last().map(|(_, line)| *line);
        let line = shown.filter(|&line| line >= self.tree.line_of(*id)).unwrap_or(u32::MAX);
        address > function && !self.arguments.is_unchanged(parameter, line)
    }

    /// Call it once every function has its lines.
    pub fn add_labels(&mut self, program: &Program, image: &mut Image) {
        self.tree.add_labels(program, self.client, image);
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    /// The entry of the function that starts at this ELF address.
    pub fn function(&self, start: u64) -> Option<Id> {
        self.functions.get(&start).map(|function| function.id)
    }

    /// Whether backtraces end at this function, although a kernel's wrapper has called it.
    pub fn hides_caller(&self, start: u64) -> bool {
        self.wrapped.contains(&start)
    }

    /// Adds a unit that describes nothing. gdb remarks on a file that has none.
    pub fn add_empty_unit(&mut self, name: &str) {
        let attributes =
            vec![(DW_AT_name, Value::Text(name.into())), (DW_AT_language, Value::number(DW_LANG_C99.0))];
        let root = self.tree.add(None, DW_TAG_compile_unit, attributes);
        self.tree.units.push(Unit { root, files: Vec::new(), sequences: Vec::new() });
    }

    pub fn slot(&self, function: u64, slot: usize) -> Option<&Slot> {
        self.functions.get(&function)?.slots.get(slot.checked_sub(Builtin::ALL.len())?)
    }

    /// Where the compiler says that the PCs of a function's lanes are, while the wave is at `address`.
    pub fn lane_pcs(&self, function: u64, address: u64) -> Option<&Expression> {
        let Value::Locations(claims) =
            self.tree[self.functions.get(&function)?.id].get(DW_AT_LLVM_lane_pc)?
        else {
            return None;
        };
        claims
            .iter()
            .find(|(code, _)| code.as_ref().is_none_or(|it| it.contains(&address)))
            .map(|(_, ops)| ops)
    }

    /// The starts of the functions that the line table has anything for.
    pub fn functions_with_lines(&self, object: &CodeObject) -> BTreeSet<u64> {
        self.tree.rows().filter_map(|row| Some(object.function_at(row.address)?.range.start)).collect()
    }
}

fn parameter_of(slot: &Slot) -> Option<Id> {
    if let Source::Kernarg { parameter, .. } = slot.source { parameter } else { None }
}

/// Of a variable that is at one address in GPUVM or LDS throughout. `managed` leads from either symbol of a
/// `__managed__` variable to its pointer.
fn static_place(tree: &Tree, id: Id, managed: &FxHashMap<u64, u64>) -> Option<Place> {
    let Value::Locations(claims) = tree[id].get(DW_AT_location)? else { return None };
    let [(None, ops)] = &claims[..] else { return None };
    let probe =
        Probe::of(&without_address_spaces(ops)).filter(|probe| probe.is_static && !is_unplaced_lds(ops))?;
    match probe.location.address()? {
        // The linker points what it has discarded at address 0.
        (space::GLOBAL | space::GENERIC, address @ 1..) => {
            Some(managed.get(&address).map_or(Place::Global(address), |&pointer| Place::Managed(pointer)))
        }
        (space::LDS, offset) => offset.try_into().ok().map(Place::Lds),
        _ => None,
    }
}

fn set_places(tree: &mut Tree, places: BTreeMap<Id, Places>) {
    for (id, places) in places {
        tree[id].remove(DW_AT_const_value);
        tree[id].remove(DW_AT_location);
        if !places.is_empty() {
            tree[id].set(DW_AT_location, Value::Places(places));
        }
    }
}

fn sorted_rows(tree: &Tree) -> Vec<Row> {
    let mut rows: Vec<_> = tree.rows().copied().collect();
    rows.sort_by_key(|row| row.address);
    rows
}

/// With the row that is in force at the start of `code`.
fn rows_in<'a>(rows: &'a [Row], code: &Range<u64>) -> &'a [Row] {
    let before = |address| rows.partition_point(|row| row.address < address);
    &rows[before(code.start).saturating_sub(1)..before(code.end)]
}
