//! The header of NumPy's `.npy` files, as `numpy.lib.format` describes it.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: u32 = 1 << 20;

pub fn is_named_so(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"))
}

/// Takes the header off a file of `size` bytes, whose array must be one that a GPU can use as it is.
pub fn read_header(file: &mut impl Read, size: u64) -> anyhow::Result<Vec<u8>> {
    let not_npy = "this is not a .npy file: write one with numpy.save, or rename it to pass its raw bytes";
    let mut header = Vec::new();
    let mut take = |bytes: u64| -> anyhow::Result<Vec<u8>> {
        let start = header.len();
        ensure!(file.take(bytes).read_to_end(&mut header)? as u64 == bytes, not_npy);
        Ok(header[start..].into())
    };
    ensure!(take(MAGIC.len() as u64)? == MAGIC, not_npy);
    let length_bytes = if take(2)?[0] == 1 { 2 } else { 4 };
    let length = take(length_bytes)?.iter().rev().fold(0, |length, &byte| length << 8 | u32::from(byte));
    ensure!(length <= MAX_HEADER_BYTES, not_npy);
    let text = String::from_utf8_lossy(&take(length.into())?).replace(' ', "").replace('"', "'");
    ensure!(text.contains("'descr':"), not_npy);
    ensure!(!text.contains("'>"), "the array is big-endian: convert it with astype first");
    ensure!(!text.contains("'|O"), "the array holds Python objects: save numbers");
    if text.contains("'fortran_order':True") {
        log::warn!("a .npy array is in Fortran order, so the kernel sees it transposed");
    }
    let data = size.checked_sub(header.len() as u64).context(not_npy)?;
    ensure!(data_bytes(&text).is_none_or(|bytes| bytes <= data), "the array is cut short: save it again");
    Ok(header)
}

/// `None` for an array of records.
fn data_bytes(header: &str) -> Option<u64> {
    let value = |key, end| Some(header.split_once(key)?.1.split_once(end)?.0);
    let element: u64 = value("'descr':'", '\'')?.get(2..)?.parse().ok()?;
    let mut shape = value("'shape':(", ')')?.split_terminator(',');
    shape.try_fold(element, |bytes, size| Some(bytes.saturating_mul(size.parse().ok()?)))
}

/// For an array of `count` bytes.
pub fn header_for_bytes(count: u64) -> Vec<u8> {
    let text =
        format!("{:117}\n", format!("{{'descr': '|u1', 'fortran_order': False, 'shape': ({count},), }}"));
    [MAGIC, &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn no_damage_panics(count: u64, size: u64, damage in prop::collection::vec((0..128usize, any::<u8>()), 0..4)) {
            let mut header = header_for_bytes(count);
            damage.iter().for_each(|&(at, byte)| header[at] = byte);
            let read = read_header(&mut &header[..], size);
            if damage.is_empty() {
                prop_assert_eq!(read.ok(), (size.checked_sub(128) >= Some(count)).then_some(header));
            }
        }
    }
}
