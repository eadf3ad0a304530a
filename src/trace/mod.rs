//! SQ thread trace.
