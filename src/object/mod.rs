//! Code objects, their containers, kernels, symbols and source lines.
