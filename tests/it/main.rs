//! The tests that drive the built binary, one module for each area.

mod common;
mod dap;
mod debugging;
mod disasm;
mod dumps;
mod exec;
mod files;
mod harness;
mod kernels;
mod kfd;
mod layers;
mod live;
mod manual;
mod public;
mod regs;
mod run;
mod source;
mod trace;
mod triage;
mod vulkan;
