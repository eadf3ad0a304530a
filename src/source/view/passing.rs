//! Moves a parameter or a result between VGPRs and the x86-64 registers in which a client expects it.

use super::window;
use crate::model::Focus;
use crate::source::dwarf::carrier::Carrier;
use crate::source::dwarf::{Part, Passed};
use crate::source::expression::extend;

/// A value's bytes, with room for a pointer to be widened and for whole registers to be copied.
pub fn blank(passed: &Passed) -> Vec<u8> {
    vec![0; passed.bytes.next_multiple_of(32).max(32)]
}

/// The value as the client sees it. `vgpr` gives the lane's dword of each register that it came in.
pub fn from_vgprs(passed: &Passed, focus: Focus, mut vgpr: impl FnMut(u8) -> Option<u32>) -> Option<Vec<u8>> {
    let mut value = blank(passed);
    for (number, part) in (0..=u8::MAX).zip(passed.vgprs.as_ref()?) {
        value
            .get_mut(part.offset..part.offset + part.bytes)?
            .copy_from_slice(&vgpr(number)?.to_le_bytes()[..part.bytes]);
    }
    for &(offset, pointee) in &passed.pointers {
        let pointer = value.get_mut(offset as usize..)?.first_chunk_mut()?;
        *pointer = window::from_pointer(u64::from_le_bytes(*pointer), pointee, focus).to_le_bytes();
    }
    Some(value)
}

/// The dwords that hold a value whose pointers are the program's already. `None` if it goes in memory.
pub fn to_vgprs(passed: &Passed, value: &[u8]) -> Option<Vec<u32>> {
    let dword = |part: &Part| {
        let bits = value
            .get(part.offset..part.offset + part.bytes)?
            .iter()
            .rev()
            .fold(0, |all, &it| all << 8 | u64::from(it));
        Some(extend(bits, part.bytes as u64, part.is_signed) as u32)
    };
    passed.vgprs.as_ref()?.iter().map(dword).collect()
}

/// The register of each eight bytes of a result. Empty if rax holds its address.
pub fn result_carriers(passed: &Passed) -> Vec<Carrier> {
    let (mut integers, mut floats) = ([Carrier::Rax, Carrier::Rdx].into_iter(), (0..).map(Carrier::Xmm));
    let next = |&is_sse: &bool| if is_sse { floats.next() } else { integers.next() };
    passed.is_sse.iter().flatten().filter_map(next).collect()
}
