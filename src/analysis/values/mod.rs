//! Why a value is wrong: where it came from, what a line did, what a tile holds, and how a buffer differs.

pub mod compare;
mod heat_map;
pub mod line;
pub mod number;
pub mod origin;
pub mod tile;
