//! Turns the compiler's account of variables into one that a stock debugger can follow.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::constants::*;
use rustc_hash::FxHashMap;

use super::carrier::{FRAME_BYTES, SLOT_BYTES, SLOT_STATUS};
use super::location::{Parsed, Step, Term};
use super::tree::{Id, Tree, Value};
use super::{Client, Image, Location, Place, Pointee, Shape, Source};
use crate::object::CodeObject;
use crate::unwind::{FRAME_POINTER, Program, Register, STACK_POINTER};

/// A code object's debug information, ready to be written for one client.
pub struct Translation {
    pub(super) tree: Tree,
    pub(super) client: Client,
    /// By the ELF address of the function. Slot 0 is not among them.
    slots: FxHashMap<u64, Vec<Location>>,
}

/// What decides the meaning of one variable's expressions.
struct Variable {
    shape: Shape,
    bytes: u64,
    function: u64,
    has_stack: bool,
    active_only: bool,
}

impl Translation {
    /// For code that has no debug information.
    pub fn empty(client: Client) -> Self {
        Self { tree: Tree::default(), client, slots: FxHashMap::default() }
    }

    /// Also corrects the names in `image`.
    pub fn new(program: &Program, client: Client, image: &mut Image) -> Self {
        let mut tree = super::read::read(&program.object).unwrap_or_else(|error| {
            log::warn!("a code object's debug information is unreadable ({error}): showing its disassembly");
            Tree::default()
        });
        let mut lds = tree.lds_places(program);
        let prologue_ends = tree.prologue_ends(program);
        tree.end_prologues_past_entries(program);
        tree.merge_kernel_wrappers(program, image);
        let mut translation = Self { tree, ..Self::empty(client) };
        for id in translation.tree.ids() {
            let places = lds.remove(&id).unwrap_or_else(|| translation.places(id, program, &prologue_ends));
            if places.is_empty() {
                translation.tree[id].remove(DW_AT_location);
            } else {
                translation.tree[id].set(DW_AT_location, Value::Places(places));
            }
        }
        translation
    }

    pub fn tree(&self) -> &Tree {
        &self.tree
    }

    pub fn slot(&self, function: u64, slot: usize) -> Option<&Location> {
        self.slots.get(&function)?.get(slot.checked_sub(1)?)
    }

    /// The starts of the functions that the line table has anything for.
    pub fn functions_with_lines(&self, object: &CodeObject) -> BTreeSet<u64> {
        self.tree.rows().filter_map(|row| Some(object.function_at(row.address)?.range.start)).collect()
    }

    fn places(
        &mut self,
        id: Id,
        program: &Program,
        prologue_ends: &BTreeMap<u64, u64>,
    ) -> Vec<(Option<Range<u64>>, Place)> {
        let Some(Value::Locations(locations)) = self.tree[id].get(DW_AT_location).cloned() else {
            return Vec::new();
        };
        if let [(None, Parsed::Global(address))] = locations[..] {
            return Vec::from_iter((address != 0).then_some((None, Place::Global(address))));
        }
        let tree = &self.tree;
        let described =
            tree.type_of(id).and_then(|ty| Some((tree.shape(ty)?, tree.bytes(ty)?, tree.function_of(id)?)));
        let Some((shape, bytes, (function, code))) = described else { return Vec::new() };
        let is_kernel = program.object.kernel_at(code.start).is_some();
        // With one location for the whole of a kernel, it was set before any lanes diverged.
        let is_set_early = is_kernel && tree[id].parent == Some(function);
        let mut variable =
            Variable { shape, bytes, function: code.start, has_stack: !is_kernel, active_only: true };
        // A single location claims the prologue too, where nothing has been put there yet.
        let body = prologue_ends.get(&code.start).map_or(code.start, |&end| end.min(code.end - 1))..code.end;
        (locations.into_iter())
            .filter_map(|(range, parsed)| {
                let is_in_memory = matches!(parsed, Parsed::Whole(Term::Source(Source::Frame(_))));
                variable.active_only = range.is_some() || !(is_in_memory || is_set_early);
                Some((Some(range.unwrap_or(body.clone())), self.place(&variable, parsed)?))
            })
            .collect()
    }

    fn place(&mut self, variable: &Variable, parsed: Parsed) -> Option<Place> {
        let is_record = matches!(variable.shape, Shape::Record { .. });
        let pointer = if let Shape::Pointer { pointee, .. } = variable.shape { Some(pointee) } else { None };
        let mut pieces = match parsed {
            Parsed::Global(_) | Parsed::Lds => return None,
            // Too big for the register, so it is a result or an argument that is passed by its address.
            Parsed::Whole(Term::Based(register, displacement))
                if is_record && variable.bytes > 4 && !variable.is_frame_register(register) =>
            {
                let slot =
                    self.add_slot(variable, vec![(Source::Register(register), 4)], Some(Pointee::Private))?;
                return Some(Place::Behind { slot, displacement });
            }
            Parsed::Whole(term) => vec![(variable.source(term, variable.bytes), variable.bytes)],
            Parsed::Pieces(pieces) => (pieces.into_iter())
                .map(|(term, bytes)| (term.and_then(|term| variable.source(term, bytes)), bytes))
                .collect(),
        };
        let described = pieces.iter().try_fold(0u64, |sum, (_, bytes)| sum.checked_add(*bytes))?;
        let rest = variable.bytes.checked_sub(described)?;
        pieces.extend((rest > 0).then_some((None, rest)));
        match pieces[..] {
            [(Some(Source::Frame(displacement)), bytes)]
                if pointer.is_none() && (!variable.active_only || bytes > SLOT_STATUS) =>
            {
                Some(Place::Behind { slot: 0, displacement })
            }
            _ if pieces.iter().all(|(source, _)| source.is_some()) => {
                self.add_slot(variable, present(&pieces), pointer).map(Place::Slot)
            }
            // lldb shows lost pieces as zeros.
            _ if self.client == Client::Lldb
                || !(is_record || matches!(variable.shape, Shape::Array { .. })) =>
            {
                None
            }
            _ => {
                let runs = pieces.chunk_by(|a, b| a.0.is_some() == b.0.is_some());
                let runs = runs.map(|run| {
                    (self.add_slot(variable, present(run), None), run.iter().map(|piece| piece.1).sum())
                });
                Some(Place::Pieces(runs.collect()))
            }
        }
    }

    fn add_slot(
        &mut self,
        variable: &Variable,
        pieces: Vec<(Source, u64)>,
        pointer: Option<Pointee>,
    ) -> Option<u16> {
        if !(1..=SLOT_STATUS).contains(&pieces.iter().map(|(_, bytes)| bytes).sum()) {
            return None;
        }
        let location = Location { pieces, pointer, active_only: variable.active_only };
        let slots = self.slots.entry(variable.function).or_default();
        let index = slots.iter().position(|other| *other == location).unwrap_or(slots.len());
        if index + 1 == (FRAME_BYTES / SLOT_BYTES) as usize {
            return None;
        }
        slots.extend((index == slots.len()).then_some(location));
        Some(index as u16 + 1)
    }
}

fn present(pieces: &[(Option<Source>, u64)]) -> Vec<(Source, u64)> {
    pieces.iter().filter_map(|(source, bytes)| Some((source.clone()?, *bytes))).collect()
}

impl Variable {
    fn is_frame_register(&self, register: Register) -> bool {
        self.has_stack && matches!(register, Register::Sgpr(STACK_POINTER | FRAME_POINTER))
    }

    /// Where `bytes` bytes of the variable are, unless the expression cannot be trusted.
    fn source(&self, term: Term, bytes: u64) -> Option<Source> {
        let source = match term {
            Term::Based(register, offset) if self.is_frame_register(register) => Source::Frame(offset),
            Term::Based(register, 0) => Source::Register(register),
            Term::Based(..) => return None,
            Term::Source(source) => source,
        };
        // A `bool` in an SGPR may be a mask of all lanes. The stack pointer is not an address where it is scaled.
        let is_plain = |register| match register {
            Register::Sgpr(_) => self.shape != Shape::Bool && !self.is_frame_register(register),
            Register::Vector(_) => true,
        };
        let trusted = match &source {
            Source::Frame(_) => true,
            Source::Register(register) => bytes <= 4 && is_plain(*register),
            Source::Computed(steps) => {
                let width = steps.iter().try_fold(8, |width, step| match *step {
                    Step::Register(register) => is_plain(register).then_some(4),
                    Step::Convert { bytes, .. } => Some(bytes.into()),
                    _ => Some(width),
                });
                Some(bytes) <= width
            }
        };
        trusted.then_some(source)
    }
}
