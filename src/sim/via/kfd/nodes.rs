//! The debugger's files: `/dev/kfd`, its pipe, and the process's folder in `/proc`.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use super::machine::{DEBUGGER, Node, SimulatedHost};
use super::tracee::{self, Stage};
use crate::model::Address;
use crate::os::intercept::Entry;
use crate::os::kfd::{self, DeviceEntry};
use crate::os::{Errno, Fd, Pointee, ProcessCall, Ptrace, Reply, SysResult};
use crate::sim::kmd::Client;
use crate::sim::via::front::{Driver, PID};

/// Where in the debugger's memory an ioctl's buffer lies.
const POINTEE: u64 = 0x1_0000;

impl SimulatedHost {
    /// `/proc/PID/mem`, which reaches VRAM too.
    fn read_memory(&mut self, address: u64, length: usize) -> SysResult<Vec<u8>> {
        if !self.tracee.has_memory() {
            return Ok(Vec::new());
        }
        let mut bytes = self.tracee.memory.at(address, length);
        if bytes.is_empty() {
            bytes.resize(length, 0);
            let length = self.device().read(Address::global(address), &mut bytes);
            bytes.truncate(length);
        }
        if bytes.is_empty() && length > 0 { Err(Errno::EIO) } else { Ok(bytes) }
    }

    fn write_memory(&mut self, address: u64, bytes: &[u8]) -> SysResult<usize> {
        let old = self.read_memory(address, bytes.len())?;
        let bytes = &bytes[..old.len()];
        if !bytes.is_empty() && self.tracee.memory.write(address, bytes).is_err() {
            self.device().write(Address::global(address), bytes).map_err(|_| Errno::EIO)?;
            if let Ok(word) = old.try_into() {
                self.overwritten.entry(address).or_insert(u32::from_le_bytes(word));
            }
        }
        Ok(bytes.len())
    }

    /// The checks of `kfd_ioctl_set_debug_trap`.
    fn check_target(&self, call: kfd::DbgTrap) -> SysResult<()> {
        if call.pid != PID as u32 || !self.tracee.has_memory() {
            return Err(Errno::ESRCH);
        }
        self.tracee.is_traced().then_some(()).ok_or(Errno::EPERM)
    }
}

impl Driver for SimulatedHost {
    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let topology =
            self.rocr.driver.topology.files().into_iter().filter_map(|(path, entry)| match entry {
                Entry::Text(text) if path.starts_with("/sys/class/kfd") => {
                    Some((path.display().to_string(), text))
                }
                _ => None,
            });
        let threads = tracee::THREADS.map(|tid| (format!("/proc/{PID}/task/{tid}/comm"), "rocm".into()));
        let yama = ("/proc/sys/kernel/yama/ptrace_scope".into(), "1\n".into());
        topology.chain(threads).chain([yama]).map(|(path, text)| (path, text.into_bytes())).collect()
    }

    fn open(&mut self, fd: Fd, path: &str) -> SysResult<()> {
        let node = match path.strip_prefix(&format!("/proc/{PID}/")) {
            None if path == "/dev/kfd" => Node::Kfd,
            Some(_) if !self.tracee.has_memory() => return Err(Errno::ESRCH),
            Some("mem") => Node::Memory,
            Some(file) if file.strip_prefix("root") == Some(tracee::PROGRAM) => Node::CodeObject,
            _ => return Err(Errno::ENOENT),
        };
        self.nodes.insert(fd, node);
        Ok(())
    }

    fn close(&mut self, fd: Fd) {
        self.nodes.remove(&fd);
    }

    fn read(&mut self, fd: Fd, offset: Option<u64>, length: usize) -> SysResult<Vec<u8>> {
        match (self.nodes[&fd], offset) {
            (Node::Memory, Some(address)) => self.read_memory(address, length),
            (Node::CodeObject, Some(offset)) => {
                let program = [&[0; tracee::CODE_OFFSET][..], &self.code.elf, b"more"].concat();
                Ok(program.into_iter().skip(offset as usize).take(length).collect())
            }
            (Node::Pipe, None) => match self.debugger.pipe.0.swap(0, Relaxed) {
                0 => Err(Errno::EAGAIN),
                waiting => Ok(vec![b'.'; waiting.min(length)]),
            },
            _ => Err(Errno::EINVAL),
        }
    }

    fn write(&mut self, fd: Fd, offset: u64, bytes: &[u8]) -> SysResult<usize> {
        match self.nodes[&fd] {
            Node::Memory => self.write_memory(offset, bytes),
            _ => Err(Errno::EINVAL),
        }
    }

    fn ioctl(
        &mut self,
        fd: Fd,
        request: u32,
        argument: &mut [u8],
        pointee: Option<&mut Pointee>,
    ) -> SysResult<i64> {
        if self.nodes[&fd] != Node::Kfd {
            return Err(Errno::ENOTTY);
        }
        let trap = bytemuck::try_pod_read_unaligned::<kfd::DbgTrap>(argument).ok();
        trap.map(|call| self.check_target(call)).transpose()?;
        if let Some(Pointee { at, bytes }) = pointee.as_deref() {
            argument[*at..][..8].copy_from_slice(&POINTEE.to_le_bytes());
            self.debugger.map(POINTEE, bytes.clone(), false);
        }
        let result = self.rocr.driver.ioctl(DEBUGGER, request, argument, Duration::ZERO)?;
        if let Some(Pointee { at, bytes }) = pointee {
            argument[*at..][..8].fill(0);
            self.debugger.read(POINTEE, bytes)?;
            if self.setup.second_gpu.is_some() && trap.is_some_and(|call| call.op == kfd::GET_DEVICE_SNAPSHOT)
            {
                let second = &mut bytes[size_of::<DeviceEntry>()..][..size_of::<DeviceEntry>()];
                let mut entry: DeviceEntry = bytemuck::pod_read_unaligned(second);
                (entry.gfx_target_version, entry.simd_count) =
                    (entry.gfx_target_version + 1, 2 * entry.simd_count);
                second.copy_from_slice(bytemuck::bytes_of(&entry));
            }
        }
        if let Poll::Ready(value) = result { Ok(value) } else { Err(Errno::EINTR) }
    }

    fn pipe(&mut self, read: Fd, write: Fd) -> SysResult<()> {
        self.nodes.extend([(read, Node::Pipe), (write, Node::Pipe)]);
        Ok(())
    }

    fn process(&mut self, call: &ProcessCall) -> SysResult<Reply> {
        match call {
            ProcessCall::Spawn { .. } => return Ok(self.tracee.spawn(&self.code)),
            // It was not launched by the debugger, so it has been running.
            ProcessCall::Ptrace(PID, Ptrace::Seize { .. }) if self.tracee.stage == Stage::Unborn => {
                self.start()
            }
            _ => {}
        }
        self.tracee.call(call)
    }

    fn elapse(&mut self, _time: Duration) {
        self.take_turn();
    }

    fn left_behind(&mut self) -> Vec<String> {
        self.changes()
    }
}
