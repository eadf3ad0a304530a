//! Symbol files for debuggers that know no amdgcn: x86-64 ELF files that describe a wave's code.
//!
//! A code object's DWARF is `read` into a `tree`. `translate` gives its variables `Place`s that a stock debugger can
//! reach through the `carrier` registers, and `emit` and `elf` write it out again with unwind rules of our own.
#![allow(non_upper_case_globals, reason = "patterns name DWARF's constants as the standard spells them")]

mod arguments;
mod assignments;
mod audit;
mod builtins;
pub mod carrier;
mod convention;
mod elf;
mod embedded;
mod emit;
mod image;
mod layout;
mod lds;
mod lines;
mod listing;
mod locals;
mod location;
mod probe;
mod read;
mod scope;
mod slot;
mod tokens;
mod translate;
mod tree;
mod types;
mod upstream;
mod wrapper;

pub use arguments::SourceName;
#[cfg(fuzzing)]
pub use assignments::{Parameter, SourceFile};
pub use builtins::Builtin;
pub use carrier::Client;
pub use convention::{Part, Passed};
pub use image::Image;
pub use layout::layouts;
pub use listing::Listing;
pub use location::{Place, Pointee};
pub use scope::Meaning;
pub use slot::{Shown, Slot, Source};
pub use translate::Translation;
pub use tree::{Id, Tree};
pub use types::Shape;
