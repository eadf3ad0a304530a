//! The client's flat memory. GPUVM takes 48 bits, and windows on everything else lie above it.
//!
//! A window's address names its wave and lane, so that nothing a client has cached goes stale when the user
//! turns to another. `docs/tools.md` has the map.

use crate::model::{Address, Focus, PRIVATE_APERTURE, SHARED_APERTURE, Space, WaveId, translated};
use crate::source::dwarf::Pointee;
use crate::source::dwarf::carrier::{FRAME_BYTES, RECORD_BYTES};
use crate::source::unwind::MAX_DEPTH;

/// Where the apertures and all windows lie.
pub const WINDOWS: std::ops::Range<u64> = SHARED_APERTURE..0xc << 60;
/// The top hex digit. Slots take 8 to b.
const LDS: u64 = 4;
const PRIVATE: u64 = 5;
const STACK: u64 = 6;
const OFFSET_MASK: u64 = (1 << 28) - 1;
/// Where the outermost frame's record is in the stack window.
const STACK_TOP: u64 = 2 * MAX_DEPTH as u64 * RECORD_BYTES;

/// Where the stack window shows a function's result that x86-64 would return in memory.
pub const RESULT_OFFSET: u64 = STACK_TOP + 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Window {
    Memory(Address),
    Stack {
        wave: WaveId,
        offset: u64,
    },
    /// The outermost frame has depth 0, so that a frame keeps its addresses while it calls others.
    Slots {
        focus: Focus,
        depth: usize,
        offset: u64,
    },
}

impl Window {
    /// `None` for an aperture without a `focus`.
    pub fn at(address: u64, focus: Option<Focus>) -> Option<Self> {
        let (wave, lane) = (WaveId((address >> 36) as u32 & 0xff_ffff), (address >> 28) as u8);
        let offset = address & OFFSET_MASK;
        Some(match address >> 60 {
            LDS => Self::Memory(Address { space: Space::Lds(wave), offset }),
            PRIVATE if lane < 64 => Self::Memory(Address { space: Space::Private(wave, lane), offset }),
            STACK => Self::Stack { wave, offset },
            8..=0xb => {
                let focus = Focus {
                    wave: WaveId((address >> 38) as u32 & 0xff_ffff),
                    lane: (address >> 32) as u8 & 63,
                };
                let within = u64::from(address as u32);
                Self::Slots { focus, depth: (within / FRAME_BYTES) as usize, offset: within % FRAME_BYTES }
            }
            _ => Self::Memory(generic(address, focus)?),
        })
    }

    pub fn address(self) -> u64 {
        let tagged = |kind: u64, wave: WaveId, lane: u8, offset: u64| {
            kind << 60 | u64::from(wave.0) << 36 | u64::from(lane) << 28 | offset.min(OFFSET_MASK)
        };
        match self {
            Self::Memory(Address { space: Space::Global, offset }) => offset,
            Self::Memory(Address { space: Space::Lds(wave), offset }) => tagged(LDS, wave, 0, offset),
            Self::Memory(Address { space: Space::Private(wave, lane), offset }) => {
                tagged(PRIVATE, wave, lane, offset)
            }
            Self::Stack { wave, offset } => tagged(STACK, wave, 0, offset),
            Self::Slots { focus, depth, offset } => {
                let lane = 8 << 60 | u64::from(focus.wave.0) << 38 | u64::from(focus.lane) << 32;
                lane + depth as u64 * FRAME_BYTES + offset
            }
        }
    }
}

/// Where the record of the frame at `depth` is in the stack window.
pub fn record_offset(depth: usize) -> u64 {
    STACK_TOP - depth as u64 * RECORD_BYTES
}

/// The depth of the frame whose record holds `offset`.
pub fn record_depth(offset: u64) -> Option<usize> {
    Some((STACK_TOP / RECORD_BYTES).checked_sub(offset / RECORD_BYTES)? as usize)
}

/// What a flat instruction of the focused lane would reach.
fn generic(address: u64, focus: Option<Focus>) -> Option<Address> {
    let offset = u64::from(address as u32);
    Some(match address - offset {
        SHARED_APERTURE => Address { space: Space::Lds(focus?.wave), offset },
        PRIVATE_APERTURE => Address { space: Space::Private(focus?.wave, focus?.lane), offset },
        _ => Address::global(translated(address).unwrap_or(address)),
    })
}

/// The client's address for what one of the program's pointers points to.
pub fn from_pointer(pointer: u64, pointee: Pointee, focus: Focus) -> u64 {
    let as_generic = match pointee {
        Pointee::Generic => pointer,
        _ if pointer == u64::from(u32::MAX) => 0,
        Pointee::Lds => SHARED_APERTURE + pointer,
        Pointee::Private => PRIVATE_APERTURE + pointer,
    };
    let target = generic(as_generic, Some(focus)).filter(|target| target.offset <= OFFSET_MASK);
    target.map_or(as_generic, |target| Window::Memory(target).address())
}

/// The inverse of `from_pointer`. `None` if such a pointer cannot point there.
pub fn to_pointer(address: u64, pointee: Pointee, focus: Focus) -> Option<u64> {
    let Window::Memory(Address { space, offset }) = Window::at(address, Some(focus))? else { return None };
    match (pointee, space) {
        (Pointee::Generic, Space::Global)
        | (Pointee::Lds, Space::Lds(_))
        | (Pointee::Private, Space::Private(..)) => Some(offset),
        (Pointee::Generic, Space::Lds(_)) => Some(SHARED_APERTURE + offset),
        (Pointee::Generic, Space::Private(..)) => Some(PRIVATE_APERTURE + offset),
        _ => (address == 0).then_some(u32::MAX.into()),
    }
}
