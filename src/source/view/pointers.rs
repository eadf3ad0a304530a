//! Pointers to LDS and private memory that are themselves stored there, as in `this->cells`.
//!
//! The program holds such a pointer as an aperture address, which means other bytes in each lane. The client is given
//! the address that names the lane, so that what it keeps, as in a watchpoint, stays that lane's.

use gimli::constants::DW_TAG_subprogram;
use rustc_hash::FxHashSet;

use super::slot::Scope;
use super::thread::View;
use super::window::{self, Window};
use crate::model::{Address, Focus, Space};
use crate::source::dwarf::carrier::SLOT_BYTES;
use crate::source::dwarf::{Id, Place, Pointee, Shown, Translation, Tree};
use crate::target::Inspect;

/// How many objects are looked at for one lane.
const MAX_OBJECTS: usize = 4096;

impl View {
    /// Rewrites the pointers among `bytes`, which the client has read from `start`.
    pub(super) fn name_lane(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Option<Focus>,
        start: Address,
        bytes: &mut [u8],
    ) {
        let Some(owner) = owner(start, focus) else { return };
        for (place, word) in words(start, bytes) {
            let pointer = u64::from_le_bytes(*word);
            let named = window::from_pointer(pointer, Pointee::Generic, owner);
            if named != pointer && self.holds_pointer(gpu, owner, place) {
                *word = named.to_le_bytes();
            }
        }
    }

    /// The inverse, for `bytes` that the client writes.
    pub(super) fn unname_lane(
        &mut self,
        gpu: &mut dyn Inspect,
        focus: Option<Focus>,
        start: Address,
        bytes: &mut [u8],
    ) {
        let Some(owner) = owner(start, focus) else { return };
        for (place, word) in words(start, bytes) {
            let named = u64::from_le_bytes(*word);
            let target = self.resolve(gpu, Some(owner), named).map(|(target, _)| Self::flat(target));
            let pointer = target.and_then(|target| window::to_pointer(target, Pointee::Generic, owner));
            if let Some(pointer) = pointer.filter(|&it| it != named && self.holds_pointer(gpu, owner, place))
            {
                *word = pointer.to_le_bytes();
            }
        }
    }

    fn holds_pointer(&mut self, gpu: &mut dyn Inspect, focus: Focus, place: Address) -> bool {
        if self.stored_pointers.as_ref().is_none_or(|(lane, _)| *lane != focus) {
            let (stack, translations) = self.unwind(gpu, focus.wave);
            let mut places = FxHashSet::default();
            for (level, frame) in stack.frames.iter().enumerate() {
                let translation = &translations[frame.module];
                let objects = objects(gpu, translation, Scope { stack, level, focus });
                follow(gpu, translation.tree(), focus, objects, &mut places);
            }
            self.stored_pointers = Some((focus, places));
        }
        self.stored_pointers.as_ref().is_some_and(|(_, places)| places.contains(&place))
    }
}

/// The address and type of each variable of a frame that may hold pointers, and of what those in slots point to.
fn objects(gpu: &mut dyn Inspect, translation: &Translation, scope: Scope) -> Vec<(Address, Id)> {
    let (tree, frame, mut found) = (translation.tree(), &scope.stack.frames[scope.level], Vec::new());
    let variables = translation.function(frame.function).into_iter().flat_map(|it| variables(tree, it));
    for (place, ty) in variables.filter_map(|id| tree.place_at(id, frame.address).zip(tree.type_of(id))) {
        let fields = tree.pointer_fields(ty);
        let slot = match *place {
            _ if fields.is_empty() => None,
            Place::Slot(number) | Place::Behind(number) => translation.slot(frame.function, number.into()),
            Place::Lds(offset) => {
                found.push((Address { space: Space::Lds(scope.focus.wave), offset: offset.into() }, ty));
                None
            }
            Place::Global(_) | Place::Managed(_) => None,
        };
        let Some(slot) = slot else { continue };
        found.extend(scope.address(gpu, slot).map(|address| (address, ty)));
        // The variable itself may be in registers.
        let mut content = [0; SLOT_BYTES as usize];
        if slot.shown != Shown::Address && scope.read(gpu, slot, &mut content).is_some() {
            found.extend(fields.into_iter().filter_map(|(offset, _, target)| {
                let flat = u64::from_le_bytes(*content.get(offset as usize..)?.first_chunk()?);
                memory_at(flat, scope.focus).zip(target)
            }));
        }
    }
    found
}

/// Adds the places of the pointers in `objects`, and in the objects that those lead to.
fn follow(
    gpu: &mut dyn Inspect,
    tree: &Tree,
    focus: Focus,
    mut objects: Vec<(Address, Id)>,
    places: &mut FxHashSet<Address>,
) {
    let mut seen = FxHashSet::default();
    while let Some((start, ty)) = objects.pop().filter(|_| seen.len() < MAX_OBJECTS) {
        if start.space == Space::Global || !seen.insert((start, ty)) {
            continue;
        }
        for (offset, _, target) in tree.pointer_fields(ty).into_iter().filter(|it| it.1 == Pointee::Generic) {
            let place = Address { offset: start.offset.wrapping_add(offset), ..start };
            places.insert(place);
            let pointer = gpu.read_array(place).ok().map(u64::from_le_bytes);
            objects.extend(pointer.and_then(|pointer| memory_at(pointer, focus)).zip(target));
        }
    }
}

/// Those of a function, with its static ones and those of its file.
fn variables(tree: &Tree, function: Id) -> impl Iterator<Item = Id> {
    let is_function = |id: &Id| tree[*id].tag == DW_TAG_subprogram;
    let own = tree.origins(function).filter(is_function).flat_map(|id| tree.descendants(id));
    let of_file = tree.ancestors(function).last().into_iter().flat_map(|root| &tree[root].children).copied();
    own.chain(of_file).filter(|&id| tree[id].is_variable())
}

fn memory_at(flat: u64, focus: Focus) -> Option<Address> {
    if let Window::Memory(address) = Window::at(flat, Some(focus))? { Some(address) } else { None }
}

/// The lane whose pointers this memory holds. A pointer in global memory is no lane's.
fn owner(address: Address, focus: Option<Focus>) -> Option<Focus> {
    match address.space {
        Space::Global => None,
        Space::Private(wave, lane) => Some(Focus { wave, lane }),
        Space::Lds(wave) => focus.filter(|focus| focus.wave == wave).or(Some(Focus { wave, lane: 0 })),
    }
}

/// The aligned 64-bit words among `bytes`, which are at `start`.
fn words(start: Address, bytes: &mut [u8]) -> impl Iterator<Item = (Address, &mut [u8; 8])> {
    let skipped = (start.offset.wrapping_neg() % 8).min(bytes.len() as u64);
    let places = (start.offset + skipped..).step_by(8).map(move |offset| Address { offset, ..start });
    places.zip(bytes[skipped as usize..].as_chunks_mut().0)
}
