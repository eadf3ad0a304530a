//! Sizes on the command line.

use anyhow::Context;

use crate::model::parse_number;

pub fn parse_shape(text: &str) -> anyhow::Result<[u32; 3]> {
    let sizes = text.split(',').map(|size| size.trim().parse().ok().filter(|&size| size > 0));
    match sizes.collect::<Option<Vec<u32>>>().as_deref() {
        Some(&[x]) => Ok([x, 1, 1]),
        Some(&[x, y]) => Ok([x, y, 1]),
        Some(&[x, y, z]) => Ok([x, y, z]),
        _ => anyhow::bail!("write one to three sizes of at least 1, as in 256 or 16,16"),
    }
}

/// A number, perhaps followed by K, M or G for powers of 1,024.
pub fn parse_bytes(text: &str) -> anyhow::Result<u64> {
    let suffixed =
        [('K', 10), ('M', 20), ('G', 30)].map(|(suffix, shift)| Some((text.strip_suffix(suffix)?, shift)));
    let (digits, shift) = suffixed.into_iter().flatten().next().unwrap_or((text, 0));
    let bytes = parse_number(digits).ok().and_then(|number| number.checked_mul(1 << shift));
    bytes.context("write a number of bytes, as in 4096, 0x1000 or 4K")
}
