//! Drives the built binary, the compiler and real debuggers. A missing tool, a crash, a hang or a panic fails the test.

mod clients;
mod compiler;
mod editor;
mod paths;
mod process;
pub mod remote;
mod stub;

pub use clients::*;
pub use compiler::*;
pub use editor::*;
pub use paths::*;
pub use process::*;
pub use stub::*;

/// Asserts that `text` holds each of `parts`, in order.
#[track_caller]
pub fn assert_in_order(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let at = rest.find(part).unwrap_or_else(|| panic!("`{part}` is missing or out of order in:\n{text}"));
        rest = &rest[at + part.len()..];
    }
}
