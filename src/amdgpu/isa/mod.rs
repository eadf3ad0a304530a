//! Machine code: bytes to [`Inst`] to text, for every generation, from the tables in `regdb/isa/`.

mod decode;
mod format;
mod immediate;
mod inst;
mod listing;
mod memory;
mod operand;
mod parse;
mod print;
#[cfg(test)]
pub mod samples;
mod table;
#[cfg(test)]
mod tests;

pub use decode::{MAX_BYTES, decode};
pub use format::{Encoding, Field};
pub use inst::{Counters, Dpp, DppControl, Inst, Select, Unused};
pub use listing::{buffer_format, disassemble, has_mnemonic, listing};
pub use operand::{Operand, Place, Role, Special, Type};
pub use parse::parse;
