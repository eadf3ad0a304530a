//! Small conversions between values and the text that users read and type.

use std::borrow::Cow;
use std::fmt::Write;

use super::{Error, Result};

/// A `*` in `glob` stands for any text. Both are ASCII.
pub fn fits_glob(glob: &str, name: &str) -> bool {
    let Some((start, rest)) = glob.split_once('*') else { return glob == name };
    name.strip_prefix(start).is_some_and(|name| (0..=name.len()).any(|at| fits_glob(rest, &name[at..])))
}

/// The lanes whose bits are set, in order.
pub fn lanes_in(mut mask: u64) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as u8);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// A lane mask as `0-3,8`.
pub fn lane_ranges(mask: u64) -> String {
    let mut text = String::new();
    let (firsts, lasts) = (mask & !(mask << 1), mask & !(mask >> 1));
    for (first, last) in lanes_in(firsts).zip(lanes_in(lasts)) {
        let comma = if text.is_empty() { "" } else { "," };
        let _ = if first == last {
            write!(text, "{comma}{first}")
        } else {
            write!(text, "{comma}{first}-{last}")
        };
    }
    text
}

/// A lane mask as `lane 3` or `lanes 0-3,8`.
pub fn lanes_named(mask: u64) -> String {
    format!("lane{} {}", if mask.is_power_of_two() { "" } else { "s" }, lane_ranges(mask))
}

/// Each different value with the mask of the lanes that have it, in the order of their first lanes.
pub fn fold_lanes<T: PartialEq>(values: impl IntoIterator<Item = (u8, T)>) -> Vec<(u64, T)> {
    let mut folded: Vec<(u64, T)> = Vec::new();
    for (lane, value) in values {
        match folded.iter_mut().find(|(_, other)| *other == value) {
            Some((mask, _)) => *mask |= 1 << lane,
            None => folded.push((1 << lane, value)),
        }
    }
    folded
}

/// Decimal, or hexadecimal after `0x`.
pub fn parse_number(text: &str) -> Result<u64> {
    match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    }
    .map_err(|_| Error::Input(format!("`{}` is not a number: write 42 or 0x2a", printable(text))))
}

/// Text from a file with its control characters spelled out, so that it cannot drive a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    text.chars()
        .map(|c| if c.is_control() { c.escape_default().to_string() } else { c.to_string() })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_fold_into_ranges() {
        assert_eq!(lane_ranges(0b1_0000_1111), "0-3,8");
        assert_eq!(lane_ranges(u64::MAX), "0-63");
        assert_eq!(lane_ranges(0), "");
    }

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("é\x1b[2J\n"), "é\\u{1b}[2J\\n");
    }
}
