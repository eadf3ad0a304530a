//! A wave as a debugger that knows no amdgcn sees it: symbol files, carrier registers and one flat memory.

use std::path::{Path, PathBuf};

use crate::gpu::Inspect;
use crate::model::{Address, Error, Focus, Result, Space};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    Gdb,
    Lldb,
}

/// A symbol file that we wrote.
pub struct Library {
    pub path: PathBuf,
    pub load_bias: u64,
    /// Where its first segment is in the client's memory.
    pub address: u64,
}

/// The x86-64 registers that the symbol files' DWARF is based on. The others are unavailable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carrier {
    Rax,
    Rbx,
    Rbp,
    Rsp,
    R12,
}

impl Carrier {
    pub const ALL: [Self; 5] = [Self::Rax, Self::Rbx, Self::Rbp, Self::Rsp, Self::R12];
}

/// The PC of the placeholder thread: the function `no_waves` of the main symbol file.
pub const NO_WAVES: u64 = 0x1000;
/// The function `kernel_end` of the main symbol file. A breakpoint in it stops before the program exits.
pub const KERNEL_END: std::ops::Range<u64> = 0x1010..0x1020;

pub struct View {
    main: Library,
}

impl View {
    /// Its files go into `directory`.
    pub fn new(_client: Client, directory: &Path) -> Result<Self> {
        Ok(Self { main: Library { path: directory.join("wavestub"), load_bias: 0, address: 0 } })
    }

    /// Writes symbol files for new code. Returns whether `libraries` changed. Cheap when nothing did.
    pub fn sync(&mut self, _gpu: &mut dyn Inspect) -> Result<bool> {
        Ok(false)
    }

    /// The tiny executable that the placeholder thread is parked in.
    pub fn main(&self) -> &Library {
        &self.main
    }

    pub fn libraries(&self) -> &[Library] {
        &[]
    }

    /// Waves have moved or were written to.
    pub fn invalidate(&mut self) {}

    /// `focus` is `None` on the placeholder thread, here and below.
    pub fn carrier(
        &mut self,
        _gpu: &mut dyn Inspect,
        _focus: Option<Focus>,
        register: Carrier,
    ) -> Option<u64> {
        (register == Carrier::Rsp).then_some(1 << 62)
    }

    /// Reads the client's flat memory: GPUVM, or a window on registers, LDS, scratch or the call stack.
    pub fn read(
        &mut self,
        gpu: &mut dyn Inspect,
        _focus: Option<Focus>,
        address: u64,
        buffer: &mut [u8],
    ) -> Result<usize> {
        gpu.read(Address::global(address), buffer)
    }

    pub fn write(
        &mut self,
        gpu: &mut dyn Inspect,
        _focus: Option<Focus>,
        address: u64,
        bytes: &[u8],
    ) -> Result<()> {
        let execute = gpu.execute().ok_or_else(|| Error::Refused("a dump cannot be changed".into()))?;
        execute.write(Address::global(address), bytes)
    }

    /// The GPU memory behind a flat address, for a watchpoint. `None` for a window on registers.
    pub fn resolve(
        &mut self,
        _gpu: &mut dyn Inspect,
        _focus: Option<Focus>,
        address: u64,
    ) -> Option<Address> {
        Some(Address::global(address))
    }

    /// The inverse of `resolve`.
    pub fn flat(address: Address) -> u64 {
        address.offset
    }
}
