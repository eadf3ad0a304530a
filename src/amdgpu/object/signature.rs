//! The numbers that a kernel's parameters hold or point to.
//!
//! Only OpenCL's metadata names types. A C++ kernel has them in its symbol, and any kernel in its debug information.

use std::fmt;

use gimli::{AttributeValue, EndianSlice, LittleEndian};

use super::code_object::{CodeObject, demangle};
use super::kernel::Kernel;

/// Typedefs and qualifiers that a parameter's type may be wrapped in. Damaged DWARF can loop.
const MAX_TYPE_DEPTH: usize = 16;

type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// A type of number, with its size in bytes. `Display` gives NumPy's name for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberType {
    Signed(u8),
    Unsigned(u8),
    Float(u8),
    Bfloat16,
}

impl NumberType {
    pub fn bytes(self) -> u8 {
        match self {
            Self::Signed(bytes) | Self::Unsigned(bytes) | Self::Float(bytes) => bytes,
            Self::Bfloat16 => 2,
        }
    }

    /// By the name of a number, of a pointer to one, or of a vector of them, as OpenCL C, C++ or clang spell it.
    fn named(name: &str) -> Option<Self> {
        if name.matches(['*', '&']).count() > 1 {
            return None;
        }
        let name = name.strip_prefix("HIP_vector_type<").unwrap_or(name);
        let words = name.split([',', '*', '&']).next()?.split_whitespace();
        let is_qualifier =
            |word: &&str| ["const", "volatile", "AS", "__vector"].iter().any(|it| word.starts_with(it));
        Some(match Vec::from_iter(words.filter(|word| !is_qualifier(word))).join(" ").as_str() {
            "char" | "signed char" => Self::Signed(1),
            "short" => Self::Signed(2),
            "int" => Self::Signed(4),
            "long" | "long long" => Self::Signed(8),
            "uchar" | "unsigned char" | "bool" => Self::Unsigned(1),
            "ushort" | "unsigned short" => Self::Unsigned(2),
            "uint" | "unsigned int" => Self::Unsigned(4),
            "ulong" | "unsigned long" | "unsigned long long" => Self::Unsigned(8),
            "half" | "_Float16" | "__fp16" | "__half" | "__half2" => Self::Float(2),
            "float" => Self::Float(4),
            "double" => Self::Float(8),
            "__bf16" | "std::bfloat16_t" | "hip_bfloat16" | "__hip_bfloat16" | "__hip_bfloat162" => {
                Self::Bfloat16
            }
            _ => return None,
        })
    }

    /// As `named`, where `float4` is a vector. In C++, a name such as `float8` or `int4` may be anything.
    fn named_in_opencl(name: &str) -> Option<Self> {
        let value = name.strip_suffix('*').unwrap_or(name);
        let element = ["2", "3", "4", "8", "16"].iter().find_map(|length| value.strip_suffix(length));
        Self::named(element.unwrap_or(name))
    }
}

impl fmt::Display for NumberType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let class = match self {
            Self::Signed(_) => "int",
            Self::Unsigned(_) => "uint",
            Self::Float(_) => "float",
            Self::Bfloat16 => "bfloat",
        };
        write!(f, "{class}{}", 8 * u32::from(self.bytes()))
    }
}

impl CodeObject {
    /// One for each explicit parameter in the metadata. `None` for a struct, and where nothing names the type.
    pub fn parameter_types(&self, kernel: &Kernel) -> Vec<Option<NumberType>> {
        let named =
            kernel.parameters().map(|parameter| NumberType::named_in_opencl(parameter.type_name.as_ref()?));
        let mut types = Vec::from_iter(named);
        let sources: [&dyn Fn() -> Option<Vec<_>>; 2] =
            [&|| from_symbol(&demangle(&kernel.name)), &|| self.types_in_dwarf(kernel.entry)];
        for source in sources {
            if types.contains(&None)
                && let Some(found) = source().filter(|found| found.len() == types.len())
            {
                types.iter_mut().zip(found).for_each(|(known, found)| *known = known.or(found));
            }
        }
        types
    }

    /// The compiler, as the debug information names it.
    pub fn producer(&self) -> Option<String> {
        let sections = self.dwarf_sections().ok()?;
        let dwarf = sections.borrow(|bytes| Slice::new(bytes, LittleEndian));
        let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
        let producer = unit.entries().next_dfs().ok()??.attr_value(gimli::DW_AT_producer)?;
        Some(dwarf.attr_string(&unit, producer).ok()?.to_string_lossy().into_owned())
    }

    fn types_in_dwarf(&self, entry: u64) -> Option<Vec<Option<NumberType>>> {
        let sections = self.dwarf_sections().ok()?;
        let dwarf = sections.borrow(|bytes| Slice::new(bytes, LittleEndian));
        let mut headers = dwarf.units();
        while let Some(header) = headers.next().ok()? {
            let unit = dwarf.unit(header).ok()?;
            let (unit, mut entries) = (unit.unit_ref(&dwarf), unit.entries());
            while let Some(function) = entries.next_dfs().ok()? {
                let start =
                    function.attr_value(gimli::DW_AT_low_pc).and_then(|pc| unit.attr_address(pc).ok()?);
                if function.tag() == gimli::DW_TAG_subprogram && start == Some(entry) {
                    let mut tree = unit.entries_tree(Some(function.offset())).ok()?;
                    let (mut children, mut types) = (tree.root().ok()?.children(), Vec::new());
                    while let Some(child) = children.next().ok()? {
                        if child.entry().tag() == gimli::DW_TAG_formal_parameter {
                            types.push(number_under(unit, child.entry().offset()));
                        }
                    }
                    return Some(types);
                }
            }
        }
        None
    }
}

fn number_under(unit: gimli::UnitRef<Slice>, mut offset: gimli::UnitOffset) -> Option<NumberType> {
    let mut pointers = 0;
    for _ in 0..MAX_TYPE_DEPTH {
        let entry = unit.entry(offset).ok()?;
        pointers += u32::from(entry.tag() == gimli::DW_TAG_pointer_type);
        let next = entry.attr_value(gimli::DW_AT_type).or(entry.attr_value(gimli::DW_AT_abstract_origin));
        let Some(AttributeValue::UnitRef(next)) = next else {
            let name = unit.attr_string(entry.attr_value(gimli::DW_AT_name)?).ok()?;
            let is_type = [gimli::DW_TAG_base_type, gimli::DW_TAG_structure_type].contains(&entry.tag());
            return NumberType::named(&name.to_string_lossy()).filter(|_| is_type && pointers <= 1);
        };
        offset = next;
    }
    None
}

/// From a demangled symbol, such as `void scale<float, 4>(float*, Pair<int, int>)`.
fn from_symbol(signature: &str) -> Option<Vec<Option<NumberType>>> {
    let list = signature.strip_suffix(')')?;
    let (mut types, mut end, mut depth) = (Vec::new(), list.len(), 0);
    for (at, mark) in list.rmatch_indices(['(', ')', '<', '>', ',']) {
        match mark {
            "(" | "," if depth == 0 => {
                types.insert(0, NumberType::named(list[at + 1..end].trim()));
                if mark == "(" {
                    return Some(types);
                }
                end = at;
            }
            ")" | ">" => depth += 1,
            "(" | "<" => depth -= 1,
            _ => {}
        }
    }
    None
}
