//! The context-save area.
