//! What an expression evaluates to: where each byte of something is.

use std::rc::Rc;

/// "DWARF Address Space Mapping" in LLVM's AMDGPU guide.
pub mod space {
    pub const GLOBAL: u64 = 0;
    pub const GENERIC: u64 = 1;
    pub const LDS: u64 = 3;
    /// One lane's scratch, as the lane sees it.
    pub const PRIVATE_LANE: u64 = 5;
    /// The wave's scratch, in which the lanes' dwords take turns.
    pub const PRIVATE_WAVE: u64 = 6;
}

#[derive(Clone, Debug, PartialEq)]
pub enum Storage {
    Undefined,
    /// In this address space.
    Memory(u64),
    /// By its DWARF number. A vector register holds its lanes one after another.
    Register(u16),
    EntryRegister(u16),
    /// A value that is stored nowhere.
    Implicit(Rc<[u8]>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Piece {
    pub storage: Storage,
    pub offset: u64,
    pub bytes: u64,
}

/// Pieces, one after another. That of a location that is not composite has no end.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Location(pub Vec<Piece>);

impl Location {
    pub fn at(storage: Storage, offset: u64) -> Self {
        Self(vec![Piece { storage, offset, bytes: u64::MAX }])
    }

    /// The address space and address, if it is one run of memory.
    pub fn address(&self) -> Option<(u64, u64)> {
        match self.0[..] {
            [Piece { storage: Storage::Memory(space), offset, .. }] => Some((space, offset)),
            _ => None,
        }
    }

    /// The location `distance` bytes further on. Only one that is not composite can move backwards.
    pub fn offset(self, distance: u64) -> Option<Self> {
        if let [Piece { storage, offset, bytes: u64::MAX }] = &self.0[..] {
            return Some(Self::at(storage.clone(), offset.wrapping_add(distance)));
        }
        let total = self.0.iter().try_fold(0u64, |total, piece| total.checked_add(piece.bytes))?;
        self.slice(distance, total.checked_sub(distance)?)
    }

    /// `None` if it has too few bytes.
    pub fn slice(&self, mut skip: u64, mut bytes: u64) -> Option<Self> {
        let mut pieces = Vec::new();
        for piece in &self.0 {
            let skipped = skip.min(piece.bytes);
            let taken = bytes.min(piece.bytes - skipped);
            if taken > 0 {
                let offset = piece.offset.wrapping_add(skipped);
                pieces.push(Piece { storage: piece.storage.clone(), offset, bytes: taken });
            }
            (skip, bytes) = (skip - skipped, bytes - taken);
        }
        (bytes == 0).then_some(Self(pieces))
    }
}
