//! Symbol files for debuggers that know no amdgcn: x86-64 ELF files that describe a wave's code.
//!
//! A code object's DWARF is read into a `tree`, its variables are given `Place`s that a stock debugger can
//! reach through three carrier registers, and it is written out again with unwind rules of our own.
#![allow(non_upper_case_globals, reason = "patterns name DWARF's constants as the standard spells them")]

mod audit;
pub mod carrier;
mod elf;
mod embedded;
mod emit;
mod lds;
mod lines;
mod listing;
mod location;
mod read;
mod scope;
mod translate;
mod tree;
mod types;
mod wrapper;

pub use elf::Image;
pub use listing::Listing;
pub use location::{Location, Place, Pointee, Source, Step, extend};
pub use scope::Meaning;
pub use translate::Translation;
pub use tree::{Id, Tree};
pub use types::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Gdb,
    Lldb,
}
