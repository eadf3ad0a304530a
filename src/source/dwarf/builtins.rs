//! Variables that every unit gets: a work-item's position, and the start of dynamic LDS.

use gimli::constants::*;
use gimli::write::AttributeValue;

use super::location::Place;
use super::tree::{Id, Tree, Value};

/// Each is shown in the slot with its number, in every frame.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Builtin {
    ThreadIdx,
    BlockIdx,
    BlockDim,
    GridDim,
    /// Clang records neither the name nor the type of an `extern __shared__` array.
    DynamicShared,
}

impl Builtin {
    pub const ALL: [Self; 5] =
        [Self::ThreadIdx, Self::BlockIdx, Self::BlockDim, Self::GridDim, Self::DynamicShared];

    fn name(self) -> &'static str {
        ["threadIdx", "blockIdx", "blockDim", "gridDim", "dynamicShared"][self as usize]
    }
}

impl Tree {
    /// HIP's headers declare the first four as objects without storage, which these replace. A variable of the
    /// program's own with such a name stays.
    pub fn add_builtins(&mut self, root: Id) {
        let name = |text: &str| (DW_AT_name, Value::Text(text.into()));
        let size = |bytes: u8| (DW_AT_byte_size, Value::number(bytes));
        let of_type = |ty: Id| (DW_AT_type, Value::Reference(ty));
        let encoding = (DW_AT_encoding, Value::number(DW_ATE_unsigned.0));
        let number = self.add(Some(root), DW_TAG_base_type, vec![name("unsigned int"), size(4), encoding]);
        let position = self.add(Some(root), DW_TAG_structure_type, vec![name("wavestub_dim3"), size(12)]);
        for (offset, axis) in [(0u8, "x"), (4, "y"), (8, "z")] {
            let offset = (DW_AT_data_member_location, Value::number(offset));
            self.add(Some(position), DW_TAG_member, vec![name(axis), of_type(number), offset]);
        }
        let pointer = self.add(Some(root), DW_TAG_pointer_type, vec![size(8)]);
        for builtin in Builtin::ALL {
            let is_namesake = |&id: &Id| self[id].is_variable() && self.name(id) == Some(builtin.name());
            let (namesakes, others): (Vec<_>, _) = self[root].children.iter().copied().partition(is_namesake);
            let has_storage = |&id: &Id| {
                let bytes = self.type_of(id).and_then(|ty| self.bytes(ty));
                matches!(self[id].get(DW_AT_location), Some(Value::Places(_))) && bytes > Some(1)
            };
            if !namesakes.iter().any(has_storage) {
                let ty = if builtin == Builtin::DynamicShared { pointer } else { position };
                let place = (DW_AT_location, Value::Places(vec![(None, Place::Slot(builtin as u16))]));
                let artificial = (DW_AT_artificial, Value::Plain(AttributeValue::FlagPresent));
                self[root].children = others;
                self.add(
                    Some(root),
                    DW_TAG_variable,
                    vec![name(builtin.name()), of_type(ty), place, artificial],
                );
            }
        }
    }
}
