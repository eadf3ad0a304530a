//! Register names, offsets, fields and enum values, from `regdb/`.

mod file;
mod text;

use std::sync::{Arc, LazyLock};

use rustc_hash::FxHashMap;
use serde::Deserialize;

pub use file::{File, Layout};

use crate::model::{Error, Result};

/// The registers of one generation.
#[derive(Clone, Debug, Default)]
pub struct Database {
    registers: FxHashMap<String, Register>,
}

impl Database {
    /// The registers that `regdb/` lists for the register set `name`.
    pub fn built_in(name: &str, layout: &Layout) -> Self {
        static FILE: LazyLock<File> = LazyLock::new(|| {
            File::parse(include_bytes!("../../../regdb/registers.json"))
                .expect("regdb/registers.json is valid")
        });
        let registers = FILE.registers(name, layout).map(|register| (register.name.clone(), register));
        Self { registers: registers.collect() }
    }

    /// Adds the registers of one of Mesa's files. Where both have a register, the file's fields count.
    pub fn add(&mut self, file: &File, layout: &Layout) -> Result<()> {
        let chip = layout.mesa_names.iter().find(|chip| file.registers(chip, layout).next().is_some());
        let chip = chip.ok_or_else(|| {
            let wanted = layout.mesa_names.join(" or ");
            Error::Input(format!("it has no registers for {wanted}: give the file of that generation"))
        })?;
        for register in file.registers(chip, layout) {
            match self.registers.get_mut(&register.name) {
                Some(_) if register.fields.is_empty() => {}
                Some(known) => known.fields = register.fields,
                None => _ = self.registers.insert(register.name.clone(), register),
            }
        }
        Ok(())
    }

    /// By its name in AMD's headers, without `mm`, `reg` or `ix`: `SQ_WAVE_STATUS`, `SQ_CMD`.
    ///
    /// A name of gfx9 also finds the register that replaced it: `VM_L2_PROTECTION_FAULT_STATUS` has a `GC` in
    /// front from gfx10, and `_LO32` behind it on gfx12.
    pub fn register(&self, name: &str) -> Option<&Register> {
        self.registers.get(name).or_else(|| {
            let plain = name.strip_prefix("GC").unwrap_or(name);
            [plain.to_owned(), format!("GC{plain}"), format!("GC{plain}_LO32")]
                .iter()
                .find_map(|name| self.registers.get(name))
        })
    }

    /// Sorted by name.
    pub fn all(&self) -> Vec<&Register> {
        let mut registers: Vec<_> = self.registers.values().collect();
        registers.sort_by_key(|register| &register.name);
        registers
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

    /// The field `name` of `value`; `None` if this generation lacks that field.
    pub fn get(&self, value: u32, name: &str) -> Option<u32> {
        Some(self.field(name)?.get(value))
    }

    /// The value with these fields set and all others zero. Fields that this generation lacks are left out.
    pub fn compose(&self, fields: &[(&str, u32)]) -> u32 {
        fields
            .iter()
            .fold(0, |all, &(name, value)| self.field(name).map_or(all, |field| field.set(all, value)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    /// The lowest and the highest bit.
    pub bits: [u8; 2],
    /// The values that have names.
    pub values: Arc<[NamedValue]>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct NamedValue {
    pub name: String,
    pub value: u32,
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

    /// Bit `n` of this field, as a field of its own.
    pub fn bit(&self, n: u8) -> Self {
        Self { name: self.name.clone(), bits: [self.bits[0] + n; 2], values: Arc::default() }
    }

    /// The name of one of this field's values, such as `SQ_IND_CMD_CMD_SETHALT`.
    pub fn name_of(&self, value: u32) -> Option<&str> {
        Some(&self.values.iter().find(|named| named.value == value)?.name)
    }

    /// The value with this name, in any case. `SETHALT` is enough for `SQ_IND_CMD_CMD_SETHALT`; where several
    /// names end alike, the shortest is meant.
    pub fn value_of(&self, name: &str) -> Option<u32> {
        let ending = format!("_{}", name.to_ascii_uppercase());
        self.values
            .iter()
            .filter(|named| format!("_{}", named.name.to_ascii_uppercase()).ends_with(&ending))
            .min_by_key(|named| named.name.len())
            .map(|named| named.value)
    }
}
