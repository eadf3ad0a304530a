//! Reads, writes and ioctls of the nodes.

use super::gpu::Debugfs;
use crate::os::{Errno, SysResult};
use crate::sim::device::Device;

/// An open file.
#[derive(Clone, Copy)]
pub enum Node {
    Config,
    GfxOff,
    /// Each with the argument of its last SET_STATE.
    Registers([u32; 11]),
    Waves([u32; 9]),
    Memory {
        system: bool,
    },
}

/// The files in a card's folder, as they are when opened.
pub const NODES: [(&str, Node); 6] = [
    ("amdgpu_gca_config", Node::Config),
    ("amdgpu_gfxoff", Node::GfxOff),
    ("amdgpu_regs2", Node::Registers([0; 11])),
    ("amdgpu_gprwave", Node::Waves([0; 9])),
    ("amdgpu_vram", Node::Memory { system: false }),
    ("amdgpu_iomem", Node::Memory { system: true }),
];

impl Node {
    pub fn ioctl(&mut self, request: u32, argument: &[u8]) -> SysResult<()> {
        let is = |number: u32, dwords: u32| request == 3 << 30 | dwords << 18 | 0x20 << 8 | number;
        match self {
            Self::Registers(state) if is(1, 11) => {
                *state = bytemuck::try_pod_read_unaligned(argument).map_err(|_| Errno::EINVAL)?;
            }
            Self::Waves(state) if is(0, 9) => {
                *state = bytemuck::try_pod_read_unaligned(argument).map_err(|_| Errno::EFAULT)?;
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(())
    }
}

impl Debugfs {
    pub fn read(&mut self, device: &Device, node: Node, offset: u64, length: usize) -> SysResult<Vec<u8>> {
        let bytes = |dwords: Vec<u32>| bytemuck::cast_slice(&dwords).to_vec();
        match node {
            Node::Memory { system } => self.read_memory(device, system, offset, length),
            _ if !(offset | length as u64).is_multiple_of(4) => Err(Errno::EINVAL),
            Node::Config => Ok(self.config().into_iter().skip(offset as usize).take(length).collect()),
            Node::Registers(state) => {
                self.read_registers(device, state, offset as u32 / 4, length / 4).map(bytes)
            }
            Node::Waves(state) => self.read_wave(device, state, offset as u32, length / 4).map(bytes),
            Node::GfxOff => Err(Errno::EINVAL),
        }
    }

    pub fn write(&mut self, device: &mut Device, node: Node, offset: u64, bytes: &[u8]) -> SysResult<usize> {
        let dwords: Vec<u32> = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        match node {
            Node::Memory { system } => return self.write_memory(device, system, offset, bytes),
            _ if !(offset | bytes.len() as u64).is_multiple_of(4) => return Err(Errno::EINVAL),
            Node::Registers(state) => self.write_registers(device, state, offset as u32 / 4, &dwords)?,
            Node::GfxOff => {
                for allow in dwords {
                    match self.gfxoff_holds.checked_add_signed(if allow == 0 { 1 } else { -1 }) {
                        Some(holds) => self.gfxoff_holds = holds,
                        None => self.offend("a GFXOFF hold given back that was never taken"),
                    }
                }
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(bytes.len())
    }
}
