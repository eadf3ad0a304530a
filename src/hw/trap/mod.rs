//! The trap handler's ABI, and why a wave stopped.
