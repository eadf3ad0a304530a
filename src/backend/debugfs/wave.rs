//! One wave in its slot: reading its registers on demand, and writing them with a read-back.

use super::nodes::{Nodes, Part, Place};
use super::sq::{Record, SGPR_INDEX, VGPR_INDEX};
use crate::amdgpu::chip::Flag;
use crate::amdgpu::trap::{Abi, Registers};
use crate::model::{Error, Lanes, Reason, Result, Scalar, Stop, Vm, WaveId, WaveInfo, lanes_in};

/// The scalar file is indexed as instructions name it.
const VCC: usize = 106;
const TTMP: usize = 108;
const SCALARS: usize = TTMP + Scalar::TTMPS as usize;
/// Where a trap handler is on, the launch leaves the workgroup's id in these TTMPs.
const WORKGROUP_TTMPS: [u8; 2] = [8, 9];

/// Who keeps a wave from running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Ours,
    /// Its trap handler, a fatal error or another tool. We never release it.
    Theirs,
    Nobody,
}

pub struct Wave {
    pub id: WaveId,
    pub place: Place,
    pub record: Record,
    pub hold: Hold,
    pub stop: Option<Stop>,
    scalars: Option<Vec<u32>>,
    /// Tells it from a later wave of the same kernel in the same slot.
    workgroup: Option<[Option<u64>; 2]>,
}

impl Registers for Wave {
    fn get(&self, register: Scalar) -> Option<u64> {
        let word = |index: usize| self.scalars.as_ref()?.get(index).copied().map(u64::from);
        match register {
            Scalar::Sgpr(n) => word(n.into()).filter(|_| self.record.view().sgprs() > Some(n.into())),
            Scalar::Ttmp(n) => word(TTMP + usize::from(n)).filter(|_| self.has_ttmps()),
            Scalar::Vcc => {
                let vcc = word(VCC)? | word(VCC + 1)? << 32;
                let lanes = u64::MAX >> (64 - self.lanes());
                // gfx9 keeps VCC elsewhere, and no source says that this index leads there.
                (self.record.view().sgprs() == Some(Scalar::SGPRS.into())
                    || (vcc & lanes == 0) == self.record.is(Flag::Vccz))
                .then_some(vcc)
            }
            _ => self.record.scalar(register),
        }
    }
}

impl Wave {
    pub fn new(id: WaveId, place: Place, record: Record, hold: Hold) -> Self {
        Self { id, place, record, hold, stop: None, scalars: None, workgroup: None }
    }

    pub fn update(&mut self, record: Record) {
        (self.record, self.scalars) = (record, None);
    }

    pub fn vm(&self) -> Vm {
        Vm { xcc: self.place.instance.xcc, vmid: self.record.vmid() }
    }

    fn lanes(&self) -> u8 {
        self.record.view().lanes().unwrap_or(64)
    }

    fn vgprs(&self) -> u16 {
        self.record.view().vector_counts().map_or(0, |counts| counts.vgprs)
    }

    fn has_ttmps(&self) -> bool {
        self.record.is(Flag::TrapEn) || self.record.is(Flag::Priv)
    }

    pub fn info(&self, nodes: &Nodes) -> WaveInfo {
        WaveInfo {
            slot: Some(nodes.slot(self.place)),
            xcc: self.place.instance.xcc,
            vmid: Some(self.record.vmid()),
            vgprs: self.vgprs(),
            halted: self.record.is_halted(),
            in_barrier: self.record.is(Flag::InBarrier),
            stop: self.stop.clone(),
            ..WaveInfo::new(self.id, self.lanes())
        }
    }

    /// GPRs mean nothing while their wave runs.
    fn is_at_rest(&self) -> bool {
        self.hold != Hold::Nobody && self.record.is_halted()
    }

    pub fn has_scalars(&self) -> bool {
        self.scalars.is_some()
    }

    fn load_scalars(&mut self, nodes: &mut Nodes) -> Result<()> {
        if self.scalars.is_none() && self.is_at_rest() {
            self.scalars = Some(nodes.read_wave(self.place, Part::Sgprs, SCALARS)?);
        }
        Ok(())
    }

    fn read_workgroup(&mut self, nodes: &mut Nodes, abi: &Abi) -> Result<[Option<u64>; 2]> {
        if self.has_ttmps() {
            self.load_scalars(nodes)?;
        }
        Ok(WORKGROUP_TTMPS.map(|ttmp| abi.as_launched(self, ttmp)))
    }

    /// Before it runs unwatched.
    pub fn remember(&mut self, nodes: &mut Nodes, abi: &Abi) -> Result<()> {
        if self.workgroup.is_none() {
            self.workgroup = Some(self.read_workgroup(nodes, abi)?);
        }
        Ok(())
    }

    /// Whether this is `earlier`, halted again.
    pub fn continues(&mut self, earlier: &Self, nodes: &mut Nodes, abi: &Abi) -> Result<bool> {
        if !self.record.matches(&earlier.record) {
            return Ok(false);
        }
        self.remember(nodes, abi)?;
        Ok(earlier.workgroup.is_none_or(|_| earlier.workgroup == self.workgroup))
    }

    /// Whether ROCr's trap handler has stopped it.
    pub fn is_trapped(&mut self, nodes: &mut Nodes, abi: &Abi) -> Result<bool> {
        if !self.record.is(Flag::TrapEn) || self.record.is(Flag::Priv) {
            return Ok(false);
        }
        self.load_scalars(nodes)?;
        Ok(abi.is_stopped(self))
    }

    /// Why it stopped, or the exception that it carries on with.
    pub fn cause(&mut self, nodes: &mut Nodes, abi: &Abi) -> Result<Option<Stop>> {
        let trapped = self.hold == Hold::Theirs && self.is_trapped(nodes, abi)?;
        let cause = if trapped { abi.reason(self) } else { abi.exceptions.reason(self) };
        // The steps and breakpoints of another debugger are not ours to report.
        Ok(cause.filter(|stop| stop.reason >= Reason::DebugTrap))
    }

    pub fn scalar(&mut self, nodes: &mut Nodes, abi: &Abi, register: Scalar) -> Result<Option<u64>> {
        match register {
            Scalar::Pc if self.hold == Hold::Theirs && self.is_trapped(nodes, abi)? => {
                return Ok(abi.pc(self));
            }
            Scalar::Sgpr(n) if u16::from(n) >= nodes.identity.layout.sgprs => return Ok(None),
            Scalar::Sgpr(_) | Scalar::Ttmp(_) | Scalar::Vcc => self.load_scalars(nodes)?,
            _ => {}
        }
        Ok(self.get(register))
    }

    /// Every VGPR: the driver reads lane by lane.
    pub fn vectors(&self, nodes: &mut Nodes) -> Result<Vec<Lanes>> {
        let mut vectors = vec![Lanes::UNKNOWN; self.vgprs().into()];
        for lane in (0..self.lanes()).filter(|_| self.is_at_rest() && self.vgprs() > 0) {
            let values = nodes.read_wave(self.place, Part::Lane(lane), vectors.len())?;
            vectors.iter_mut().zip(values).for_each(|(vector, value)| vector.set(lane, value));
        }
        Ok(vectors)
    }

    /// Reads its record again. A context switch may have put another wave in the slot.
    pub fn refresh(&mut self, nodes: &mut Nodes) -> Result<()> {
        let record =
            nodes.record(self.place)?.filter(|record| record.matches(&self.record) && record.is_halted());
        let left =
            || Error::Refused("the wave has left its slot; continue and interrupt to look again".into());
        self.update(record.ok_or_else(left)?);
        Ok(())
    }

    pub fn write_scalar(&mut self, nodes: &mut Nodes, abi: &Abi, register: Scalar, value: u64) -> Result<()> {
        self.refresh(nodes)?;
        let refused = |why: &str| Err(Error::Refused(format!("cannot write {register}: {why}")));
        let Some(old) = self.scalar(nodes, abi, register)? else {
            return refused("debugfs does not reach it");
        };
        if let Some((holder, halt)) = nodes.identity.chip.flag(Flag::Halt)
            && register == Scalar::Hw(holder)
            && halt.get((old ^ value) as u32) != 0
        {
            return refused("its HALT bit is what holds the wave");
        }
        if register == Scalar::Pc && old != self.record.pc() {
            return refused("the trap handler has parked this wave; use attach --pid");
        }
        let index = match register {
            Scalar::Sgpr(n) => SGPR_INDEX + u32::from(n),
            Scalar::Ttmp(n) => SGPR_INDEX + TTMP as u32 + u32::from(n),
            Scalar::Vcc => SGPR_INDEX + VCC as u32,
            _ => {
                let half = if register.bytes() == 8 { "_LO" } else { "" };
                nodes.index_of(&format!("SQ_WAVE_{}{half}", register.to_string().to_uppercase()))?
            }
        };
        for dword in 0..register.bytes() as u32 / 4 {
            nodes.write_indirect(self.place, 0, index + dword, (value >> (32 * dword)) as u32)?;
        }
        self.refresh(nodes)?;
        match self.scalar(nodes, abi, register)? {
            Some(now) if now == value => Ok(()),
            Some(now) => refused(&format!("the GPU did not take {value:#x}, and holds {now:#x}")),
            None => refused("it can no longer be read back"),
        }
    }

    pub fn write_vector(&mut self, nodes: &mut Nodes, number: u8, lanes: &Lanes) -> Result<()> {
        self.refresh(nodes)?;
        if u16::from(number) >= self.vgprs() {
            return Err(Error::Refused(format!(
                "cannot write v{number}: the wave has {} VGPRs",
                self.vgprs()
            )));
        }
        for lane in lanes_in(lanes.known).filter(|&lane| lane < self.lanes()) {
            let value = lanes.values[usize::from(lane)];
            nodes.write_indirect(self.place, lane, VGPR_INDEX + u32::from(number), value)?;
            if nodes.read_wave(self.place, Part::Lane(lane), usize::from(number) + 1)?.last() != Some(&value)
            {
                return Err(Error::Refused(format!(
                    "cannot write v{number}: the GPU did not take {value:#x} in lane {lane}"
                )));
            }
        }
        Ok(())
    }
}
