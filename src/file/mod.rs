//! The user's files: one way to read them, and one way to write them.

mod contents;
mod draft;
mod input;
pub mod npy;
mod output;
mod owner;
pub mod termination;

pub use contents::Contents;
pub use input::Input;
pub use output::{Log, Output, unsaved};
pub use owner::{give_to_sudo_user, sudo_user};
