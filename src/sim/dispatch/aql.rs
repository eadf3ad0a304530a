//! What the command processor makes of an AQL dispatch packet.
//!
//! The source is "Initial Kernel Execution State" in LLVM's "User Guide for AMDGPU Backend".

use bytemuck::{Pod, Zeroable};

use crate::amdgpu::buffer::{ADD_TID_ENABLE, SWIZZLE_ENABLE};
use crate::amdgpu::object::{Descriptor, PRELOAD_HEADER_BYTES, Property};
use crate::model::{ComputeRegisters, Error, Packet, Result, Scratch, canonical};
use crate::sim::memory::Memory;

/// `hsa_kernel_dispatch_packet_t`.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct DispatchPacket {
    pub header: u16,
    /// How many axes the grid has.
    pub setup: u16,
    pub workgroup_size: [u16; 3],
    pub reserved0: u16,
    /// In work-items.
    pub grid_size: [u32; 3],
    pub private_segment_size: u32,
    pub group_segment_size: u32,
    /// The address of the kernel's descriptor.
    pub kernel_object: u64,
    pub kernarg_address: u64,
    pub reserved2: u64,
    pub completion_signal: u64,
}

/// Where a packet is, and what its queue adds to it.
pub struct Context {
    pub address: u64,
    /// In the ring.
    pub index: u32,
    /// The queue's read index.
    pub dispatch_id: u64,
    /// The address of the `amd_queue_t`.
    pub queue: u64,
    pub scratch: Scratch,
}

impl DispatchPacket {
    /// HSA_PACKET_TYPE_KERNEL_DISPATCH, with acquire and release fences of system scope.
    pub const HEADER: u16 = 2 | 2 << 9 | 2 << 11;

    pub fn read(memory: &Memory, address: u64) -> Result<Self> {
        read(memory, address, "dispatch packet")
    }

    pub fn descriptor(&self, memory: &Memory) -> Result<Descriptor> {
        read(memory, self.kernel_object, "kernel descriptor")
    }

    pub fn registers(&self, memory: &Memory, context: &Context) -> Result<ComputeRegisters> {
        let descriptor = self.descriptor(memory)?;
        let (mut user_data, mut scratch_sgprs) = (Vec::new(), Vec::new());
        let pair = |value: u64| [value as u32, (value >> 32) as u32];
        for (property, words) in [
            (Property::PrivateSegmentBuffer, &scratch_descriptor(descriptor.lanes())[..]),
            (Property::DispatchPtr, &pair(context.address)),
            (Property::QueuePtr, &pair(context.queue)),
            (Property::KernargSegmentPtr, &pair(self.kernarg_address)),
            (Property::DispatchId, &pair(context.dispatch_id)),
            (Property::FlatScratchInit, &pair(0)),
            (Property::PrivateSegmentSize, &[self.private_segment_size]),
        ] {
            if descriptor.has(property) {
                if matches!(property, Property::PrivateSegmentBuffer | Property::FlatScratchInit) {
                    scratch_sgprs.push(user_data.len() as u8);
                }
                user_data.extend(words);
            }
        }
        let preloaded = descriptor.preloaded_dwords();
        let entry = self.kernel_object.wrapping_add_signed(descriptor.kernel_code_entry_byte_offset);
        let program = entry.wrapping_add(if preloaded.is_empty() { 0 } else { PRELOAD_HEADER_BYTES });
        for dword in preloaded {
            let address = self.kernarg_address.wrapping_add(4 * u64::from(dword));
            user_data.push(read(memory, address, "kernel argument")?);
        }
        let block = self.workgroup_size.map(u32::from);
        if block.contains(&0) {
            return Err(Error::Input("a dispatch packet has a workgroup size of zero".into()));
        }
        Ok(ComputeRegisters {
            program,
            resources: [
                descriptor.compute_pgm_rsrc1,
                descriptor.compute_pgm_rsrc2,
                descriptor.compute_pgm_rsrc3,
            ],
            user_data,
            wave32: descriptor.lanes() == 32,
            block,
            partial: [0, 1, 2].map(|axis| self.grid_size[axis] % block[axis]),
            start: [0; 3],
            grid: [0, 1, 2].map(|axis| self.grid_size[axis].div_ceil(block[axis])),
            lds_bytes: self.group_segment_size,
            guards_lds: false,
            guards_buffers: false,
            is_internal: false,
            scratch: context.scratch,
            scratch_sgprs,
            packet: Some(Packet {
                address: context.address,
                index: context.index,
                entry,
                kernarg: self.kernarg_address,
            }),
        })
    }
}

fn read<T: Pod>(memory: &Memory, address: u64, what: &str) -> Result<T> {
    let mut value = T::zeroed();
    if memory.read(canonical(address), bytemuck::bytes_of_mut(&mut value)) < size_of::<T>() {
        return Err(Error::Input(format!("the {what} at {address:#x} is not mapped")));
    }
    Ok(value)
}

/// The buffer descriptor of a wave's scratch, less its base address. It is the same for gfx9 and gfx10.
fn scratch_descriptor(lanes: u8) -> [u32; 4] {
    const DST_SEL_XYZW: u32 = 0xfac;
    let index_stride = (lanes / 8).ilog2() << 21;
    [0, SWIZZLE_ENABLE, u32::MAX, DST_SEL_XYZW | index_stride | ADD_TID_ENABLE]
}
