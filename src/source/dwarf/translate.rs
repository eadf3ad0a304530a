//! Turns the compiler's account of variables into one that a stock debugger can follow.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::constants::*;
use rustc_hash::FxHashMap;

use super::audit::Audit;
use super::carrier::{FRAME_BYTES, SLOT_BYTES, SLOT_STATUS};
use super::location::{Parsed, Step, Term};
use super::tree::{Claim, Id, Places, Tree, Value};
use super::{Client, Image, Location, Place, Pointee, Shape, Source};
use crate::amdgpu::object::CodeObject;
use crate::source::unwind::{FRAME_POINTER, Program, Register, STACK_POINTER};

/// A code object's debug information, ready to be written for one client.
pub struct Translation {
    pub(super) tree: Tree,
    pub(super) client: Client,
    /// By the ELF address of the function. Slot 0 is not among them.
    slots: FxHashMap<u64, Vec<Location>>,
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
        let mut places = tree.lds_places(program);
        tree.merge_kernel_wrappers(program, image);
        let mut locals = BTreeMap::<_, Vec<_>>::new();
        for id in tree.ids() {
            let Some(Value::Locations(locations)) = tree[id].get(DW_AT_location) else { continue };
            match (&locations[..], tree.function_of(id)) {
                (&[(None, Parsed::Global(address @ 1..))], _) => {
                    _ = places.insert(id, vec![(None, Place::Global(address))])
                }
                ([(None, Parsed::Global(_) | Parsed::Lds)], _) | (_, None) => {}
                (_, Some((_, code))) => locals.entry(code.start).or_default().push((id, locations)),
            }
        }
        let (prologue_ends, mut slots) = (tree.prologue_ends(program), FxHashMap::default());
        for (start, variables) in locals {
            let Some(code) = program.object.function_at(start).filter(|code| code.range.start == start)
            else {
                continue;
            };
            let mut function = Function {
                tree: &tree,
                audit: Audit::new(program, code.range.clone()),
                body: prologue_ends.get(&start).map_or(start, |&end| end)..code.range.end,
                is_kernel: program.object.kernel_at(start).is_some(),
                slots: Vec::new(),
            };
            places.extend(
                variables
                    .into_iter()
                    .filter_map(|(id, locations)| Some((id, function.places(id, locations)?))),
            );
            slots.insert(start, function.slots);
        }
        for (id, places) in places.into_iter().filter(|(_, places)| !places.is_empty()) {
            tree[id].set(DW_AT_location, Value::Places(places));
        }
        tree.add_missing_functions(program);
        tree.end_prologues_past_entries(program);
        if client == Client::Gdb {
            tree.merge_rows(program);
        }
        Self { tree, client, slots }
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
}

/// Translates the variables of one function, and of those inlined into it.
struct Function<'a> {
    tree: &'a Tree,
    audit: Audit<'a>,
    /// The code after the prologue.
    body: Range<u64>,
    is_kernel: bool,
    slots: Vec<Location>,
}

/// The type of the variable in hand.
struct Type {
    shape: Shape,
    bytes: u64,
}

impl Function<'_> {
    fn places(&mut self, id: Id, locations: &[Claim]) -> Option<Places> {
        let tree = self.tree;
        let ty = tree.type_of(id)?;
        let ty = Type { shape: tree.shape(ty)?, bytes: tree.bytes(ty)? };
        let (function, _) = tree.function_of(id)?;
        let is_optimized = [DW_AT_call_all_calls, DW_AT_GNU_all_call_sites]
            .iter()
            .any(|&name| tree[function].get(name).is_some());
        let is_own = tree[id].parent == Some(function);
        let mut places = Vec::new();
        for (listed, parsed) in self.audited(locations, is_own && tree[id].tag == DW_TAG_formal_parameter) {
            // A location without a range claims the prologue too, where nothing has been put there yet.
            let mut range = listed.clone().unwrap_or(self.body.clone());
            let in_frame = match parsed {
                Parsed::Whole(term) => self.frame_offset(term),
                _ => None,
            };
            if let Some(offset) = in_frame.filter(|_| is_optimized) {
                let bytes = offset..offset.saturating_add_unsigned(ty.bytes);
                range.start = self.audit.stored(bytes, range.start, listed.is_none());
            }
            // With one location for the whole of a kernel, it was set before any lanes diverged.
            let is_set_early = self.is_kernel && is_own;
            let active_only = listed.is_some() || !(in_frame.is_some() || is_set_early);
            if let Some(place) = self.place(&ty, parsed, active_only) {
                let parts = self.audit.outside_callees(range, &self.registers(parsed));
                places.extend(parts.into_iter().map(|part| (Some(part), place.clone())));
            }
        }
        Some(places)
    }

    /// The registers that hold the variable or its address, rather than the frame's.
    fn registers(&self, parsed: &Parsed) -> Vec<Register> {
        parsed.registers().into_iter().filter(|&register| !self.is_frame_register(register)).collect()
    }

    /// The locations whose registers can be believed.
    fn audited<'a>(&self, locations: &'a [Claim], is_argument: bool) -> Vec<&'a Claim> {
        // For each register, whether it was believed last time and where that range ended.
        let mut verdicts = FxHashMap::<Register, (bool, u64)>::default();
        let is_believed = |(range, parsed): &&Claim| {
            let Some(range) = range else { return true };
            let mut all_believed = true;
            for register in self.registers(parsed) {
                let believed = match verdicts.get(&register) {
                    last if self.audit.starts_region(range.start) => {
                        last.is_none_or(|(believed, _)| *believed)
                    }
                    None if is_argument
                        && !self.is_kernel
                        && locations[0].0.as_ref() == Some(range)
                        && self.audit.holds_argument(register, range.start) =>
                    {
                        true
                    }
                    // Only another piece has moved.
                    Some(&(true, end)) if end == range.start && matches!(parsed, Parsed::Pieces(_)) => true,
                    _ => self.audit.is_settled(register, range.start),
                };
                verdicts.insert(register, (believed, range.end));
                all_believed &= believed;
            }
            all_believed
        };
        locations.iter().filter(is_believed).collect()
    }

    /// A variable that has lost a piece gets no place: lldb would show zeros for it, and gdb 13 may abort.
    fn place(&mut self, ty: &Type, parsed: &Parsed, active_only: bool) -> Option<Place> {
        let pointer = if let Shape::Pointer { pointee, .. } = ty.shape { Some(pointee) } else { None };
        let pieces: Vec<_> = match *parsed {
            Parsed::Global(_) | Parsed::Lds => return None,
            // Too big for the register, so it is a result or an argument that is passed by its address.
            Parsed::Whole(Term::Based(register, displacement))
                if matches!(ty.shape, Shape::Record { bytes: 5.., .. })
                    && !self.is_frame_register(register) =>
            {
                let pieces = vec![(Source::Register(register), 4)];
                let slot =
                    self.add_slot(Location { pieces, pointer: Some(Pointee::Private), active_only })?;
                return Some(Place::Behind { slot, displacement });
            }
            Parsed::Whole(ref term) => vec![(self.source(ty, term, ty.bytes)?, ty.bytes)],
            Parsed::Pieces(ref pieces) => (pieces.iter())
                .map(|(term, bytes)| Some((self.source(ty, term.as_ref()?, *bytes)?, *bytes)))
                .collect::<Option<_>>()?,
        };
        let bytes = pieces.iter().try_fold(0u64, |sum, (_, bytes)| sum.checked_add(*bytes));
        match pieces[..] {
            _ if bytes != Some(ty.bytes) => None,
            [(Source::Frame(displacement), _)] if pointer.is_none() && !active_only => {
                Some(Place::Behind { slot: 0, displacement })
            }
            _ if ty.bytes > SLOT_STATUS => None,
            _ => self.add_slot(Location { pieces, pointer, active_only }).map(Place::Slot),
        }
    }

    fn add_slot(&mut self, location: Location) -> Option<u16> {
        let index = self.slots.iter().position(|other| *other == location).unwrap_or(self.slots.len());
        if index + 1 == (FRAME_BYTES / SLOT_BYTES) as usize {
            return None;
        }
        self.slots.extend((index == self.slots.len()).then_some(location));
        Some(index as u16 + 1)
    }

    fn is_frame_register(&self, register: Register) -> bool {
        !self.is_kernel && matches!(register, Register::Sgpr(STACK_POINTER | FRAME_POINTER))
    }

    fn frame_offset(&self, term: &Term) -> Option<i64> {
        match *term {
            Term::Based(register, offset) if self.is_frame_register(register) => Some(offset),
            Term::Source(Source::Frame(offset)) => Some(offset),
            _ => None,
        }
    }

    /// Where `bytes` bytes of the variable are, unless the expression is ambiguous.
    fn source(&self, ty: &Type, term: &Term, bytes: u64) -> Option<Source> {
        // A `bool` in an SGPR may be a mask of all lanes. The stack pointer is not an address where it is scaled.
        let is_plain = |register| match register {
            Register::Sgpr(_) => ty.shape != Shape::Bool && !self.is_frame_register(register),
            Register::Vector(_) => true,
        };
        match *term {
            _ if self.frame_offset(term).is_some() => self.frame_offset(term).map(Source::Frame),
            Term::Based(register, 0) | Term::Source(Source::Register(register)) => {
                (bytes <= 4 && is_plain(register)).then_some(Source::Register(register))
            }
            Term::Source(Source::Computed(ref steps)) => {
                let width = steps.iter().try_fold(8, |width, step| match *step {
                    Step::Register(register) => is_plain(register).then_some(4),
                    Step::Convert { bytes, .. } => Some(bytes.into()),
                    _ => Some(width),
                });
                (bytes <= width?).then(|| Source::Computed(steps.clone()))
            }
            _ => None,
        }
    }
}
