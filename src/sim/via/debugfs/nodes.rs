//! The files and ioctls of the simulated GPU.

use std::collections::BTreeMap;
use std::time::Duration;

use super::gpu::Amdgpu;
use crate::os::{Errno, Fd, Pointee, ProcessCall, Reply, SysResult};
use crate::sim::kmd::debugfs::{NODES, Node};
use crate::sim::via::front::{CARD, Driver, PID};

/// Waves take turns whenever this much time has passed.
const TURN: Duration = Duration::from_micros(100);
const INSTRUCTIONS_A_MICROSECOND: u64 = 1;
/// How far the program gets once the debugger has left.
const LAST_INSTRUCTIONS: u64 = 100_000;
const AMDGPU_CTX: u32 = nix::request_code_readwrite!(b'd', 0x42, 16) as u32;

impl Driver for Amdgpu {
    fn files(&self) -> BTreeMap<String, Vec<u8>> {
        let (asic, setup) = (&self.debugfs.sq.asic, &self.setup);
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
        let discovery = asic.discovery_files(setup.harvested).into_iter().filter(|_| !setup.no_discovery);
        let own = discovery.chain(asic.hive_file()).map(|(path, text)| (format!("{device}/{path}"), text));
        let files = files.into_iter().map(|(path, text)| (path, text + "\n"));
        files.chain(own).map(|(path, text)| (path, text.into_bytes())).collect()
    }

    fn open(&mut self, fd: Fd, path: &str) -> SysResult<()> {
        if path == "/dev/dri/renderD129" {
            self.contexts.insert(fd, Vec::new());
            return Ok(());
        }
        let name =
            path.strip_prefix(&format!("/sys/kernel/debug/dri/{CARD}/")).filter(|_| !self.setup.unmounted);
        let node = match NODES.into_iter().find(|&(own, _)| Some(own) == name) {
            Some(_) if self.setup.unprivileged => return Err(Errno::EACCES),
            Some((_, node)) if matches!(node, Node::Memory { .. }) || !self.setup.lockdown => node,
            _ => return Err(Errno::ENOENT),
        };
        self.nodes.insert(fd, node);
        Ok(())
    }

    fn close(&mut self, fd: Fd) {
        self.nodes.remove(&fd);
        self.contexts.remove(&fd);
    }

    fn read(&mut self, fd: Fd, offset: Option<u64>, length: usize) -> SysResult<Vec<u8>> {
        self.debugfs.read(
            &self.machine,
            *self.nodes.get(&fd).ok_or(Errno::EINVAL)?,
            offset.unwrap_or(0),
            length,
        )
    }

    fn write(&mut self, fd: Fd, offset: u64, bytes: &[u8]) -> SysResult<usize> {
        let written =
            self.debugfs.write(&mut self.machine, *self.nodes.get(&fd).ok_or(Errno::EINVAL)?, offset, bytes);
        self.note_traps();
        written
    }

    fn ioctl(
        &mut self,
        fd: Fd,
        request: u32,
        argument: &mut [u8],
        _: Option<&mut Pointee>,
    ) -> SysResult<i64> {
        if let Some(node) = self.nodes.get_mut(&fd) {
            return node.ioctl(request, argument).map(|()| 0);
        }
        let contexts = self.contexts.get_mut(&fd).filter(|_| request == AMDGPU_CTX).ok_or(Errno::EINVAL)?;
        let [operation, _, id, _]: [u32; 4] =
            bytemuck::try_pod_read_unaligned(argument).map_err(|_| Errno::EFAULT)?;
        let answer = match operation {
            1 => {
                contexts.push(self.resets);
                contexts.len() as u32
            }
            4 => u32::from(*contexts.get((id as usize).wrapping_sub(1)).ok_or(Errno::EINVAL)? != self.resets),
            _ => return Err(Errno::EINVAL),
        };
        argument.copy_from_slice(bytemuck::cast_slice(&[answer, 0, 0, 0]));
        Ok(0)
    }

    fn process(&mut self, call: &ProcessCall) -> SysResult<Reply> {
        match call {
            ProcessCall::Wait { pid: PID, .. } if self.machine.is_idle() => {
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
            // Waves stay at their entry until the debugger's first command.
            if self.debugfs.commanded {
                self.run(passed.as_micros() as u64 * INSTRUCTIONS_A_MICROSECOND);
            }
        }
    }

    fn left_behind(&mut self) -> Vec<String> {
        let mut left = Vec::new();
        if self.debugfs.gfxoff_holds > 0 {
            left.push(format!("{} holds on GFXOFF", self.debugfs.gfxoff_holds));
        }
        for (start, code) in &self.original_code {
            let mut now = code.clone();
            self.machine.memory().read(*start, &mut now);
            left.extend(
                code.iter()
                    .zip(now)
                    .position(|(old, new)| *old != new)
                    .map(|at| format!("changed code at {:#x}", start + at as u64)),
            );
        }
        for id in self.machine.waves().filter(|_| !self.evicted).collect::<Vec<_>>() {
            match (self.is_halted(id), self.halted_by_others.contains(&id)) {
                (true, false) => left.push(format!("wave {} halted", id.0)),
                (false, true) => left.push(format!("wave {} released, which another had halted", id.0)),
                _ => {}
            }
        }
        // The program goes on without us, and may save its results.
        let end = self.machine.now() + LAST_INSTRUCTIONS;
        while self.machine.runtime.on_end.is_some() && self.machine.now() < end && self.run(100) {}
        left.append(&mut self.debugfs.offences);
        left
    }
}
