//! A GDB remote-protocol stub for AMD GPU shader waves.
//!
//! The product is the `wavestub` command; this library exports only its entry point.

/// Takes the place of the standard macro, which panics if standard error is closed or its disk is full.
macro_rules! eprintln {
    ($($argument:tt)*) => {{
        let line = format!($($argument)*) + "\n";
        let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    }};
}

// A module uses only those declared above it. `tests/it/layers.rs` reads the order from here.
mod model;

mod file;

mod amdgpu;

mod os;

mod target;

mod sim;

mod backend;

mod source;

mod analysis;

mod control;

mod server;

mod cli;

#[cfg(fuzzing)]
pub mod fuzz;

pub use cli::run;
