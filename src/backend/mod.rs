//! The sources of waves. None uses another, and only `cli` and `fake` name one.

pub mod debugfs;
pub mod dump;
pub mod kfd;
pub mod sim;
