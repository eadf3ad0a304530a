//! The memory of another process.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;

/// Stays bound to the address space that it was opened on: after `execve`, or the reuse of a pid, it reaches
/// nothing.
pub struct AddressSpace(File);

impl AddressSpace {
    pub fn open(thread: i32) -> Result<Self, Errno> {
        let file = File::options().read(true).write(true).open(format!("/proc/{thread}/mem"));
        file.map(Self).map_err(|_| Errno::EACCES)
    }

    pub fn read(&self, address: u64, buffer: &mut [u8]) -> Result<(), Errno> {
        self.0.read_exact_at(buffer, address).map_err(|_| Errno::EFAULT)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        self.0.write_all_at(bytes, address).map_err(|_| Errno::EFAULT)
    }

    /// An unmapped address gives an error. Only an address space that has gone gives an empty read.
    pub fn exists(&self) -> bool {
        !matches!(self.0.read_at(&mut [0], 0), Ok(0))
    }
}
