//! GPUVM page tables.
