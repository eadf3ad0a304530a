//! `wavestub exec`, with programs on Debian's ROCm and programs that drive the driver themselves.

mod allocations;
mod attach;
mod capture;
mod debugging;
mod driver;
mod hip;
mod programs;
mod supervision;
