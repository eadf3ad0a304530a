//! The numbers by which an editor names frames and variables while the target is stopped.

use crate::model::{Error, Result};

/// Numbers start at 1 and are never reused, so a late request cannot reach another stop's values.
pub struct Handles<T> {
    first: i64,
    items: Vec<T>,
}

impl<T> Default for Handles<T> {
    fn default() -> Self {
        Self { first: 1, items: Vec::new() }
    }
}

impl<T: Clone> Handles<T> {
    pub fn add(&mut self, item: T) -> i64 {
        self.items.push(item);
        self.first + self.items.len() as i64 - 1
    }

    pub fn get(&self, handle: i64) -> Result<T> {
        let item =
            usize::try_from(handle.saturating_sub(self.first)).ok().and_then(|index| self.items.get(index));
        item.cloned().ok_or_else(|| Error::Refused(format!("reference {handle} is not of this stop")))
    }

    pub fn clear(&mut self) {
        self.first += self.items.len() as i64;
        self.items.clear();
    }
}
