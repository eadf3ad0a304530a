//! The driver's nodes for registers and waves (`amdgpu_umr.h`, `amdgpu_debugfs.c`), and the hold on GFXOFF.

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use super::card::{Card, Identity, failed};
use crate::amdgpu::regdb::{Location, Register};
use crate::model::{Error, Result};
use crate::os::{Errno, File, SysResult};
use crate::target::Bank;

pub const REGS2_SET_STATE_V2: u32 = 0xC02C_2001;
pub const GPRWAVE_SET_STATE: u32 = 0xC024_2000;
pub const DRM_IOCTL_AMDGPU_CTX: u32 = 0xC010_6442;
pub const CTX_OP_ALLOC_CTX: u32 = 1;
pub const CTX_OP_QUERY_STATE2: u32 = 4;
/// AMDGPU_CTX_QUERY2_FLAGS_RESET, which the reset of any one ring raises too.
pub const CTX_RESET: u32 = 1;
/// VRAMLOST and RESET_IN_PROGRESS, which come only with a reset of the whole GPU.
pub const CTX_FULL_RESET: u32 = 1 << 1 | 1 << 5;

/// `amdgpu_debugfs_regs2_iocdata_v2`.
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Regs2State {
    pub use_srbm: u32,
    pub use_grbm: u32,
    pub pg_lock: u32,
    pub se: u32,
    pub sh: u32,
    pub instance: u32,
    srbm: [u32; 4],
    pub xcc_id: u32,
}

/// `amdgpu_debugfs_gprwave_iocdata`.
#[derive(Clone, Copy, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct GprWaveState {
    pub gpr_or_wave: u32,
    pub se: u32,
    pub sh: u32,
    pub cu: u32,
    pub wave: u32,
    pub simd: u32,
    pub xcc_id: u32,
    pub thread: u32,
    pub vgpr: u32,
}

/// What GRBM_GFX_INDEX selects in the SQ: a CU, or one SIMD of a WGP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Instance {
    pub xcc: u8,
    pub se: u8,
    pub array: u8,
    pub index: u8,
}

impl Instance {
    pub fn bank(self) -> Bank {
        Bank { se: Some(self.se), array: Some(self.array), instance: Some(self.index) }
    }
}

/// A wave slot, as the hardware is addressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub instance: Instance,
    /// 0 where the instance is a SIMD.
    pub simd: u8,
    pub wave: u8,
}

/// What `amdgpu_gprwave` can read of a wave.
#[derive(Clone, Copy)]
pub enum Part {
    Record,
    Sgprs,
    Lane(u8),
}

/// A node that keeps a selection for the reads and writes that follow.
struct Selecting<State> {
    file: File,
    pub request: u32,
    state: Option<State>,
}

impl<State: Pod + PartialEq> Selecting<State> {
    fn select(&mut self, mut state: State) -> SysResult<&File> {
        if self.state != Some(state) {
            self.state = None;
            self.file.ioctl(self.request, bytemuck::bytes_of_mut(&mut state), None)?;
            self.state = Some(state);
        }
        Ok(&self.file)
    }
}

pub struct Nodes {
    pub card: Card,
    pub identity: Identity,
    registers: Selecting<Regs2State>,
    waves: Selecting<GprWaveState>,
    /// A context of our own, through which the driver tells of resets.
    context: (File, u32),
    /// There while we hold the graphics core awake. Closing the node would not give the hold back.
    gfxoff: Option<File>,
}

impl Nodes {
    /// The caller must `allow_gfxoff` in the end.
    pub fn open(card: Card, identity: Identity) -> Result<Self> {
        let registers =
            Selecting { file: card.open("amdgpu_regs2", true)?, request: REGS2_SET_STATE_V2, state: None };
        let waves =
            Selecting { file: card.open("amdgpu_gprwave", false)?, request: GPRWAVE_SET_STATE, state: None };
        let (render, gfxoff) = (card.open_render_node()?, card.open("amdgpu_gfxoff", true)?);
        let id = context_call(&render, CTX_OP_ALLOC_CTX, 0).map_err(failed("make a context on the GPU"))?;
        gfxoff.write_at(0, &0u32.to_le_bytes()).map_err(failed("keep the GPU out of GFXOFF"))?;
        Ok(Self { card, identity, registers, waves, context: (render, id), gfxoff: Some(gfxoff) })
    }

    pub fn holds_gfxoff(&self) -> bool {
        self.gfxoff.is_some()
    }

    pub fn allow_gfxoff(&mut self) -> Result<()> {
        self.return_gfxoff_hold()?;
        self.gfxoff = None;
        Ok(())
    }

    /// The driver only counts holds, so this one may be another process's.
    pub fn return_gfxoff_hold(&self) -> Result<()> {
        let Some(file) = &self.gfxoff else { return Ok(()) };
        file.write_at(0, &1u32.to_le_bytes()).map(drop).map_err(failed("allow GFXOFF again"))
    }

    /// Whether the driver has reset a ring, or killed the waves of a stalled job. Fails if no wave can be left.
    pub fn was_reset(&self) -> Result<bool> {
        if !self.holds_gfxoff() {
            return Err(Error::Gone("the GPU has been released; attach again".into()));
        }
        let (render, id) = &self.context;
        match context_call(render, CTX_OP_QUERY_STATE2, *id) {
            Ok(flags) if flags & CTX_FULL_RESET == 0 => Ok(flags & CTX_RESET != 0),
            Ok(_) => Err(Error::Gone("the GPU was reset, and its waves are gone; dmesg says why".into())),
            Err(Errno::ENODEV) => Err(Error::Gone("the GPU was unplugged".into())),
            Err(errno) => Err(failed("ask whether the GPU was reset")(errno)),
        }
    }

    /// A context tells of the resets since it was made.
    pub fn forget_reset(&mut self) -> Result<()> {
        let id = context_call(&self.context.0, CTX_OP_ALLOC_CTX, 0);
        self.context.1 = id.map_err(failed("make a context on the GPU"))?;
        Ok(())
    }

    pub fn register(&self, name: &str) -> Result<&'static Register> {
        let chip = self.identity.chip;
        chip.registers().register(name).ok_or_else(|| Error::Refused(format!("{} has no {name}", chip.name)))
    }

    /// Selects the bank, and returns the node and the register's offset in it.
    fn reach(&mut self, xcc: u8, bank: Bank, register: &Register) -> Result<(&File, u64)> {
        let unreachable = || Error::Refused(format!("{} is not a memory-mapped register", register.name));
        let Location::Mmio { segment, offset } = register.location else { return Err(unreachable()) };
        let base =
            self.identity.segments[usize::from(xcc)].get(usize::from(segment)).ok_or_else(unreachable)?;

        let [se, sh, instance] =
            [bank.se, bank.array, bank.instance].map(|id| id.map_or(u32::MAX, u32::from));
        let state = Regs2State { use_grbm: 1, se, sh, instance, xcc_id: xcc.into(), ..Default::default() };
        let file = self.registers.select(state).map_err(failed("select a bank of registers"))?;
        Ok((file, 4 * (u64::from(*base) + u64::from(offset))))
    }

    /// `register` and those after it.
    pub fn read<const N: usize>(&mut self, xcc: u8, bank: Bank, register: &Register) -> Result<[u32; N]> {
        let (file, offset) = self.reach(xcc, bank, register)?;
        let whole = |bytes: Vec<u8>| bytemuck::try_pod_read_unaligned(&bytes).map_err(|_| Errno::EIO);
        file.read_at(offset, 4 * N)
            .and_then(whole)
            .map_err(|errno| failed(&format!("read {}", register.name))(errno))
    }

    /// `register` and those after it, under one hold of the driver's lock on the bank.
    pub fn write(&mut self, xcc: u8, bank: Bank, register: &Register, values: &[u32]) -> Result<()> {
        let (file, offset) = self.reach(xcc, bank, register)?;
        let written = file.write_at(offset, bytemuck::cast_slice(values));
        written.map(drop).map_err(|errno| failed(&format!("write {}", register.name))(errno))
    }

    /// At most `dwords`, always from the first: the driver misreads any other offset.
    pub fn read_wave(&mut self, place: Place, part: Part, dwords: usize) -> Result<Vec<u32>> {
        let Instance { xcc, se, array, index } = place.instance;
        let (gpr_or_wave, vgpr, lane) = match part {
            Part::Record => (0, 0, 0),
            Part::Sgprs => (1, 0, 0),
            Part::Lane(lane) => (1, 1, lane),
        };
        let [se, sh, cu, wave, simd, xcc_id, thread] =
            [se, array, index, place.wave, place.simd, xcc, lane].map(u32::from);
        let state = GprWaveState { gpr_or_wave, se, sh, cu, wave, simd, xcc_id, thread, vgpr };
        let bytes = self
            .waves
            .select(state)
            .and_then(|file| file.read_at(0, 4 * dwords))
            .map_err(failed("read a wave"))?;
        Ok(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect())
    }
}

/// `union drm_amdgpu_ctx`. Both operations answer in its first dword.
fn context_call(render: &File, operation: u32, id: u32) -> SysResult<u32> {
    let mut argument = [operation, 0, id, 0];
    render.ioctl(DRM_IOCTL_AMDGPU_CTX, bytemuck::cast_slice_mut(&mut argument), None)?;
    Ok(argument[0])
}
