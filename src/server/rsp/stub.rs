//! The target as one client sees it: waves are threads with numbered registers.

use super::notices;
use super::packet::Features;
use super::registers::{Register, number_in};
use super::thread::{ThreadId, ThreadSelection};
use super::watches::Watches;
use crate::amdgpu::chip::Flag;
use crate::control::{Debugger, Report, Request};
use crate::model::{Error, Focus, Lanes, Result, Scalar, WaveId};
use crate::server::monitor::Monitor;
use crate::source::view::{Carrier, Library, NO_WAVES, WAVE_ENDED};

/// How the client's process is related to ours.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Stranger,
    /// It started us, for `--stdio`.
    Parent,
    /// We started it.
    Child,
}

#[derive(Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepUnit {
    Line,
    Instruction,
}

/// What the client has told us, and what its packets give away.
#[derive(Default)]
pub struct ClientState {
    pub features: Features,
    /// The last resume, while one user command is still running. Cleared when the client fetches the thread
    /// list, as it does before prompting.
    pub command_in_progress: Option<Request>,
    /// What the client script has said that the command in progress steps by.
    pub step_unit: Option<StepUnit>,
    /// The lldb script has said that the user sees this stop.
    pub script_saw_stop: bool,
    /// The active lanes that were not offered the hit that the user sees.
    pub unoffered_lanes: u64,
    /// The waves whose PC lldb is told is one byte further on. It takes no second hit without a move in between.
    pub displaced: Vec<WaveId>,
    /// How wide the vector registers are in the target description that it has read.
    pub described_lanes: u8,
    /// The parts of a source file that the client script has sent so far.
    pub source_text: String,
    pub wants_error_text: bool,
    pub has_fetched_files: bool,
    pub has_outdated_script: bool,
}

pub struct Stub<'a> {
    pub debugger: &'a mut Debugger,
    pub monitor: &'a mut Monitor,
    pub origin: Origin,
    pub client: ClientState,
    pub selection: ThreadSelection,
    pub watches: Watches,
    /// The last stop.
    pub report: Report,
    /// A wave that has ended stays for one stop where the client would otherwise lose its place.
    pub ended: Option<WaveId>,
}

impl<'a> Stub<'a> {
    pub fn new(debugger: &'a mut Debugger, monitor: &'a mut Monitor, origin: Origin) -> Result<Self> {
        let report = debugger.connect()?;
        let selection = ThreadSelection { general: ThreadId::Placeholder, resumed: None };
        let (client, watches, ended) = Default::default();
        let mut stub = Self { debugger, monitor, origin, client, selection, watches, report, ended };
        stub.selection.general = stub.subject();
        stub.end_command();
        Ok(stub)
    }

    /// The client has shown the user a stop.
    pub fn end_command(&mut self) {
        (self.client.command_in_progress, self.client.step_unit) = (None, None);
        self.debugger.end_command();
        self.monitor.face_forward();
    }

    pub fn host_threads(&self) -> impl Iterator<Item = ThreadId> {
        self.debugger.host.iter().flat_map(|host| &host.threads).copied().map(ThreadId::Host)
    }

    /// The thread that the last stop is about. A stop of the whole program leaves a selected host thread selected.
    pub fn subject(&self) -> ThreadId {
        let selected = self.host_threads().find(|thread| *thread == self.selection.general);
        match self.report {
            Report::Host(thread, _) => ThreadId::Host(thread),
            Report::Stuck(..) if let Some(selected) = selected => selected,
            ref report => (report.wave().map(ThreadId::Wave).or(selected).or(self.host_threads().next()))
                .unwrap_or(ThreadId::Placeholder),
        }
    }

    /// Host threads come first. Empty only once the program has ended.
    pub fn threads(&self) -> Vec<ThreadId> {
        if matches!(self.report, Report::Exited(_)) {
            return Vec::new();
        }
        let waves = self.debugger.listed().iter().chain(&self.ended);
        let threads = Vec::from_iter(self.host_threads().chain(waves.copied().map(ThreadId::Wave)));
        if threads.is_empty() { vec![ThreadId::Placeholder] } else { threads }
    }

    /// The id as this client writes it.
    pub fn spell(&self, thread: ThreadId) -> String {
        format!("{}{:x}", if self.client.features.multiprocess { "p1." } else { "" }, thread.number())
    }

    /// The thread's wave, if it has one that is resident.
    pub fn resident(&mut self, thread: ThreadId) -> Option<WaveId> {
        thread.wave().filter(|wave| self.debugger.gpu().wave(*wave).is_some())
    }

    pub fn focus(&mut self, thread: ThreadId) -> Option<Focus> {
        self.resident(thread).map(|wave| self.debugger.focus(wave))
    }

    /// The thread's name, and what is remarkable about it.
    pub fn title(&mut self, thread: ThreadId) -> (String, Option<String>) {
        if let (ThreadId::Host(thread), Some(host)) = (thread, self.debugger.host_threads()) {
            return (host.name(thread), Some(format!("LWP {thread}")));
        }
        let Some(wave) = thread.wave() else { return ("no waves".into(), None) };
        let Some(info) = self.debugger.gpu().wave(wave) else { return ("AMDGPU Wave (ended)".into(), None) };
        (info.to_string(), info.remark())
    }

    /// The executable, and then every other file with symbols.
    pub fn files(&self) -> Vec<Library> {
        let view = &self.debugger.view;
        let host = self.debugger.host.iter().flat_map(|host| host.modules()).map(|module| Library {
            path: module.path.clone(),
            load_bias: module.load_bias,
            address: module.range.start,
        });
        host.chain([view.main()].into_iter().chain(view.libraries()).cloned()).collect()
    }

    /// The warnings that the client cannot have seen on our standard error.
    pub fn notices(&self) -> String {
        Some(notices::take()).filter(|_| self.origin == Origin::Stranger).unwrap_or_default()
    }

    pub fn pc(&mut self, thread: ThreadId) -> Option<u64> {
        match (self.resident(thread), thread, &self.report) {
            (Some(wave), ..) => {
                let focus = self.debugger.focus(wave);
                let pc = self.debugger.with_view(|view, gpu| view.pc(gpu, focus));
                pc.map(|pc| pc + u64::from(self.client.displaced.contains(&wave)))
            }
            (None, ThreadId::Host(_), _) => self.number(thread, None, Register::Scalar(Scalar::Pc)).ok()?,
            (None, ThreadId::Wave(_), _) => Some(WAVE_ENDED),
            (None, ThreadId::Placeholder, Report::AtEnd(pc)) => Some(*pc),
            (None, ThreadId::Placeholder, _) => Some(NO_WAVES),
        }
    }

    /// The values of `Register::first`, with `None` for those that are unavailable.
    pub fn first_registers(&mut self, thread: ThreadId) -> Result<Vec<Option<u64>>> {
        let focus = self.focus(thread);
        Register::first().map(|register| self.number(thread, focus, register)).collect()
    }

    fn number(&mut self, thread: ThreadId, focus: Option<Focus>, register: Register) -> Result<Option<u64>> {
        if let ThreadId::Host(thread) = thread {
            return Ok(self
                .host_register(thread, register)
                .and_then(|bytes| bytes.try_into().ok())
                .map(u64::from_le_bytes));
        }
        if register == Register::Scalar(Scalar::Pc) {
            return Ok(self.pc(thread));
        }
        self.debugger.with_view(|view, gpu| number_in(view, gpu, focus, register))
    }

    fn host_register(&mut self, thread: i32, register: Register) -> Option<Vec<u8>> {
        let mut bytes = self.debugger.host_threads()?.register(thread, register.host_number()?)?;
        bytes.resize(register.bytes(), 0);
        Some(bytes)
    }

    /// `None` if it is unavailable.
    pub fn read_register(&mut self, thread: ThreadId, register: Register) -> Result<Option<Vec<u8>>> {
        if let ThreadId::Host(thread) = thread {
            return Ok(self.host_register(thread, register));
        }
        let focus = self.focus(thread);
        if let Register::Carrier(carrier) = register {
            let value = self.debugger.with_view(|view, gpu| view.carrier(gpu, focus, carrier));
            return Ok(value.map(|value| value.to_le_bytes()[..register.bytes()].to_vec()));
        }
        if let (Register::Position(position), Some(focus)) = (register, focus) {
            let words = position.words(self.debugger.gpu(), focus);
            return Ok(words.map(|words| words.into_iter().flat_map(u32::to_le_bytes).collect()));
        }
        let (Register::Vector(vector, width), Some(Focus { wave, .. })) = (register, focus) else {
            let value = self.number(thread, focus, register)?;
            return Ok(value.map(|value| u128::from(value).to_le_bytes()[..register.bytes()].to_vec()));
        };
        // A client shows the unknown part of a register as zeros, so one unknown lane withholds them all.
        let lanes = self.debugger.gpu().vector(wave, vector)?;
        let whole = self.debugger.gpu().wave(wave).is_some_and(|info| info.lane_mask() & !lanes.known == 0);
        Ok(whole.then(|| (0..width).flat_map(|lane| lanes.get(lane).unwrap_or(0).to_le_bytes()).collect()))
    }

    pub fn write_register(&mut self, thread: ThreadId, register: Register, bytes: &[u8]) -> Result<()> {
        let refused = |why: &str| Error::Refused(why.into());
        if let (ThreadId::Host(thread), Some(host)) = (thread, self.debugger.host_threads()) {
            let number = register.host_number().ok_or_else(|| refused("only a wave has this register"))?;
            return host.write_register(thread, number, bytes);
        }
        let focus @ Focus { wave, .. } =
            self.focus(thread).ok_or_else(|| refused("this thread is not a wave"))?;
        if bytes.len() != register.bytes() {
            return Err(refused("the value has another size than the register"));
        }
        let value = bytes.iter().take(8).rev().fold(0, |value, byte| value << 8 | u64::from(*byte));
        // After a call gdb writes every register back, and a write would discard the history ahead.
        let always_acts = matches!(register, Register::Lane | Register::Carrier(Carrier::Rax | Carrier::Rdx));
        if !always_acts && self.read_register(thread, register)?.is_some_and(|old| old == bytes) {
            return Ok(());
        }
        match register {
            Register::Scalar(Scalar::Pc) => {
                self.debugger.with_view(|view, gpu| view.set_pc(gpu, focus, value))
            }
            Register::Carrier(carrier) => {
                self.debugger.with_view(|view, gpu| view.set_carrier(gpu, focus, carrier, value.into()))
            }
            Register::Lane => self.debugger.set_lane(wave, value),
            Register::Position(_) => Err(refused("a position cannot be changed")),
            Register::Scalar(scalar) => self.debugger.write_scalar(wave, scalar, value),
            Register::Scc => {
                let gpu = self.debugger.gpu();
                let unavailable = || refused("SCC is unavailable");
                let (holder, field) = gpu.chip().flag(Flag::Scc).ok_or_else(unavailable)?;
                let old = gpu.scalar(wave, Scalar::Hw(holder))?.ok_or_else(unavailable)?;
                let new = field.set(old as u32, u32::from(value != 0));
                self.debugger.write_scalar(wave, Scalar::Hw(holder), new.into())
            }
            Register::Vector(vector, _) => {
                let mut lanes =
                    Lanes::from_values(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
                lanes.known &= self.debugger.gpu().wave(wave).map_or(0, |info| info.lane_mask());
                self.debugger.write_vector(wave, vector, &lanes)
            }
            Register::Idle(..) => Err(refused("the GPU has no such register")),
        }
    }
}
