//! What can be checked.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    OutOfBounds,
    LdsRace,
    GlobalRace,
    Uninitialised,
    MissingWait,
    Hazard,
    BarrierDivergence,
    Nan,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::OutOfBounds,
        Self::LdsRace,
        Self::GlobalRace,
        Self::Uninitialised,
        Self::MissingWait,
        Self::Hazard,
        Self::BarrierDivergence,
        Self::Nan,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfBounds => "out-of-bounds",
            Self::LdsRace => "lds-race",
            Self::GlobalRace => "global-race",
            Self::Uninitialised => "uninitialised",
            Self::MissingWait => "missing-wait",
            Self::Hazard => "hazard",
            Self::BarrierDivergence => "barrier-divergence",
            Self::Nan => "nan",
        }
    }

    pub fn summary(self) -> &'static str {
        match self {
            Self::OutOfBounds => "An access outside the memory or the registers that it is meant for",
            Self::LdsRace => "Accesses to the same LDS that nothing puts in order",
            Self::GlobalRace => "Accesses to the same global memory that nothing puts in order",
            Self::Uninitialised => "A use of a value that nothing has written",
            Self::MissingWait => "A use of what a memory instruction may not have finished",
            Self::Hazard => "An instruction that follows another sooner than the chip allows",
            Self::BarrierDivergence => "A barrier at which the waves of a workgroup do not all meet",
            Self::Nan => "A NaN that is made from inputs that are not",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// A set of kinds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Checks(u16);

impl Checks {
    pub fn any(self) -> bool {
        self.0 != 0
    }

    pub fn has(self, kind: Kind) -> bool {
        self.0 >> kind as u8 & 1 == 1
    }
}

impl FromIterator<Kind> for Checks {
    fn from_iter<I: IntoIterator<Item = Kind>>(kinds: I) -> Self {
        Self(kinds.into_iter().fold(0, |set, kind| set | 1 << kind as u8))
    }
}
