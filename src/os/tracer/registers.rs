//! A stopped thread's x86-64 registers, in the layouts of `<sys/user.h>`.

use std::ops::Range;

use nix::libc::{NT_PRFPREG, NT_PRSTATUS};

use crate::model::{Error, Result, Watch, WatchKind};
use crate::os::{Call, ProcessCall, Ptrace, Sys, SysResult};

/// Offsets in `struct user`.
pub const ORIG_RAX: usize = 15 * 8;
pub const RIP: usize = 16 * 8;
pub const RSP: usize = 19 * 8;
const DEBUG_REGISTERS: usize = 848;

/// The word of `user_regs_struct` for each of gdb's first numbers: rax to r15, rip, eflags and the segments.
const WORDS: [usize; 24] =
    [10, 5, 11, 12, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16, 18, 17, 20, 23, 24, 25, 26];

/// The register set that holds gdb's register `number`, and its bytes there. FXSAVE has no full tag word.
pub fn place(number: usize) -> Option<(i32, Range<usize>)> {
    let (set, start, bytes) = match number {
        0..24 => (NT_PRSTATUS, 8 * WORDS[number], if number <= 16 { 8 } else { 4 }),
        24..32 => (NT_PRFPREG, 32 + 16 * (number - 24), 10),
        32 => (NT_PRFPREG, 0, 2),
        33 => (NT_PRFPREG, 2, 2),
        40..56 => (NT_PRFPREG, 160 + 16 * (number - 40), 16),
        56 => (NT_PRFPREG, 24, 4),
        _ => return None,
    };
    Some((set, start..start + bytes))
}

pub fn read_set(sys: &Sys, thread: i32, set: i32) -> SysResult<Vec<u8>> {
    Ok(sys.call(&Call::Process(ProcessCall::ReadRegisters { thread, set }))?.bytes)
}

pub fn peek(sys: &Sys, thread: i32, offset: usize) -> SysResult<u64> {
    Ok(sys.ptrace(thread, Ptrace::PeekUser { offset })? as u64)
}

pub fn poke(sys: &Sys, thread: i32, offset: usize, value: u64) -> SysResult<()> {
    sys.ptrace(thread, Ptrace::PokeUser { offset, value }).map(drop)
}

/// What DR0 to DR3 watch: each an aligned range of 1, 2, 4 or 8 bytes, and whether reads count too.
#[derive(Clone, Default, PartialEq)]
pub struct DebugRegisters(Vec<(u64, u64, bool)>);

impl DebugRegisters {
    /// On an error nothing is added.
    pub fn add(&mut self, watch: &Watch) -> Result<()> {
        let (mut slots, mut at) = (self.0.clone(), watch.address.offset);
        let end = at + watch.bytes;
        while at < end {
            let bytes = 1 << at.trailing_zeros().min((end - at).ilog2()).min(3);
            slots.push((at, bytes, watch.kind != WatchKind::Write));
            at += bytes;
            if slots.len() > 4 {
                return Err(Error::Refused("the CPU watches at most four aligned words".into()));
            }
        }
        self.0 = slots;
        Ok(())
    }

    pub fn load(&self, sys: &Sys, thread: i32) -> SysResult<()> {
        let set = |number: usize, value| poke(sys, thread, DEBUG_REGISTERS + 8 * number, value);
        set(7, 0)?;
        let mut control = 0;
        for (slot, &(address, bytes, reads)) in self.0.iter().enumerate() {
            set(slot, address)?;
            // DR7's enable bit, and its R/W and LEN fields (Intel SDM volume 3, "Debug Control Register").
            let length = [0b00, 0b01, 0b11, 0b10][bytes.ilog2() as usize];
            control |= 1 << (2 * slot) | (length << 2 | if reads { 0b11 } else { 0b01 }) << (16 + 4 * slot);
        }
        set(7, control)
    }

    /// The address whose watch made the thread trap, if one did. Clears the record of it.
    pub fn take_hit(&self, sys: &Sys, thread: i32) -> SysResult<Option<u64>> {
        if self.0.is_empty() {
            return Ok(None);
        }
        let status = peek(sys, thread, DEBUG_REGISTERS + 8 * 6)?;
        poke(sys, thread, DEBUG_REGISTERS + 8 * 6, 0)?;
        Ok(self.0.get(status.trailing_zeros() as usize).map(|slot| slot.0))
    }
}
