//! Register names, offsets, fields and enum values, from `regdb/`.

#[derive(Debug, Default)]
pub struct Database {
    registers: Vec<Register>,
}

impl Database {
    /// By its name in AMD's headers, without `mm`, `reg` or `ix`: `SQ_WAVE_STATUS`, `SQ_CMD`.
    pub fn register(&self, name: &str) -> Option<&Register> {
        self.registers.iter().find(|register| register.name == name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Register {
    pub name: String,
    pub location: Location,
    pub fields: Vec<Field>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// In dwords from the base of one of the GC block's segments.
    Mmio { segment: u8, offset: u32 },
    /// An index for SQ_IND_INDEX.
    Indirect(u32),
    /// A word in memory, such as a descriptor's.
    None,
}

impl Register {
    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| field.name == name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    /// The lowest and the highest bit.
    pub bits: [u8; 2],
}

impl Field {
    pub fn mask(&self) -> u32 {
        u32::MAX >> (31 - self.bits[1]) & u32::MAX << self.bits[0]
    }

    pub fn get(&self, register: u32) -> u32 {
        (register & self.mask()) >> self.bits[0]
    }

    /// `register` with this field replaced.
    pub fn set(&self, register: u32, value: u32) -> u32 {
        register & !self.mask() | value << self.bits[0] & self.mask()
    }
}
