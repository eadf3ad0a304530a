//! Call stacks, worked out from the code and a wave's state.
