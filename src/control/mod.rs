//! Run control.
