//! A process, as the driver sees it.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use bytemuck::Pod;

use crate::os::{Errno, SysResult};
use crate::sim::memory::Name;

/// The most elements of an array that an ioctl may point to.
const MAX_ARRAY: u32 = 1 << 16;

/// The device and the number that identify a file.
pub type Inode = (u64, u64);

/// A process that has opened the driver. An access to its memory is whole, or gives `EFAULT`.
pub trait Client: Send + Sync {
    fn read(&self, address: u64, buffer: &mut [u8]) -> SysResult<()>;

    fn write(&self, address: u64, bytes: &[u8]) -> SysResult<()>;

    /// False once the process has ended, or has replaced its program.
    fn exists(&self) -> bool;

    /// Whether one of its descriptors is of this file.
    fn has_open(&self, descriptor: i32, file: &File) -> bool;

    /// The file that one of its descriptors is of.
    fn inode(&self, _descriptor: i32) -> Option<Inode> {
        None
    }

    /// Whether the program has other processes, any of which could be a debugger.
    fn has_other_processes(&self) -> bool {
        false
    }

    /// Its working directory.
    fn directory(&self) -> PathBuf {
        PathBuf::new()
    }

    /// Whether a thread waits for something other than the GPU or another thread, such as input or a timer.
    fn awaits_other_things(&self) -> bool;

    /// The process `pid`, or `EPERM` if this one does not trace it.
    fn tracee(&self, pid: i32) -> SysResult<Arc<dyn Client>>;

    /// Names a call that it has made to its runtime. `frames` are the return addresses, innermost first.
    fn name_call(&self, frames: &[u64]) -> Name;

    /// The pipe of one of its descriptors. A write to it never blocks.
    fn pipe(&self, descriptor: i32) -> SysResult<Box<dyn Write + Send>>;
}

pub fn read_array<T: Pod>(client: &dyn Client, address: u64, count: u32) -> SysResult<Vec<T>> {
    let mut array =
        vec![T::zeroed(); Some(count).filter(|&count| count <= MAX_ARRAY).ok_or(Errno::ENOMEM)? as usize];
    client.read(address, bytemuck::cast_slice_mut(&mut array)).map(|()| array)
}

/// Calls `handler` on an ioctl's argument. As in Linux, fields that an older caller lacks are zero, and those that
/// a newer one adds are left alone.
pub fn with_argument<T: Pod, R>(argument: &mut [u8], handler: impl FnOnce(&mut T) -> R) -> R {
    let (mut value, length) = (T::zeroed(), argument.len().min(size_of::<T>()));
    bytemuck::bytes_of_mut(&mut value)[..length].copy_from_slice(&argument[..length]);
    let result = handler(&mut value);
    argument[..length].copy_from_slice(&bytemuck::bytes_of(&value)[..length]);
    result
}
