//! What went wrong, from the state of the waves.
