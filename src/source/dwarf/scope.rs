//! What a name means at an address.

use gimli::constants::*;

use super::location::Place;
use super::tree::{Id, Tree};

pub enum Meaning {
    Variable {
        ty: Id,
        place: Place,
    },
    Constant {
        ty: Id,
        bits: u64,
    },
    /// A variable that is optimized out there.
    Lost,
    Enumerator(i64),
}

impl Tree {
    pub fn look_up(&self, address: u64, name: &str) -> Option<Meaning> {
        let innermost =
            self.ids().filter(|&id| self[id].covers(address) && self[id].tag != DW_TAG_label).last()?;
        let is_function = |id: Id| matches!(self[id].tag, DW_TAG_subprogram | DW_TAG_inlined_subroutine);
        let blocks = self.ancestors(innermost).take_while(|&id| !is_function(id));
        let scopes = blocks.chain(self.ancestors(innermost).find(|&id| is_function(id)));
        // Static variables are only in a function's abstract entry.
        let scopes = scopes.flat_map(|id| self.origins(id)).chain([self.units[self[innermost].unit].root]);
        let mut visible = scopes.flat_map(|scope| &self[scope].children).copied();
        let Some(variable) = visible.find(|&id| self[id].is_variable() && self.name(id) == Some(name)) else {
            // Each part of `Space::Colour::Red`, from the last, names an entry further out.
            let is_named = |id: Id| {
                let mut names = self.ancestors(id).filter_map(|outer| self.name(outer));
                name.rsplit("::").all(|part| names.any(|own| own == part))
            };
            let last = name.rsplit("::").next();
            let enumerator = (self.ids())
                .find(|&id| self[id].tag == DW_TAG_enumerator && self.name(id) == last && is_named(id))?;
            return Some(Meaning::Enumerator(self.number(enumerator, DW_AT_const_value)? as i64));
        };
        let ty = self.type_of(variable)?;
        if let Some(bits) = self.number(variable, DW_AT_const_value) {
            return Some(Meaning::Constant { ty, bits });
        }
        let place = self.place_at(variable, address).cloned();
        Some(place.map_or(Meaning::Lost, |place| Meaning::Variable { ty, place }))
    }
}
