//! Attaching to a process, and launching one.

use std::time::Duration;

use super::code::Code;
use super::doctor::open_kfd;
use super::link::{Devices, Link};
use super::process::{Kfd, Options};
use super::waves::Waves;
use crate::amdgpu::trap::Abi;
use crate::model::{Error, Event, Result};
use crate::os::kfd::{self, DeviceEntry};
use crate::os::memory::Memory;
use crate::os::tracer::Tracer;
use crate::os::{Sys, failed};

const QUEUE_POLL_TIME: Duration = Duration::from_millis(1);

impl Kfd {
    /// Returns with the waves at rest. The process's own threads run on.
    pub fn attach(sys: Sys, pid: i32, options: Options) -> Result<Self> {
        let kfd = open_kfd(&sys).map_err(Error::System)?;
        let link = Link::new(&sys, kfd, Tracer::attach(&sys, pid)?)?;
        Self::new(sys, link, options)?.finish_start()
    }

    /// The program starts at the first resume, unless it must first show which kind of GPU it uses.
    /// Without `stdio`, it leaves our standard input and output alone.
    pub fn launch(sys: Sys, command: &[String], stdio: bool, options: Options) -> Result<Self> {
        let kfd = open_kfd(&sys).map_err(Error::System)?;
        let link = Link::new(&sys, kfd, Tracer::launch(&sys, command, stdio)?)?;
        let mut kfd = Self::new(sys, link, options)?;
        if !kfd.waves.devices.others.is_empty() {
            kfd.run_to_first_queue()?;
        }
        kfd.finish_start()
    }

    fn new(sys: Sys, mut link: Link, options: Options) -> Result<Self> {
        let runtime = link.enable()?;
        let memory = Memory::open(&sys, link.tracer.pid)?;
        let devices = Devices::choose(&link.trap)?;
        if options.precise_memory {
            // The flag applies to all of the process's GPUs.
            devices.all().try_for_each(check_precise_memory)?;
        }
        let mut waves = Waves::new(devices)?;
        waves.junk_ttmps = runtime.runtime_state != kfd::RUNTIME_DISABLED
            && !waves.devices.debugged[0].sets_ttmps_up(&runtime);
        let code = Code::without(&waves.devices.others);
        let (watches, patches, evidence, faulted) = Default::default();
        let mut kfd = Self {
            sys,
            options,
            link,
            memory,
            runtime: None,
            waves,
            watches,
            code,
            patches,
            evidence,
            faulted,
            next_look: None,
        };
        kfd.follow_runtime(runtime)?;
        Ok(kfd)
    }

    /// Lets the program run, with its waves launching halted, and then debugs the kind of GPU that it chose.
    fn run_to_first_queue(&mut self) -> Result<()> {
        log::warn!("this machine has several kinds of GPU, so the program runs until it uses one");
        while self.link.trap.queues().map_err(failed("list the queues"))?.is_empty() {
            self.link.tracer.release_held()?;
            self.sys.sleep(QUEUE_POLL_TIME).map_err(failed("sleep"))?;
            if let Some(Event::Exited(exit)) = self.report(Self::listen)?.pop() {
                let status = exit.status();
                return Err(Error::Gone(format!("the program exited with {status} before it used a GPU")));
            }
        }
        self.waves.switch_to(Devices::choose(&self.link.trap)?)?;
        self.code = Code::without(&self.waves.devices.others);
        self.read_code().map(drop)
    }

    fn finish_start(mut self) -> Result<Self> {
        let chip = self.waves.layout.chip;
        for other in self.waves.devices.others.iter().filter_map(|device| device.chip().ok()) {
            log::warn!("debugging the waves on {}, and not those on {}", chip.name, other.name);
        }
        self.come_to_rest()?;
        self.waves.events.clear();
        self.link.tracer.keep_alive();
        Ok(self)
    }
}

fn check_precise_memory(device: &DeviceEntry) -> Result<()> {
    let chip = device.chip()?;
    if device.capability & kfd::CAP_PRECISE_MEMORY != 0 && !Abi::new(chip)?.hangs_with_precise_memory() {
        return Ok(());
    }
    Err(Error::System(format!("{} has no precise memory mode that works: drop --precise-memory", chip.name)))
}
