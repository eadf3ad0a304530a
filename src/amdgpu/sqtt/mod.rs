//! SQ thread trace: the tokens that a shader engine writes, as `regdb/sqtt.json` lays them out.

mod class;
mod engine;
mod format;
mod stream;

pub use class::Class;
pub use engine::{LINE, PAGE, same_simd};
pub use format::{Format, Kind, Part};
pub use stream::{Reader, Token, Writer};
