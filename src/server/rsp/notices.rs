//! Warnings on their way to the user's debugger, which takes text only at a stop or in a monitor command.

use std::sync::Mutex;

/// More than this wait only while no client is connected, and they are on standard error too.
const MOST: usize = 32;

static WAITING: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn relay_to_client(line: String) {
    if let Ok(mut waiting) = WAITING.lock()
        && waiting.len() < MOST
    {
        waiting.push(line + "\n");
    }
}

/// The waiting lines as one text.
pub fn take() -> String {
    WAITING.lock().map(|mut waiting| waiting.drain(..).collect()).unwrap_or_default()
}
