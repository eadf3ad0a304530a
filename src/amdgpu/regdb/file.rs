//! The JSON of Mesa's `src/amd/registers`, which `regdb/` uses too.

use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::Deserialize;

use super::{Field, Location, NamedValue, Register};
use crate::file::Input;
use crate::model::{Error, Result, printable};

/// How a generation appears in register files.
#[derive(Debug, Deserialize)]
pub struct Layout {
    /// What Mesa's files call it, then the names whose registers serve where a file lacks that one.
    pub mesa_names: Vec<String>,
    /// The dword at which each segment of the GC block starts, rising. Files hold addresses that assume these.
    pub segments: Vec<u32>,
}

#[derive(Deserialize)]
pub struct File {
    #[serde(default)]
    enums: FxHashMap<String, Enum>,
    register_mappings: Vec<Mapping>,
    #[serde(default)]
    register_types: FxHashMap<String, Type>,
}

#[derive(Deserialize)]
struct Enum {
    entries: Arc<[NamedValue]>,
}

#[derive(Deserialize)]
struct Mapping {
    name: String,
    /// Without a list, it holds for every chip.
    chips: Option<Vec<String>>,
    map: Place,
    type_ref: Option<String>,
}

#[derive(Deserialize)]
struct Place {
    at: u32,
    to: String,
}

#[derive(Deserialize)]
struct Type {
    fields: Vec<TypeField>,
}

#[derive(Deserialize)]
struct TypeField {
    name: String,
    bits: [u8; 2],
    enum_ref: Option<String>,
}

impl File {
    /// Mesa's largest has half a megabyte.
    const MAX_BYTES: u64 = 16 << 20;

    pub fn read(path: &Path) -> Result<Self> {
        let mut input = Input::open(path)?;
        Self::parse(&input.read_all(Self::MAX_BYTES)?).map_err(|error| input.error(error))
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        let refuse =
            |why: String| Error::Input(format!("not a register file like Mesa's: {}", printable(&why)));
        let file: Self = serde_json::from_slice(json).map_err(|error| refuse(error.to_string()))?;
        for (name, kind) in &file.register_types {
            if let Some(field) = kind.fields.iter().find(|f| f.bits[0] > f.bits[1] || f.bits[1] > 31) {
                return Err(refuse(format!("{name}.{} has the bits {:?}", field.name, field.bits)));
            }
        }
        Ok(file)
    }

    /// The registers that it maps for `chip`.
    pub(super) fn registers(&self, chip: &str, layout: &Layout) -> impl Iterator<Item = Register> {
        self.register_mappings
            .iter()
            .filter(move |mapping| mapping.chips.as_ref().is_none_or(|all| all.iter().any(|c| c == chip)))
            .map(|mapping| Register {
                name: printable(&mapping.name).into_owned(),
                location: mapping.location(layout),
                fields: self.fields(mapping),
            })
    }

    fn fields(&self, mapping: &Mapping) -> Vec<Field> {
        let kind = mapping.type_ref.as_ref().and_then(|name| self.register_types.get(name));
        let field = |field: &TypeField| {
            let values = field.enum_ref.as_ref().and_then(|name| self.enums.get(name));
            let values = values.map(|values| values.entries.clone()).unwrap_or_default();
            Field { name: printable(&field.name).into_owned(), bits: field.bits, values }
        };
        kind.map(|kind| kind.fields.iter().map(field).collect()).unwrap_or_default()
    }
}

impl Mapping {
    fn location(&self, layout: &Layout) -> Location {
        let dword = self.map.at / 4;
        match self.map.to.as_str() {
            "ix" => Location::Indirect(self.map.at),
            // Mesa lists a wave's registers and the descriptor words as if they were memory-mapped.
            "mm" if self.name.starts_with("SQ_WAVE_") => Location::Indirect(dword),
            "mm" if self.name.starts_with("SQ_BUF_") || self.name.starts_with("SQ_IMG_") => Location::None,
            "mm" => match layout.segments.iter().rposition(|&base| base <= dword) {
                Some(n) => Location::Mmio { segment: n as u8, offset: dword - layout.segments[n] },
                None => Location::None,
            },
            _ => Location::None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_bits_are_refused_or_decode(low in 0u8..40, high in 0u8..40, at: u32, value: u32, cut in 0usize..999) {
            let json = serde_json::json!({
                "register_mappings": [{"name": "R", "map": {"at": at, "to": "mm"}, "type_ref": "R"}],
                "register_types": {"R": {"fields": [{"name": "F", "bits": [low, high], "enum_ref": "none"}]}},
            })
            .to_string();
            let parsed = File::parse(&json.as_bytes()[..cut.min(json.len())]);
            prop_assert_eq!(parsed.is_ok(), low <= high && high < 32 && cut >= json.len());
            if let Ok(file) = parsed {
                let layout = Layout { mesa_names: Vec::new(), segments: vec![0x1260, 0xa000] };
                let field = (u64::from(value) % (2 << high)) >> low;
                prop_assert_eq!(file.registers("any", &layout).next().unwrap().decode(value), format!("F = {field}\n"));
            }
        }
    }
}
