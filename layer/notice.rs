//! What the layer tells wavestub. Both are built from this file.

/// `_IOW('d', 0xff, [u64; 8])`, on any descriptor. Its argument is a kind of notice, an object's handle, and the
/// words that the kind lists.
pub const REQUEST: u32 = 0x4040_64ff;

/// A compute pipeline or a shader object: the address and size of its SPIR-V and of its name, and flags.
pub const SHADER: u64 = 1;
/// A buffer that has been bound: its device address and its size.
pub const BUFFER: u64 = 2;
/// The address and size of the name that the program has given an object.
pub const NAME: u64 = 3;
pub const DESTROYED: u64 = 4;
/// Asks whether a device is lost. The ioctl returns 1 if so.
pub const IS_LOST: u64 = 5;

/// The shader may access its buffers out of bounds.
pub const ROBUST: u64 = 1;
/// RADV has been set up to keep a table of source lines.
pub const HAS_LINES: u64 = 2;
/// RADV is too old to keep one.
pub const TOO_OLD_FOR_LINES: u64 = 4;
/// The handle is of a shader object, not of a pipeline.
pub const SHADER_OBJECT: u64 = 8;
