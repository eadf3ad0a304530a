//! A client's reads and writes. `focus` is `None` on a thread that is no wave.

use super::code::execute;
use super::debugger::Debugger;
use super::host::gpu_reaches;
use crate::model::{Address, Focus, Lanes, Result, Scalar, Vector, WaveId};
use crate::source::view::{View, WINDOWS};
use crate::target::{Execute, Inspect};

impl Debugger {
    /// Lends out the view together with the GPU that it shows.
    pub fn with_view<T>(&mut self, read: impl FnOnce(&mut View, &mut dyn Inspect) -> T) -> T {
        read(&mut self.view, &mut *self.gpu)
    }

    /// Whether waves can be changed and run, unlike a dump's.
    pub fn can_execute(&mut self) -> bool {
        self.gpu.execute().is_some()
    }

    /// Fills a prefix of `buffer` from the client's flat memory, and returns its length. The host's memory
    /// fills the gaps in the GPU's.
    pub fn read(&mut self, focus: Option<Focus>, address: u64, buffer: &mut [u8]) -> Result<usize> {
        match (self.view.read(&mut *self.gpu, focus, address, buffer)?, self.host_threads()) {
            (0, Some(host)) => Ok(host.read(address, buffer)),
            (length, _) => Ok(length),
        }
    }

    pub fn write(&mut self, focus: Option<Focus>, address: u64, bytes: &[u8]) -> Result<()> {
        let on_host = self.host.is_some()
            && !WINDOWS.contains(&address)
            && !gpu_reaches(&mut *self.gpu, Address::global(address));
        if let Some(host) = self.host_threads().filter(|_| on_host) {
            return host.write(address, bytes);
        }
        self.view.write(&mut *self.gpu, focus, address, bytes)
    }

    /// The GPU memory behind a flat address, and the most bytes that a watchpoint there can have.
    pub fn resolve(&mut self, focus: Option<Focus>, address: u64) -> Option<(Address, u64)> {
        self.view.resolve(&mut *self.gpu, focus, address)
    }

    pub fn write_scalar(&mut self, wave: WaveId, register: Scalar, value: u64) -> Result<()> {
        self.edit()?.write_scalar(wave, register, value)
    }

    pub fn write_vector(&mut self, wave: WaveId, register: Vector, lanes: &Lanes) -> Result<()> {
        self.edit()?.write_vector(wave, register, lanes)
    }

    fn edit(&mut self) -> Result<&mut dyn Execute> {
        self.view.invalidate();
        execute(&mut *self.gpu)
    }
}
