//! The traps that a debugger has planted. The machine takes them out to make checkpoints and to replay.

use rustc_hash::FxHashMap;

use super::machine::Machine;
use crate::amdgpu::trap::BREAKPOINT;
use crate::model::{Address, Result};

#[derive(Default)]
pub struct Breakpoints {
    /// At each address, whichever of the trap and the program's word is not in memory now.
    words: FxHashMap<u64, u32>,
    lifted: bool,
}

impl Breakpoints {
    pub fn is_planted_at(&self, address: u64) -> bool {
        !self.lifted && self.words.contains_key(&address)
    }
}

impl Machine {
    /// Plants a breakpoint, or lifts one. Neither shows in a checkpoint, and its trap takes no tick.
    pub fn patch(&mut self, address: u64, word: u32) -> Result<()> {
        self.check_writable(Address::global(address), 4)?;
        self.plant(true);
        let old = self.swap_word(address, word);
        if word == self.dispatcher.abi.s_trap(BREAKPOINT) {
            self.breakpoints.words.entry(address).or_insert(old);
        } else {
            self.breakpoints.words.remove(&address);
        }
        Ok(())
    }

    /// Puts the traps of all breakpoints into memory, or the program's words back.
    pub fn plant(&mut self, planted: bool) {
        if std::mem::replace(&mut self.breakpoints.lifted, !planted) == planted {
            for (address, word) in std::mem::take(&mut self.breakpoints.words) {
                let other = self.swap_word(address, word);
                self.breakpoints.words.insert(address, other);
            }
        }
    }

    fn swap_word(&mut self, address: u64, word: u32) -> u32 {
        let mut old = [0; 4];
        self.memory().read(address, &mut old);
        self.write_global(address, &word.to_le_bytes());
        u32::from_le_bytes(old)
    }
}
