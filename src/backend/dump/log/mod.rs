//! Turns the lines of logs into incidents.
//!
//! `phrase` is the table of what lines say, which `text/phrases.rs` matches. `entry` keeps one file's matches and
//! puts them in order. `timeline` assembles one GPU's entries into events and splits them at resets. `join` relates
//! the files and the witnesses to each other.

mod entry;
mod join;
mod phrase;
mod time;
mod timeline;

pub use entry::Entries;
pub use join::{Logs, faults};
pub use phrase::{Phrase, Syntax, Token};
pub use time::{Clock, Time};
