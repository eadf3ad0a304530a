//! The sources of waves. None uses another, and only `cli` names one.

pub mod debugfs;
pub mod dump;
pub mod kfd;
pub mod sim;

#[cfg(test)]
mod tests;
