//! What can be checked.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    OutOfBounds,
    LdsRace,
    Uninitialised,
    MissingWait,
    BarrierDivergence,
    Nan,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::OutOfBounds,
        Self::LdsRace,
        Self::Uninitialised,
        Self::MissingWait,
        Self::BarrierDivergence,
        Self::Nan,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfBounds => "out-of-bounds",
            Self::LdsRace => "lds-race",
            Self::Uninitialised => "uninitialised",
            Self::MissingWait => "missing-wait",
            Self::BarrierDivergence => "barrier-divergence",
            Self::Nan => "nan",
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
pub struct Checks(u8);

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
