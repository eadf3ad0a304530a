//! Works out where variables are in LDS, which the compiler does not record.
//!
//! LLVM's `AMDGPULowerModuleLDS` pass packs the variables of a kernel into one structure by a fixed rule. We
//! repeat it, and believe the result only if it comes to the size in the kernel's descriptor.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use gimli::constants::*;

use super::location::Place;
use super::tree::{Id, Places, Tree, Value};
use super::upstream::is_unplaced_lds;
use crate::source::unwind::Program;

/// Variables that the optimizer removed are still listed, so subsets are tried, of at most this many.
const MAX_SUBSET_SEARCH: usize = 12;

#[derive(Clone)]
struct Variable {
    id: Id,
    /// The function that declares it, as its abstract entry. `None` at file scope.
    owner: Option<Id>,
    symbol: String,
    bytes: u64,
    alignment: u64,
}

/// The code that a kernel can run.
struct Reach {
    lds_bytes: u64,
    /// The kernel's own comes first.
    code: Vec<Range<u64>>,
    /// The abstract entries of the functions in that code, and of those that are in a callee.
    functions: BTreeSet<Id>,
    called: BTreeSet<Id>,
}

impl Tree {
    /// Clang 19 leaves the static variables of a function that is always inlined under an entry without a name.
    /// This moves each to the function that is declared last before it in its file.
    pub fn adopt_orphaned_statics(&mut self) {
        let functions: Vec<_> = self.ids().filter(|&id| self[id].tag == DW_TAG_subprogram).collect();
        let position = |tree: &Self, id: Id| match tree[id].get(DW_AT_decl_file)? {
            Value::File(file) => Some(((tree[id].unit, *file), tree.number(id, DW_AT_decl_line)?)),
            _ => None,
        };
        let is_inlined = |id: &&Id| self[**id].get(DW_AT_inline).is_some();
        let inlined: Vec<_> =
            functions.iter().filter(is_inlined).filter_map(|&id| Some((position(self, id)?, id))).collect();
        let nameless: Vec<_> =
            functions.iter().filter(|&&id| self[id].attributes.is_empty()).copied().collect();
        for orphanage in nameless {
            let variables = self[orphanage].children.clone();
            let Some((file, line)) = variables.iter().find_map(|&id| position(self, id)) else { continue };
            let earlier = || inlined.iter().filter(|((other, start), _)| *other == file && *start <= line);
            let last = earlier().map(|((_, start), _)| *start).max();
            let copies: Vec<_> = earlier().filter(|((_, start), _)| Some(*start) == last).collect();
            // The instances of a template have one position, and cannot be told apart.
            if let [&(_, function)] = copies[..] {
                self[orphanage].children.clear();
                variables.iter().for_each(|&id| self[id].parent = Some(function));
                self[function].children.extend(variables);
            }
        }
    }

    /// The places of the LDS variables whose offsets can be known.
    pub fn lds_places(&self, program: &Program) -> BTreeMap<Id, Places> {
        let variables: Vec<_> = self.ids().filter_map(|id| self.lds_variable(id)).collect();
        if variables.is_empty() {
            return BTreeMap::new();
        }
        let kernels = self.reaches(program);
        let mut offsets = BTreeMap::<Id, Vec<_>>::new();
        for kernel in &kernels {
            let usable =
                |variable: &&Variable| variable.owner.is_none_or(|id| kernel.functions.contains(&id));
            let candidates: Vec<_> = variables.iter().filter(usable).collect();
            // Variables of a callee that several kernels share get a structure of their own, at address 0.
            let is_shared = |variable: &Variable| {
                let callers = kernels
                    .iter()
                    .filter(|other| variable.owner.is_some_and(|id| other.called.contains(&id)));
                callers.count() > 1
            };
            let layout = only_fitting_layout(&candidates, is_shared, kernel.lds_bytes).unwrap_or_default();
            for variable in candidates {
                offsets.entry(variable.id).or_default().push((kernel, layout.get(&variable.id).copied()));
            }
        }
        offsets.into_iter().map(|(id, by_kernel)| (id, places(&by_kernel))).collect()
    }

    fn lds_variable(&self, id: Id) -> Option<Variable> {
        let entry = &self[id];
        let position = |name| entry.attributes.iter().position(|(other, _)| *other == name);
        let in_lds = match entry.get(DW_AT_location) {
            _ if entry.tag != DW_TAG_variable || entry.get(DW_AT_declaration).is_some() => false,
            Some(location) => {
                matches!(location, Value::Locations(all) if matches!(&all[..], [(None, ops)] if is_unplaced_lds(ops)))
            }
            // Clang 22 gives no location. LLVM writes the type before the file for static variables alone.
            None => {
                let is_const = self.type_of(id).is_some_and(|ty| self[ty].tag == DW_TAG_const_type);
                position(DW_AT_type)? < position(DW_AT_decl_file)?
                    && !is_const
                    && position(DW_AT_const_value).is_none()
            }
        };
        let name = self.name(id).filter(|_| in_lds)?;
        let bytes = self.bytes(self.type_of(id)?).filter(|bytes| (1..1 << 32).contains(bytes))?;
        let owner = self.ancestors(id).find(|&id| self[id].tag == DW_TAG_subprogram);
        let owner = owner.and_then(|owner| self.origins(owner).last()).filter(|&it| self.name(it).is_some());
        // The pass raises each alignment to suit the widest LDS instruction that fits.
        let declared = self.number(id, DW_AT_alignment).filter(|&bytes| bytes < 1 << 32).unwrap_or(1);
        let alignment = bytes.next_power_of_two().min(16).max(declared);
        Some(Variable { id, owner, symbol: self.lds_symbol(id, name, owner), bytes, alignment })
    }

    /// The variable's name in LLVM's module, which breaks ties in the layout.
    fn lds_symbol(&self, id: Id, name: &str, owner: Option<Id>) -> String {
        let Some(owner) = owner else { return self.text(id, DW_AT_linkage_name).unwrap_or(name).to_owned() };
        let function = self.name(owner).unwrap_or_default();
        if self.number(self.units[self[id].unit].root, DW_AT_language) == Some(DW_LANG_OpenCL.0.into()) {
            return format!("{function}.{name}");
        }
        match self.text(owner, DW_AT_linkage_name).and_then(|linkage| linkage.strip_prefix("_Z")) {
            Some(mangled) => format!("_ZZ{mangled}E{}{name}", name.len()),
            None => format!("_ZZ{}{function}E{}{name}", function.len(), name.len()),
        }
    }

    fn reaches(&self, program: &Program) -> Vec<Reach> {
        let mut functions_in = BTreeMap::<u64, Vec<Id>>::new();
        for id in
            self.ids().filter(|&id| matches!(self[id].tag, DW_TAG_subprogram | DW_TAG_inlined_subroutine))
        {
            if let Some((_, code)) = self.function_of(id) {
                functions_in.entry(code.start).or_default().extend(self.origins(id).last());
            }
        }
        let object = &program.object;
        let within =
            |starts: &[u64]| starts.iter().filter_map(|at| functions_in.get(at)).flatten().copied().collect();
        (object.kernels.iter().filter(|kernel| kernel.descriptor.group_segment_fixed_size > 0))
            .map(|kernel| {
                let (mut starts, mut next) = (vec![kernel.entry], 0);
                while let Some(&start) = starts.get(next) {
                    let new: Vec<_> =
                        program.callees(start).into_iter().filter(|at| !starts.contains(at)).collect();
                    starts.extend(new);
                    next += 1;
                }
                Reach {
                    lds_bytes: kernel.descriptor.group_segment_fixed_size.into(),
                    code: starts
                        .iter()
                        .filter_map(|&at| Some(object.function_at(at)?.range.clone()))
                        .collect(),
                    functions: within(&starts),
                    called: within(&starts[1..]),
                }
            })
            .collect()
    }
}

/// One place if all kernels agree. Otherwise one for each function that runs with only one offset.
fn places(by_kernel: &[(&Reach, Option<u32>)]) -> Places {
    let mut by_function = BTreeMap::new();
    for (kernel, offset) in by_kernel {
        for code in &kernel.code {
            let agreed = by_function.entry((code.start, code.end)).or_insert(*offset);
            *agreed = agreed.filter(|_| agreed == offset);
        }
    }
    match by_kernel {
        [(_, Some(offset)), rest @ ..] if rest.iter().all(|(_, other)| *other == Some(*offset)) => {
            vec![(None, Place::Lds(*offset))]
        }
        _ => (by_function.into_iter())
            .filter_map(|((start, end), offset)| Some((Some(start..end), Place::Lds(offset?))))
            .collect(),
    }
}

/// The layout of all the candidates if it has the right size, or else of the only subset that has.
fn only_fitting_layout(
    candidates: &[&Variable],
    is_shared: impl Fn(&Variable) -> bool,
    lds_bytes: u64,
) -> Option<BTreeMap<Id, u32>> {
    let shared: Vec<_> = candidates.iter().map(|variable| is_shared(variable)).collect();
    let fitting = |chosen: &dyn Fn(usize) -> bool| {
        let (mut offsets, mut end) = (BTreeMap::new(), 0);
        for group in [true, false] {
            let members = (0..candidates.len()).filter(|&index| chosen(index) && shared[index] == group);
            end = pack(members.map(|index| candidates[index]).collect(), end, &mut offsets);
        }
        // Dynamic LDS follows, and the size is rounded up to its alignment.
        [1, 4, 8, 16].iter().any(|&alignment| end.next_multiple_of(alignment) == lds_bytes).then_some(offsets)
    };
    fitting(&|_| true).or_else(|| {
        let subsets = if candidates.len() <= MAX_SUBSET_SEARCH { 1u32 << candidates.len() } else { 0 };
        let mut found = (1..subsets).filter_map(|subset| fitting(&|index| subset >> index & 1 == 1));
        found.next().filter(|_| found.next().is_none())
    })
}

/// LLVM's `performOptimizedStructLayout`, for a structure that follows `start` bytes. Returns its end.
fn pack(mut variables: Vec<&Variable>, start: u64, offsets: &mut BTreeMap<Id, u32>) -> u64 {
    variables
        .sort_by_key(|variable| (Reverse(variable.alignment), Reverse(variable.bytes), &variable.symbol));
    let alignment = variables.first().map_or(1, |first| first.alignment);
    let mut end = start.next_multiple_of(alignment);
    while let Some(next) =
        (0..variables.len()).min_by_key(|&index| end.next_multiple_of(variables[index].alignment))
    {
        let variable = variables.remove(next);
        let offset = end.next_multiple_of(variable.alignment);
        offsets.insert(variable.id, offset as u32);
        end = offset + variable.bytes;
    }
    end
}
