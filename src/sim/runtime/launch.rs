//! What to run, and whether it can be run.

use std::sync::Arc;

use crate::amdgpu::object::{CodeObject, Kernel};
use crate::file::Contents;
use crate::model::{Error, Result};
use crate::sim::device::Config;
use crate::sim::spec::MAX_WORKGROUP_SIZE;

pub struct Launch {
    /// What to call the code object.
    pub name: String,
    pub object: Arc<CodeObject>,
    pub kernel: Kernel,
    /// Workgroups, and work-items in each.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub arguments: Vec<Argument>,
    pub dynamic_lds: u32,
    /// Whether the kernel may have dynamic LDS of which the user said nothing. A store beyond its LDS then faults.
    pub guards_lds: bool,
    pub config: Config,
}

/// One explicit argument of a kernel.
pub enum Argument {
    /// Little-endian, as are the next two.
    Integer(Vec<u8>),
    Float(Vec<u8>),
    Bytes(Vec<u8>),
    /// A pointer to a new buffer of this size, which starts with these contents and goes on with zeros.
    Buffer(u64, Contents),
    /// A pointer to this many bytes of LDS.
    Local(u32),
}

impl Launch {
    /// With no dynamic LDS, on the default device.
    pub fn new(
        name: String,
        object: impl Into<Arc<CodeObject>>,
        kernel: Kernel,
        grid: [u32; 3],
        block: [u32; 3],
    ) -> Self {
        let (object, arguments, config) = (object.into(), Vec::new(), Config::default());
        Self { name, object, kernel, grid, block, arguments, dynamic_lds: 0, guards_lds: false, config }
    }

    /// The waves in a workgroup and the workgroups in the grid, if the kernel and the simulator allow that shape.
    pub fn shape(&self) -> Result<(u32, u32)> {
        let refuse = |why| Err(Error::Input(why));
        let volume = |size: [u32; 3]| size.map(u128::from).iter().product::<u128>();
        let (items, groups) = (volume(self.block), volume(self.grid));
        if items == 0 || groups == 0 {
            return refuse("the launch is empty: every size in --grid and --block must be at least 1".into());
        }
        let metadata = self.kernel.metadata.as_ref();
        if let Some([x, y, z]) = metadata.and_then(|metadata| metadata.reqd_workgroup_size)
            && [x, y, z] != self.block
        {
            return refuse(format!("the kernel was built for one workgroup size: pass --block {x},{y},{z}"));
        }
        let most = metadata.and_then(|metadata| metadata.max_flat_workgroup_size);
        let most = most.unwrap_or(u32::MAX).min(MAX_WORKGROUP_SIZE);
        if items > most.into() {
            return refuse(format!(
                "the kernel allows {most} work-items in a workgroup, not {items}: lower --block"
            ));
        }
        if (0..3).any(|axis| self.grid[axis].checked_mul(self.block[axis]).is_none()) {
            return refuse("a dispatch has fewer than 2^32 work-items along each axis: lower --grid".into());
        }
        let waves = (items as u32).div_ceil(self.kernel.descriptor.lanes().into());
        if waves > self.config.wave_slots {
            return refuse(format!("a workgroup has {waves} waves: raise --wave-slots to at least that"));
        }
        if groups * u128::from(waves) >= u32::MAX.into() {
            return refuse("the simulator runs fewer than 2^32 waves in a launch: lower --grid".into());
        }
        Ok((waves, groups as u32))
    }
}
