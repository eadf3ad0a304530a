//! What a symbol file says besides its DWARF.

use std::ops::Range;

use super::carrier::Caller;
use crate::amdgpu::object::{CodeObject, Symbol};

#[derive(Default)]
pub struct Image {
    /// By rising address, and not overlapping.
    pub code: Vec<Range<u64>>,
    /// By rising address.
    pub functions: Vec<(Symbol, Caller)>,
    pub labels: Vec<Symbol>,
    pub variables: Vec<Symbol>,
}

impl Image {
    pub fn of(object: &CodeObject) -> Self {
        let mut code: Vec<_> =
            object.code().map(|(start, bytes)| start..start + bytes.len() as u64).collect();
        code.sort_by_key(|range| range.start);
        code.dedup_by(|next, kept| next.start < kept.end);
        let caller = |function: &Symbol| {
            object.kernel_at(function.range.start).map_or(Caller::Function, |_| Caller::Dispatch)
        };
        let functions =
            object.functions.iter().map(|function| (function.clone(), caller(function))).collect();
        Self { code, functions, labels: Vec::new(), variables: object.variables.clone() }
    }

    pub(super) fn rename(&mut self, start: u64, name: String, caller: Caller) {
        if let Ok(index) = self.functions.binary_search_by_key(&start, |(function, _)| function.range.start) {
            self.functions[index] = (Symbol { name, range: self.functions[index].0.range.clone() }, caller);
        }
    }

    /// The code, and the data in the gaps that it leaves: each range with whether it is code.
    pub(super) fn sections(&self) -> Vec<(Range<u64>, bool)> {
        let mut all: Vec<_> = self.code.iter().map(|range| (range.clone(), true)).collect();
        let is_in_code = |address| {
            self.code
                .get(self.code.partition_point(|code| code.end <= address))
                .is_some_and(|code| code.start <= address)
        };
        let data = self.variables.iter().filter(|variable| !is_in_code(variable.range.start));
        all.extend(data.map(|variable| (variable.range.clone(), false)));
        all.sort_by_key(|(range, _)| range.start);
        all.dedup_by(|(next, is_code), (kept, was_code)| {
            let joins = !*is_code && !*was_code;
            kept.end = if joins { kept.end.max(next.end) } else { kept.end.min(next.start) };
            joins
        });
        all
    }
}
