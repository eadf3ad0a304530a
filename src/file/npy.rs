//! The header that makes a NumPy `.npy` file of an array's bytes.

pub const MAGIC: &[u8] = b"\x93NUMPY";

/// `descr` is the type as NumPy spells it, with its quotes.
pub fn header(descr: &str, shape: &[u64]) -> Vec<u8> {
    let sizes =
        Vec::from_iter(shape.iter().map(u64::to_string)).join(", ") + if shape.len() == 1 { "," } else { "" };
    wrap_header(&format!("{{'descr': {descr}, 'fortran_order': False, 'shape': ({sizes}), }}"))
}

/// Version 1 holds only Latin-1 and under 64 KiB, and version 3 the rest. The data starts at a multiple of 64.
pub fn wrap_header(dictionary: &str) -> Vec<u8> {
    let (version, length_bytes) =
        if dictionary.is_ascii() && dictionary.len() < 1 << 15 { (1, 2) } else { (3, 4) };
    let start = MAGIC.len() + 2 + length_bytes;
    let length = (start + dictionary.len() + 1).next_multiple_of(64) - start;
    let padding = " ".repeat(length - dictionary.len() - 1) + "\n";
    [MAGIC, &[version, 0], &length.to_le_bytes()[..length_bytes], dictionary.as_bytes(), padding.as_bytes()]
        .concat()
}
