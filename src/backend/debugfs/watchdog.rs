//! Releases halted waves before the driver's job timeout would reset the GPU, and goes on with a snapshot of them.
//!
//! The back end lives on a thread of its own, so nothing that keeps the server waiting can make it late.

use std::cell::OnceCell;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use super::state::Debugfs;
use super::wave::Hold;
use crate::amdgpu::chip::Chip;
use crate::amdgpu::regdb::Register;
use crate::model::{
    Address, Error, Event, Evidence, Lanes, LoadedCode, Region, Result, Scalar, Vector, Vm, Watch, WaveId,
    WaveInfo,
};
use crate::target::snapshot::Capture;
use crate::target::{Bank, ChipRegisters, Execute, Inspect, Mapping, Plan, Wake};

/// Waves stay halted for the job timeout divided by this, and saving them may take as long again.
const TIMEOUT_DIVISOR: u32 = 4;

/// How to take a snapshot and to open it, which is the work of other modules.
#[derive(Clone, Copy)]
pub struct Snapshots {
    pub take: fn(&mut dyn Inspect) -> Result<Capture>,
    pub open: fn(Capture) -> Result<Box<dyn Inspect>>,
}

type Job = Box<dyn FnOnce(&mut Watched) + Send>;

pub struct Watchdog {
    chip: &'static Chip,
    /// `None` only while dropping.
    worker: Option<(Sender<Job>, JoinHandle<()>)>,
    evidence: OnceCell<Evidence>,
}

/// What the thread owns.
struct Watched {
    live: Debugfs,
    /// Stands in for `live` once that has been released.
    snapshot: Option<Box<dyn Inspect>>,
    /// How long the job has been held up before `since`. The timeout counts from its start, so stops add up.
    delay: Duration,
    /// When the waves were last halted, or let go.
    since: Duration,
    halted: bool,
}

impl Watched {
    fn now(&self) -> Duration {
        self.live.nodes.card.sys.wall_clock()
    }

    fn gpu(&mut self) -> &mut dyn Inspect {
        match &mut self.snapshot {
            Some(snapshot) => &mut **snapshot,
            None => &mut self.live,
        }
    }

    fn live(&mut self) -> Result<&mut Debugfs> {
        let why =
            "this is a snapshot: the waves were released before the job timeout; connect again to halt them";
        self.snapshot.is_none().then_some(&mut self.live).ok_or(Error::Refused(why.into()))
    }

    /// Notes a halt or a release that began at `time`, and returns how much longer the waves may stay halted.
    fn time_left(&mut self, time: Duration) -> Option<Duration> {
        let timeout = self.live.job_timeout?;
        let halted = self.live.waves.values().any(|wave| wave.hold == Hold::Ours);
        if halted != self.halted {
            let lasted = time.saturating_sub(self.since);
            self.delay = match halted {
                false => self.delay + lasted,
                // By now the job that we held up has ended, one way or the other.
                true if lasted >= timeout => Duration::ZERO,
                true => self.delay,
            };
            (self.halted, self.since) = (halted, time);
        }
        halted.then(|| {
            (timeout / TIMEOUT_DIVISOR).saturating_sub(self.delay + self.now().saturating_sub(self.since))
        })
    }

    fn serve(&mut self, jobs: &Receiver<Job>, snapshots: Snapshots) {
        let mut last_job = self.since;
        loop {
            let job = match self.time_left(last_job) {
                Some(Duration::ZERO) if !self.live.saving => {
                    if let Err(error) = self.save_and_release(snapshots) {
                        log::error!("the waves had to be released before the job timeout: {error}");
                    }
                    last_job = self.now();
                    continue;
                }
                Some(left) if !self.live.saving => jobs.recv_timeout(left),
                _ => jobs.recv().map_err(RecvTimeoutError::from),
            };
            last_job = self.now();
            match job {
                Ok(job) => job(self),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn save_and_release(&mut self, snapshots: Snapshots) -> Result<()> {
        let (timeout, live) = (self.live.job_timeout.unwrap_or_default(), &mut self.live);
        let vm = live.vm;
        let mut take = || {
            live.saving = true;
            live.deadline = Some(live.nodes.card.now()? + timeout / TIMEOUT_DIVISOR);
            live.halt()?;
            live.lift_all_but(None)?;
            (snapshots.take)(live)
        };
        let (capture, released) = (take(), live.release());
        self.snapshot.insert((snapshots.open)(capture?)?).use_vm(vm);
        log::warn!(
            "the waves run again, since the driver would reset the GPU at its job timeout of {timeout:?}; what you \
             see from now on is a snapshot of them, which `monitor save NAME` keeps"
        );
        released
    }
}

impl Watchdog {
    /// `attach` runs on the new thread.
    pub fn start<E: Send + 'static>(
        attach: impl FnOnce() -> Result<Debugfs, E> + Send + 'static,
        snapshots: Snapshots,
    ) -> Result<Self, E> {
        let ((jobs, queue), (report, attached)) = (mpsc::channel(), mpsc::channel());
        let thread = std::thread::spawn(move || match attach() {
            Ok(live) => {
                let _ = report.send(Ok(live.chip()));
                let (since, delay) = (live.attached_at, Duration::ZERO);
                let mut watched = Watched { live, snapshot: None, delay, since, halted: false };
                watched.serve(&queue, snapshots);
            }
            Err(error) => drop(report.send(Err(error))),
        });
        let chip = attached.recv().unwrap_or_else(|_| pass_panic_on())?;
        Ok(Self { chip, worker: Some((jobs, thread)), evidence: OnceCell::new() })
    }

    /// `None` if the thread has panicked, after which it has released the waves and lifted the breakpoints.
    fn try_call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Watched) -> T + Send + 'static,
    ) -> Option<T> {
        let (reply, answer) = mpsc::channel();
        self.worker.as_ref()?.0.send(Box::new(move |watched| drop(reply.send(work(watched))))).ok()?;
        answer.recv().ok()
    }

    fn call<T: Send + 'static>(&self, work: impl FnOnce(&mut Watched) -> T + Send + 'static) -> T {
        self.try_call(work).unwrap_or_else(|| pass_panic_on())
    }

    /// For what a snapshot cannot do.
    fn on_gpu<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Debugfs) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.call(|watched| work(watched.live()?))
    }
}

/// The thread has printed its message already.
fn pass_panic_on() -> ! {
    std::panic::resume_unwind(Box::new("the debugfs thread has panicked"))
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.worker.take() {
            drop(jobs);
            let _ = thread.join();
        }
    }
}

impl Inspect for Watchdog {
    fn chip(&self) -> &'static Chip {
        self.chip
    }

    fn waves(&mut self, limit: usize) -> Result<Vec<WaveId>> {
        self.call(move |watched| watched.gpu().waves(limit))
    }

    fn wave(&mut self, wave: WaveId) -> Option<WaveInfo> {
        self.call(move |watched| watched.gpu().wave(wave))
    }

    fn scalar(&mut self, wave: WaveId, register: Scalar) -> Result<Option<u64>> {
        self.call(move |watched| watched.gpu().scalar(wave, register))
    }

    fn vector(&mut self, wave: WaveId, register: Vector) -> Result<Lanes> {
        self.call(move |watched| watched.gpu().vector(wave, register))
    }

    fn read(&mut self, address: Address, buffer: &mut [u8]) -> Result<usize> {
        let length = buffer.len();
        let bytes = self.call(move |watched| watched.gpu().read_up_to(address, length))?;
        buffer[..bytes.len()].copy_from_slice(&bytes);
        Ok(bytes.len())
    }

    fn mapping(&mut self, address: u64) -> Result<Mapping> {
        self.call(move |watched| watched.gpu().mapping(address))
    }

    fn code_objects(&mut self) -> Vec<LoadedCode> {
        self.call(|watched| watched.gpu().code_objects())
    }

    fn regions(&mut self) -> Vec<Region> {
        self.call(|watched| watched.gpu().regions())
    }

    fn evidence(&self) -> Option<&Evidence> {
        self.evidence.get().or_else(|| {
            let evidence = self.call(|watched| watched.snapshot.as_ref()?.evidence().cloned())?;
            Some(self.evidence.get_or_init(|| evidence))
        })
    }

    fn use_vm(&mut self, vm: Option<Vm>) {
        self.call(move |watched| watched.gpu().use_vm(vm));
    }

    /// `None` during a panic, in which the thread cleans up by itself.
    fn execute(&mut self) -> Option<&mut dyn Execute> {
        (!std::thread::panicking()).then_some(self)
    }

    fn device(&mut self) -> Option<&mut dyn ChipRegisters> {
        Some(self)
    }
}

impl Execute for Watchdog {
    fn write_scalar(&mut self, wave: WaveId, register: Scalar, value: u64) -> Result<()> {
        self.on_gpu(move |gpu| gpu.write_scalar(wave, register, value))
    }

    fn write_vector(&mut self, wave: WaveId, register: Vector, &lanes: &Lanes) -> Result<()> {
        self.on_gpu(move |gpu| gpu.write_vector(wave, register, &lanes))
    }

    fn write(&mut self, address: Address, bytes: &[u8]) -> Result<()> {
        let bytes = bytes.to_vec();
        self.on_gpu(move |gpu| gpu.write(address, &bytes))
    }

    fn breakpoint_word(&self) -> Result<u32> {
        self.call(|watched| watched.live.breakpoint_word())
    }

    fn patch(&mut self, address: u64, word: u32) -> Result<()> {
        self.on_gpu(move |gpu| gpu.patch(address, word))
    }

    fn set_watches(&mut self, watches: &[Watch]) -> Result<()> {
        let watches = watches.to_vec();
        self.call(move |watched| watched.live.set_watches(&watches))
    }

    fn resume(&mut self, plan: &Plan) -> Result<()> {
        let plan = plan.clone();
        self.on_gpu(move |gpu| gpu.resume(&plan))
    }

    fn poll(&mut self) -> Result<Vec<Event>> {
        self.on_gpu(Debugfs::poll)
    }

    fn halt(&mut self) -> Result<Vec<Event>> {
        self.call(|watched| watched.live().map_or(Ok(Vec::new()), Debugfs::halt))
    }

    fn wake(&self) -> Wake<'_> {
        Wake::Now
    }

    fn release(&mut self) -> Result<()> {
        self.call(|watched| watched.live.release())
    }

    fn reattach(&mut self) -> Result<()> {
        self.evidence.take();
        self.call(|watched| {
            (watched.snapshot, watched.delay) = (None, Duration::ZERO);
            watched.live.reattach()
        })
    }
}

impl ChipRegisters for Watchdog {
    fn shader_engines(&self) -> u8 {
        self.call(|watched| watched.live.shader_engines())
    }

    fn read_register(&mut self, bank: Bank, register: &Register) -> Result<u32> {
        let register = register.clone();
        self.on_gpu(move |gpu| gpu.read_register(bank, &register))
    }

    fn write_register(&mut self, bank: Bank, register: &Register, value: u32) -> Result<()> {
        let register = register.clone();
        self.on_gpu(move |gpu| gpu.write_register(bank, &register, value))
    }

    fn allocate(&mut self, bytes: u64) -> Result<u64> {
        self.on_gpu(move |gpu| gpu.allocate(bytes))
    }
}
