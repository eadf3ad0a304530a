//! The names of a wave's registers, for every generation.

use std::fmt;

use serde::Deserialize;

macro_rules! hardware_registers {
    ($($variant:ident $name:literal)*) => {
        /// A wave's state register. `regdb/` has its fields; not every generation has each.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
        pub enum HwReg { $(#[serde(rename = $name)] $variant),* }

        impl HwReg {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in AMD's headers, after `SQ_WAVE_`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            pub fn named(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

hardware_registers! {
    Status "STATUS" Mode "MODE" Trapsts "TRAPSTS"
    StatePriv "STATE_PRIV" ExcpFlagPriv "EXCP_FLAG_PRIV" ExcpFlagUser "EXCP_FLAG_USER" TrapCtrl "TRAP_CTRL"
    HwId "HW_ID" HwId1 "HW_ID1" HwId2 "HW_ID2" GprAlloc "GPR_ALLOC" LdsAlloc "LDS_ALLOC"
    IbSts "IB_STS" IbSts2 "IB_STS2" IbDbg0 "IB_DBG0" IbDbg1 "IB_DBG1" InstDw0 "INST_DW0" InstDw1 "INST_DW1"
}

/// A register with one value for the whole wave. SCC is a field: see `chip::Flag`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Scalar {
    /// The program's PC, even while the wave is parked or in the trap handler.
    Pc,
    Exec,
    Vcc,
    FlatScratch,
    M0,
    /// s0 to s105.
    Sgpr(u8),
    /// ttmp0 to ttmp15.
    Ttmp(u8),
    Hw(HwReg),
}

impl Scalar {
    pub const SGPRS: u8 = 106;
    pub const TTMPS: u8 = 16;

    pub fn all() -> impl Iterator<Item = Self> {
        [Self::Pc, Self::Exec, Self::Vcc, Self::FlatScratch, Self::M0]
            .into_iter()
            .chain(HwReg::ALL.iter().copied().map(Self::Hw))
            .chain((0..Self::SGPRS).map(Self::Sgpr))
            .chain((0..Self::TTMPS).map(Self::Ttmp))
    }

    pub fn bytes(self) -> usize {
        if matches!(self, Self::Pc | Self::Exec | Self::Vcc | Self::FlatScratch) { 8 } else { 4 }
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pc => f.write_str("pc"),
            Self::Exec => f.write_str("exec"),
            Self::Vcc => f.write_str("vcc"),
            Self::FlatScratch => f.write_str("flat_scratch"),
            Self::M0 => f.write_str("m0"),
            Self::Sgpr(n) => write!(f, "s{n}"),
            Self::Ttmp(n) => write!(f, "ttmp{n}"),
            Self::Hw(register) => f.write_str(&register.name().to_lowercase()),
        }
    }
}

/// A register with one value for each lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Vector {
    Vgpr(u8),
    Agpr(u8),
}

impl fmt::Display for Vector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vgpr(n) => write!(f, "v{n}"),
            Self::Agpr(n) => write!(f, "a{n}"),
        }
    }
}

/// A vector register's contents. A dump may hold some lanes and lack others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lanes {
    pub values: [u32; 64],
    /// Bit n is set if `values[n]` means something.
    pub known: u64,
}

impl Lanes {
    pub const UNKNOWN: Self = Self { values: [0; 64], known: 0 };

    /// Lanes from 0 up; at most 64 are taken.
    pub fn from_values(values: impl IntoIterator<Item = u32>) -> Self {
        let mut lanes = Self::UNKNOWN;
        for (lane, value) in (0..64).zip(values) {
            lanes.set(lane, value);
        }
        lanes
    }

    pub fn get(&self, lane: u8) -> Option<u32> {
        (lane < 64 && self.known >> lane & 1 == 1).then(|| self.values[usize::from(lane)])
    }

    pub fn set(&mut self, lane: u8, value: u32) {
        self.values[usize::from(lane)] = value;
        self.known |= 1 << lane;
    }
}
