//! What instructions have done, as a recorded run tells it.

use super::{Address, Location, Meaning, Tile, Value, WaveInfo};

/// Why a result is what it is.
#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// It was moved, loaded or stored.
    Copy(Value),
    Computed(Vec<Value>),
    /// A load beyond a buffer descriptor's range, or beyond the LDS, gives zero.
    OutOfRange,
}

/// An instruction that a wave has run.
#[derive(Clone, Debug)]
pub struct Retired {
    /// The count of instructions that all waves had retired before it.
    pub tick: u64,
    pub wave: WaveInfo,
    pub pc: u64,
    pub text: String,
}

/// What an instruction wrote to some bytes.
#[derive(Clone, Debug)]
pub struct Write {
    /// `None` for a scalar result.
    pub lane: Option<u8>,
    pub result: Value,
    pub cause: Cause,
}

/// What gave some bytes their value.
#[derive(Clone, Debug)]
pub enum Writer {
    /// With each of its results that has some of the bytes.
    Instruction(Box<Retired>, Vec<Write>),
    /// The debugger or the host.
    Outside,
    /// The wave was launched with them.
    Launch,
    /// They were so when the kernel began, or else when history does, for the reason given.
    HistoryStart(Option<&'static str>),
}

/// One result of an instruction, in all lanes.
#[derive(Clone, Debug)]
pub struct Effect {
    pub meaning: Meaning,
    pub is_load: bool,
    /// One without a number for a scalar result or a mask.
    pub lanes: Vec<LaneEffect>,
}

#[derive(Clone, Debug)]
pub struct LaneEffect {
    pub lane: Option<u8>,
    pub location: Location,
    pub bytes: Vec<u8>,
    /// What a load read. `None` if that was out of range.
    pub source: Option<Location>,
}

/// All that an instruction did.
#[derive(Clone, Debug)]
pub struct Recollection {
    pub instruction: Retired,
    pub effects: Vec<Effect>,
    /// A, B, C and D of a matrix instruction.
    pub tiles: Option<[Tile; 4]>,
}

/// A buffer that is not what it should be at the end of a run.
#[derive(Clone, Debug)]
pub struct Mismatch {
    /// The lines that count the wrong elements and give their pattern.
    pub summary: Vec<String>,
    /// The clause that gives the first one's index and both of its values.
    pub first: String,
    pub address: Address,
    pub bytes: u32,
}
