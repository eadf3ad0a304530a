//! The places that commands take: registers, and addresses in each memory.

use crate::control::Debugger;
use crate::model::{Address, Error, Focus, Location, Result, Scalar, Space, Storage, parse_number};

pub const NEEDS_WAVE: &str = "this needs a wave: select a thread, or see `monitor waves`";

pub fn needed<T>(of_wave: Option<T>) -> Result<T> {
    of_wave.ok_or_else(|| Error::Refused(NEEDS_WAVE.into()))
}

/// The file's letter and the first and last number of `v3` or `s[4:7]`.
pub fn registers_named(name: &str) -> Option<(&str, u8, u8)> {
    let (file, numbers) = name.trim_start_matches('$').split_at_checked(1)?;
    let numbers = numbers.strip_prefix('[').map_or(Some(numbers), |inner| inner.strip_suffix(']'))?;
    let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
    ["v", "a", "s"].contains(&file).then_some((file, first.parse().ok()?, last.parse().ok()?))
}

/// What `Location` prints for registers, or `v3[7]` for lane 7.
pub fn register(name: &str, lane: u8) -> Option<Location> {
    let name = name.trim_start_matches('$');
    let in_lane =
        name.strip_suffix(']').and_then(|rest| rest.rsplit_once('[')).filter(|(name, _)| name.len() > 1);
    let (name, lane) = match in_lane {
        Some((name, lane)) => (name, lane.parse().ok().filter(|&lane| lane < 64)?),
        None => (name, lane),
    };
    let (name, part) = name.split_once('.').unwrap_or((name, ""));
    let special = |register, dword: u64, bytes| Location {
        storage: Storage::Special(register),
        offset: 4 * dword,
        bytes,
    };
    let whole = match name {
        "m0" => special(Scalar::M0, 0, 4),
        "vcc" => special(Scalar::Vcc, 0, 8),
        "vcc_lo" | "vcc_hi" => special(Scalar::Vcc, (name == "vcc_hi").into(), 4),
        "exec" => special(Scalar::Exec, 0, 8),
        "exec_lo" | "exec_hi" => special(Scalar::Exec, (name == "exec_hi").into(), 4),
        _ => {
            let (file, first, last) = registers_named(name)?;
            let storage = match file {
                "v" => Storage::Vgprs(lane),
                "a" => Storage::Agprs(lane),
                _ => Storage::Sgprs,
            };
            Location {
                storage,
                offset: 4 * u64::from(first),
                bytes: 4 * (u32::from(last.checked_sub(first)?) + 1),
            }
        }
    };
    Some(match part.as_bytes() {
        // gdb's views of a register.
        [] | b"f" | b"i" | b"u" => whole,
        b"l" => whole.part(0..2),
        b"h" => whole.part(2..4),
        [b'b', byte @ b'0'..=b'3'] => whole.part(u32::from(byte - b'0')..u32::from(byte - b'0') + 1),
        _ => return None,
    })
}

/// `local#OFFSET`, `private#OFFSET`, or a client's address, which is given as a global one.
pub fn address(place: &str, focus: Option<Focus>) -> Result<Address> {
    let (space, offset) = match place.split_once('#') {
        Some(("local", offset)) => (Space::Lds(needed(focus)?.wave), offset),
        Some(("private", offset)) => (needed(focus).map(|it| Space::Private(it.wave, it.lane))?, offset),
        _ => (Space::Global, place),
    };
    Ok(Address { space, offset: parse_number(offset)? })
}

/// As many of `count` bytes as can be read from what `address` gave, and where they are on the GPU.
pub fn read(
    debugger: &mut Debugger,
    focus: Option<Focus>,
    start: Address,
    count: usize,
) -> Result<(Address, Vec<u8>)> {
    if start.space != Space::Global {
        return Ok((start, debugger.gpu().read_up_to(start, count)?));
    }
    // It may be a client's address for a variable, or for LDS or private memory.
    let mut bytes = vec![0; count];
    let length = debugger.read(focus, start.offset, &mut bytes)?;
    bytes.truncate(length);
    Ok((debugger.resolve(focus, start.offset).map_or(start, |(address, _)| address), bytes))
}
