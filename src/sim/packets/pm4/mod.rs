//! PM4, as far as compute work needs it. The packets are those of amdgpu's `soc15d.h` and `nvd.h`, and Mesa's `sid.h`.

mod opcode;
mod registers;
mod stream;
mod transfer;

pub use stream::Pm4;
