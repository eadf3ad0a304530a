//! MFMA, WMMA and their sparse forms: D = A × B + C, on matrices that are spread over a wave's lanes and registers.

mod dataflow;
mod elements;
mod layout;
mod product;

pub use product::{Product, prepare};
