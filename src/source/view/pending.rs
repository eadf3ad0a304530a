//! What gdb has written to set up a call. None of it reaches the wave.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::passing;
use super::window::Window;
use crate::model::Focus;
use crate::source::dwarf::Passed;
use crate::source::dwarf::carrier::Carrier;

pub struct PendingCall {
    pub focus: Focus,
    pub registers: FxHashMap<Carrier, u128>,
    pub pc: Option<u64>,
    /// The stack window, and the part of it that gdb has written.
    pub stack: Vec<u8>,
    pub written: Range<usize>,
    /// Once the function has returned, its result.
    pub result: Option<Option<(Passed, Vec<u8>)>>,
}

impl PendingCall {
    pub fn number(&self, register: Carrier) -> u64 {
        self.registers.get(&register).copied().unwrap_or(0) as u64
    }

    pub fn stack_offset(&self, address: u64) -> Option<usize> {
        let Window::Stack { offset, .. } = Window::at(address, None)? else { return None };
        Some(offset as usize)
    }

    /// The bytes of each argument, from where gdb has put them.
    pub fn arguments(&self, parameters: &[Passed], result: Option<&Passed>) -> Option<Vec<Vec<u8>>> {
        use Carrier::*;
        let has_result_address = result.is_some_and(|result| result.is_sse.is_none());
        let mut integers = [Rdi, Rsi, Rdx, Rcx, R8, R9].into_iter().skip(has_result_address.into());
        let (mut floats, mut next) = ((0..8).map(Xmm), self.stack_offset(self.number(Rsp))? + 8);
        let mut argument = |passed: &Passed| {
            let (mut value, count) =
                (passing::blank(passed), |all: &[bool], kind| all.iter().filter(|it| **it == kind).count());
            match passed
                .is_sse
                .as_deref()
                .filter(|it| count(it, true) <= floats.len() && count(it, false) <= integers.len())
            {
                Some(is_sse) => {
                    for (eightbyte, &is_sse) in value.chunks_mut(8).zip(is_sse) {
                        let register = if is_sse { floats.next() } else { integers.next() };
                        eightbyte.copy_from_slice(&self.number(register?).to_le_bytes());
                    }
                }
                None => {
                    let bytes = passed.bytes.next_multiple_of(8);
                    value[..bytes].copy_from_slice(self.stack.get(next..next + bytes)?);
                    next += bytes;
                }
            }
            Some(value)
        };
        parameters.iter().map(&mut argument).collect()
    }
}
