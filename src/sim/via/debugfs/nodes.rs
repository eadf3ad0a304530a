//! The files and ioctls of the simulated GPU.

use std::collections::BTreeMap;
use std::time::Duration;

use super::gpu::{Amdgpu, Node};
use crate::os::{Errno, Fd, Pointee, ProcessCall, Reply, SysResult};
use crate::sim::via::front::{CARD, Driver, PID};

/// Waves take turns whenever this much time has passed.
const TURN: Duration = Duration::from_micros(100);
const INSTRUCTIONS_A_MICROSECOND: u64 = 1;
/// How far the program gets once the debugger has left.
const LAST_INSTRUCTIONS: u64 = 100_000;

impl Driver for Amdgpu {
    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let (asic, setup) = (&self.sq.asic, &self.setup);
        let device = format!("/sys/class/drm/card{CARD}/device");
        let lockdown = if setup.lockdown {
            "none [integrity] confidentiality"
        } else {
            "[none] integrity confidentiality"
        };
        let mut files = vec![
            (format!("{device}/drm/renderD129/dev"), "226:129".to_owned()),
            (
                format!("/sys/class/drm/card{CARD}-DP-1/enabled"),
                if setup.display { "enabled" } else { "disabled" }.into(),
            ),
            ("/sys/kernel/security/lockdown".into(), lockdown.into()),
            ("/sys/module/amdgpu/parameters/lockup_timeout".into(), setup.lockup_timeout.clone()),
            ("/sys/module/amdgpu/parameters/gpu_recovery".into(), "-1".into()),
        ];
        files.extend(
            (!setup.unmounted).then(|| (format!("/sys/kernel/debug/dri/{CARD}/name"), "amdgpu".into())),
        );
        files.extend(asic.offsets.xgmi_lfb_cntl.map(|_| (format!("{device}/xgmi_device_id"), "1".into())));
        for xcc in (0..asic.xccs).filter(|_| !setup.no_discovery) {
            let [major, minor, revision] = asic.gc.map(|part| part.to_string());
            let bases = asic.segments(xcc).map(|base| format!("0x{base:08X}")).join("\n");
            let attributes = [
                ("major", major),
                ("minor", minor),
                ("revision", revision),
                ("harvest", format!("{:#x}", u8::from(setup.harvested))),
                ("base_addr", bases),
            ];
            files.extend(
                attributes.map(|(name, text)| (format!("{device}/ip_discovery/die/0/GC/{xcc}/{name}"), text)),
            );
        }
        files.into_iter().map(|(path, text)| (path, (text + "\n").into_bytes())).collect()
    }

    fn open(&mut self, fd: Fd, path: &str) -> SysResult<()> {
        let node = match path.strip_prefix(&format!("/sys/kernel/debug/dri/{CARD}/amdgpu_")) {
            None if path == "/dev/dri/renderD129" => Node::Render(Vec::new()),
            Some(_) if self.setup.unmounted => return Err(Errno::ENOENT),
            Some(_) if self.setup.unprivileged => return Err(Errno::EACCES),
            Some("vram") => Node::Memory { system: false },
            Some("iomem") => Node::Memory { system: true },
            Some(_) if self.setup.lockdown => return Err(Errno::ENOENT),
            Some("gca_config") => Node::Config,
            Some("gfxoff") => Node::GfxOff,
            Some("regs2") => Node::Registers([0; 11]),
            Some("gprwave") => Node::Waves([0; 9]),
            _ => return Err(Errno::ENOENT),
        };
        self.nodes.insert(fd, node);
        Ok(())
    }

    fn close(&mut self, fd: Fd) {
        self.nodes.remove(&fd);
    }

    fn read(&mut self, fd: Fd, offset: Option<u64>, length: usize) -> SysResult<Vec<u8>> {
        let offset = offset.unwrap_or(0);
        let bytes = |dwords: Vec<u32>| bytemuck::cast_slice(&dwords).to_vec();
        match self.nodes[&fd] {
            Node::Memory { system } => self.read_memory(system, offset, length),
            _ if !(offset | length as u64).is_multiple_of(4) => Err(Errno::EINVAL),
            Node::Config => Ok(self.config().into_iter().skip(offset as usize).take(length).collect()),
            Node::Registers(state) => self.read_registers(state, offset as u32 / 4, length / 4).map(bytes),
            Node::Waves(state) => self.read_wave(state, offset as u32, length / 4).map(bytes),
            Node::GfxOff | Node::Render(_) => Err(Errno::EINVAL),
        }
    }

    fn write(&mut self, fd: Fd, offset: u64, bytes: &[u8]) -> SysResult<usize> {
        let dwords: Vec<u32> = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
        match self.nodes[&fd] {
            Node::Memory { system } => return self.write_memory(system, offset, bytes),
            _ if !(offset | bytes.len() as u64).is_multiple_of(4) => return Err(Errno::EINVAL),
            Node::Registers(state) => self.write_registers(state, offset as u32 / 4, &dwords)?,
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

    fn ioctl(
        &mut self,
        fd: Fd,
        request: u32,
        argument: &mut [u8],
        _: Option<&mut Pointee>,
    ) -> SysResult<i64> {
        let is = |kind: u32, number: u32, dwords: u32| request == 3 << 30 | dwords << 18 | kind << 8 | number;
        match self.nodes.get_mut(&fd) {
            Some(Node::Registers(state)) if is(0x20, 1, 11) => {
                *state = bytemuck::try_pod_read_unaligned(argument).map_err(|_| Errno::EINVAL)?;
            }
            Some(Node::Waves(state)) if is(0x20, 0, 9) => {
                *state = bytemuck::try_pod_read_unaligned(argument).map_err(|_| Errno::EFAULT)?;
            }
            Some(Node::Render(contexts)) if is(b'd'.into(), 0x42, 4) => {
                let [operation, _, id, _]: [u32; 4] =
                    bytemuck::try_pod_read_unaligned(argument).map_err(|_| Errno::EFAULT)?;
                let answer = match operation {
                    1 => {
                        contexts.push(self.resets);
                        contexts.len() as u32
                    }
                    4 => u32::from(
                        *contexts.get((id as usize).wrapping_sub(1)).ok_or(Errno::EINVAL)? != self.resets,
                    ),
                    _ => return Err(Errno::EINVAL),
                };
                argument.copy_from_slice(bytemuck::cast_slice(&[answer, 0, 0, 0]));
            }
            _ => return Err(Errno::EINVAL),
        }
        Ok(0)
    }

    fn process(&mut self, call: &ProcessCall) -> SysResult<Reply> {
        match call {
            ProcessCall::Wait { pid: PID, .. } if self.sq.machine.is_idle() => {
                Ok(Reply { value: PID.into(), bytes: vec![0; 4] })
            }
            ProcessCall::Wait { pid: PID, .. } => Ok(Reply::default()),
            _ => Err(Errno::ESRCH),
        }
    }

    fn wall_clock(&self) -> Duration {
        if self.setup.lockup_timeout.is_empty() { Duration::ZERO } else { self.born.elapsed() }
    }

    fn elapse(&mut self, time: Duration) {
        self.now += time;
        let is_due = |after: &mut u64| self.now >= Duration::from_micros(*after);
        self.resets += u32::from(self.setup.ring_reset_after.take_if(is_due).is_some());
        if self.setup.reset_after.take_if(is_due).is_some() {
            self.reset();
        }
        if let Some(timeout) = self.setup.job_timeout {
            self.watch_job(Duration::from_millis(timeout));
        }
        if self.now - self.last_turn >= TURN {
            let passed = self.now - std::mem::replace(&mut self.last_turn, self.now);
            if self.started {
                self.run(passed.as_micros() as u64 * INSTRUCTIONS_A_MICROSECOND);
            }
        }
    }

    fn left_behind(&mut self) -> Vec<String> {
        let mut left = Vec::new();
        if self.gfxoff_holds > 0 {
            left.push(format!("{} holds on GFXOFF", self.gfxoff_holds));
        }
        for (start, code) in &self.original_code {
            let mut now = code.clone();
            self.sq.machine.memory().read(*start, &mut now);
            left.extend(
                code.iter()
                    .zip(now)
                    .position(|(old, new)| *old != new)
                    .map(|at| format!("changed code at {:#x}", start + at as u64)),
            );
        }
        for id in self.sq.machine.waves().filter(|_| !self.evicted).collect::<Vec<_>>() {
            match (self.sq.is_halted(id), self.sq.halted_by_others.contains(&id)) {
                (true, false) => left.push(format!("wave {} halted", id.0)),
                (false, true) => left.push(format!("wave {} released, which another had halted", id.0)),
                _ => {}
            }
        }
        // The program goes on without us, and may save its results.
        let end = self.sq.machine.now() + LAST_INSTRUCTIONS;
        while self.sq.machine.runtime.on_end.is_some() && self.sq.machine.now() < end && self.run(100) {}
        left.append(&mut self.offences);
        left
    }
}
