//! Warnings on their way to the user's debugger, which takes text only at a stop or in a monitor command.

use std::cell::RefCell;

/// More than this wait only while no client is connected, and they are on standard error too.
const MOST: usize = 32;

thread_local! {
    static WAITING: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

pub fn relay_to_client(line: String) {
    WAITING.with_borrow_mut(|waiting| {
        if waiting.len() < MOST {
            waiting.push(line);
        }
    });
}

/// The waiting lines as one text.
pub fn take() -> String {
    WAITING.take().iter().flat_map(|line| [line, "\n"]).collect()
}
