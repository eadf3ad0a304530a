//! AMDGPU code objects rewritten as ELF files that stock debuggers read.
