//! What the debug information says of a kernel's memory.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::amdgpu::object::CodeObject;

/// Gives the layout of each of a code object's kernels, by its entry.
pub type LayoutReader = fn(&CodeObject) -> Layouts;
pub type Layouts = FxHashMap<u64, Arc<Layout>>;

#[derive(Default)]
pub struct Layout {
    pub lds: Vec<Array>,
    /// Those in the kernel's own frame.
    pub private: Vec<Array>,
    pub pointees: Vec<Pointee>,
}

pub struct Array {
    /// Such as `tile.samples`.
    pub name: String,
    pub bytes: Range<u32>,
    /// Those of the variable that it is part of.
    pub variable: Range<u32>,
    /// The kernel's code in which it lives, as ELF addresses. Elsewhere its room may be another's.
    pub scope: Range<u64>,
}

/// What one of the kernel's arguments points to.
pub struct Pointee {
    pub kernarg_offset: u32,
    /// For each of its bytes.
    pub is_padding: Vec<bool>,
}
