//! The debugfs nodes that the processes of a real program have open.

use std::io::PipeReader;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::kmd::debugfs::{NODES, Node};
use super::kmd::{Driver, Inode};
use crate::os::intercept::{Caller, Transfer};
use crate::os::{Errno, SysResult};

/// A longer transfer is cut short.
const MAX_BYTES: usize = 1 << 20;

/// Each process's descriptor is of a pipe, whose other end tells us when it has been closed.
#[derive(Default)]
pub struct OpenNodes(Vec<(Inode, PipeReader, Node)>);

impl OpenNodes {
    pub fn open(&mut self, caller: Caller, index: usize) {
        let pipe = std::io::pipe()
            .ok()
            .and_then(|(ours, theirs)| Some((nix::sys::stat::fstat(&ours).ok()?, ours, theirs)));
        let Some((status, ours, theirs)) = pipe else { return caller.answer(Err(Errno::ENFILE)) };
        self.0.push(((status.st_dev, status.st_ino), ours, NODES[index].1));
        caller.give_served(theirs);
    }

    /// Forgets those that have been closed, and returns whether any is left.
    pub fn any(&mut self) -> bool {
        self.0.retain(|(_, ours, _)| {
            poll(&mut [PollFd::new(ours.as_fd(), PollFlags::empty())], PollTimeout::ZERO) != Ok(1)
        });
        !self.0.is_empty()
    }

    pub fn find(&mut self, caller: &Caller, descriptor: i32) -> Option<&mut Node> {
        let inode = self.0.first().and_then(|_| caller.inode(descriptor))?;
        self.0.iter_mut().find(|(own, ..)| *own == inode).map(|(.., node)| node)
    }
}

pub fn ioctl(node: &mut Node, caller: &Caller, request: u32, address: u64) -> SysResult<i64> {
    let mut argument = vec![0; request as usize >> 16 & 0x3fff];
    caller.address_space()?.read(address, &mut argument)?;
    node.ioctl(request, &argument).map(|()| 0)
}

pub fn transfer(node: Node, caller: &Caller, transfer: &Transfer, driver: &mut Driver) -> SysResult<i64> {
    let (memory, offset, length) = (caller.address_space()?, transfer.offset, transfer.length.min(MAX_BYTES));
    if transfer.writes {
        let mut bytes = vec![0; length];
        memory.read(transfer.buffer, &mut bytes)?;
        return driver
            .with_debugfs(|debugfs, device| debugfs.write(device, node, offset, &bytes))
            .map(|done| done as i64);
    }
    let bytes = driver.with_debugfs(|debugfs, device| debugfs.read(device, node, offset, length))?;
    memory.write(transfer.buffer, &bytes).map(|()| bytes.len() as i64)
}
