//! Runs Linux's own context-save handlers on the simulator, and reads what they write with the back end's parser.
//!
//! Only the control stack and the address given to each wave, which the SPI provides, are our own work here.

use std::process::Command;

use super::machine::{Setup, SimulatedHost};
use crate::amdgpu::chip::Flag;
use crate::amdgpu::cwsr::{self, Layout, Queue, SavedWave};
use crate::amdgpu::isa::{self, Inst, Place, Role};
use crate::amdgpu::process::ProcessMemory;
use crate::amdgpu::trap::Registers;
use crate::model::{Address, HwReg, Lanes, RegionKind, Result, Scalar, Space, WaveId};
use crate::os::headers::kernel_source;
use crate::sim::exec::{self, Op, Outcome};
use crate::sim::kmd::save;
use crate::sim::via::machine::Machine;
use crate::sim::wave::Wave;
use crate::sim::{Argument, Device, Launch, Runtime, StopPolicy};

const ITEMS: u32 = 128;
const ROUNDS: u32 = 9;
/// With the address of a wave's place, the SPI tells it whether to see to the LDS.
const FIRST_WAVE: u64 = 1 << 58;

fn handler(name: &str) -> Vec<u8> {
    let header =
        std::fs::read_to_string(kernel_source("drivers/gpu/drm/amd/amdkfd/cwsr_trap_handler.h")).unwrap();
    let array =
        header.split_once(&format!("cwsr_trap_{name}_hex[] = {{")).unwrap().1.split_once('}').unwrap().0;
    let words = array.split(',').filter_map(|word| word.trim().strip_prefix("0x"));
    words.flat_map(|word| u32::from_str_radix(word, 16).unwrap().to_le_bytes()).collect()
}

/// One workgroup of `churn`, in the middle of its loop.
fn churning(target: &str, lanes: u8) -> SimulatedHost {
    let output = tempfile::NamedTempFile::new().unwrap();
    let mut clang = Command::new("clang-19");
    clang.current_dir(env!("CARGO_MANIFEST_DIR")).args([
        "-target",
        "amdgcn-amd-amdhsa",
        "-nogpulib",
        "-cl-std=CL2.0",
        "-O1",
    ]);
    clang
        .args([&format!("-mcpu={target}"), "-Itests/it/common", "tests/it/kfd/kernels.cl", "-o"])
        .arg(output.path());
    assert!(clang.args((lanes == 64).then_some("-mwavefrontsize64")).status().unwrap().success());
    let (object, kernel) = crate::amdgpu::object::open_kernel(output.path(), None, Some("churn")).unwrap();
    let mut launch = Launch::new("churn".into(), object, kernel, [1; 3], [ITEMS, 1, 1]);
    launch.arguments = vec![
        Argument::Buffer(4 * u64::from(ITEMS), Vec::new().into()),
        Argument::Integer(ROUNDS.to_le_bytes().into()),
    ];
    let mut workstation =
        SimulatedHost::new(Machine::new(Runtime::start(launch).unwrap()), Setup::default()).unwrap();
    workstation.start();
    let machine = workstation.device();
    let waves: Vec<_> = machine.waves().collect();
    let is_early = |machine: &Device, wave| {
        let pc = machine.wave(wave).unwrap().pc;
        machine.can_run(wave) && machine.disassemble(wave, pc).unwrap().1 != "s_setprio 3"
    };
    while let Some(&wave) = waves.iter().find(|&&wave| is_early(machine, wave)) {
        machine.run_wave(wave, 1, StopPolicy::Live);
    }
    for wave in waves {
        machine.run_wave(wave, 30 + u64::from(wave.0), StopPolicy::Live);
    }
    workstation
}

/// A copy of the save area.
struct Area {
    base: u64,
    bytes: Vec<u8>,
}

impl Area {
    fn at(&self, address: u64, bytes: usize) -> Option<&[u8]> {
        self.bytes.get(address.checked_sub(self.base)? as usize..)?.chunks(bytes).next()
    }
}

struct Bus<'a>(&'a mut Area, &'a mut [u8]);

impl exec::Memory for Bus<'_> {
    fn readable(&self, address: u64, bytes: usize) -> Option<&[u8]> {
        self.0.at(address, bytes)
    }

    fn writable(&mut self, address: u64, bytes: usize) -> Option<&mut [u8]> {
        self.0.bytes.get_mut(address.checked_sub(self.0.base)? as usize..)?.chunks_mut(bytes).next()
    }

    fn lds(&self) -> &[u8] {
        self.1
    }

    fn lds_mut(&mut self) -> &mut [u8] {
        self.1
    }

    fn clock(&self) -> u64 {
        0
    }
}

impl ProcessMemory for Area {
    fn read(&mut self, range: std::ops::Range<u64>) -> Result<Vec<u8>> {
        Ok(self.at(range.start, (range.end - range.start) as usize).unwrap_or_default().into())
    }
}

/// A workgroup on its way out of the GPU or back in.
struct Preemption {
    workstation: SimulatedHost,
    area: Area,
    places: Vec<save::Place>,
    handler: Vec<u8>,
    /// In the order of `places`.
    waves: Vec<Wave>,
    lds: Vec<u8>,
}

impl Preemption {
    fn new(mut workstation: SimulatedHost, handler: Vec<u8>) -> Self {
        // That gives the control stack and the places. The waves that it writes are wiped.
        let id = workstation.rocr.queues[0].id;
        let process = workstation.rocr.process();
        let places = process.save(id).unwrap().places.clone();
        let queue = process.queue_entries()[id as usize];
        let mut area = Area {
            base: queue.ctx_save_restore_address,
            bytes: vec![0; queue.ctx_save_restore_area_size as usize],
        };
        process.client.read(area.base, &mut area.bytes).unwrap();
        area.bytes[(places[0].address - area.base) as usize..].fill(0x55);
        let waves = places.iter().map(|place| process.device.wave(place.wave).unwrap().clone()).collect();
        let lds = process.device.group(places[0].wave).unwrap().0.lds.clone();
        Self { workstation, area, places, handler, waves, lds }
    }

    /// What the handlers read of a wave's allocation.
    fn allocate(&self, wave: &mut Wave) {
        let (vgprs, agprs) = (u32::from(wave.vgpr_count()), u32::from(wave.agpr_count()));
        let unified = wave.field(HwReg::GprAlloc, "ACCV_OFFSET").is_some();
        wave.set_field(
            HwReg::GprAlloc,
            "VGPR_SIZE",
            if unified { (vgprs + agprs) / 8 } else { vgprs / 4 } - 1,
        );
        wave.set_field(HwReg::GprAlloc, "ACCV_OFFSET", vgprs / 4 - 1);
        wave.set_field(HwReg::GprAlloc, "SGPR_SIZE", 112 / 16 - 1);
        // SQ_WAVE_LDS_ALLOC_GRANULARITY in gfx12's handler, which is the first whose HALT is not in STATUS.
        let granule = if wave.chip().flag(Flag::Halt).unwrap().0 == HwReg::Status { 256 } else { 512 };
        wave.set_field(HwReg::LdsAlloc, "LDS_SIZE", self.lds.len() as u32 / granule);
        wave.set_flag(Flag::Wave64, wave.lanes() == 64);
        wave.set_flag(Flag::Priv, true);
        wave.set_flag(Flag::TrapEn, true);
    }

    /// One wave after another, so that the handler's barriers have nothing to wait for.
    fn run(&mut self, wave: &mut Wave, entry: u64, place: u64) -> Outcome {
        wave.pc = entry;
        for _ in 0..100_000 {
            let inst = isa::decode(wave.chip(), wave.lanes(), &self.handler[wave.pc as usize..]).unwrap();
            if stand_in(&inst, wave) {
                wave.pc += inst.size as u64;
                continue;
            }
            let mut bus = Bus(&mut self.area, &mut self.lds);
            match Op::new(&inst, wave.chip(), wave.lanes()).execute(wave, &mut bus) {
                // The SPI answers MSG_SAVEWAVE in EXEC.
                _ if inst.opcode.mnemonic.starts_with("s_sendmsg") => wave.set_scalar(Scalar::Exec, place),
                Outcome::Next | Outcome::StateChanged | Outcome::Sleep => {}
                end @ (Outcome::EndSaved | Outcome::Returned) => return end,
                other => panic!("`{inst}` at {:#x} gave {other:?}", wave.pc),
            }
        }
        panic!("the handler does not end")
    }

    fn places(&self) -> Vec<u64> {
        self.places.iter().map(|place| place.address | (u64::from(place.has_lds) * FIRST_WAVE)).collect()
    }

    /// Returns what our parser finds, in the order of `waves`.
    fn save(&mut self) -> Vec<SavedWave> {
        for (mut wave, place) in self.waves.clone().into_iter().zip(self.places()) {
            self.allocate(&mut wave);
            // Before gfx10, FLAT_SCRATCH is another name for s102 and s103. The simulator keeps them apart.
            for (half, shift) in [(102, 0), (103, 32)].into_iter().filter(|_| !self.waves[0].chip().wave32) {
                wave.set_scalar(Scalar::Sgpr(half), wave.scalar(Scalar::FlatScratch) >> shift);
            }
            wave.set_flag(Flag::SaveCtx, true);
            wave.set_scalar(Scalar::Ttmp(0), wave.pc);
            wave.set_scalar(Scalar::Ttmp(1), wave.pc >> 32);
            assert_eq!(self.run(&mut wave, 0, place), Outcome::EndSaved);
        }
        let queue = Queue {
            save_area: self.area.base,
            area_bytes: self.area.bytes.len() as u64,
            xccs: 1,
            ..Queue::default()
        };
        let layout = Layout::of(self.waves[0].chip()).unwrap();
        let saved = cwsr::read_queues(layout, &mut self.area, &[queue]).unwrap().remove(0).waves;
        assert_eq!(saved.len(), self.waves.len());
        saved.into_iter().rev().collect()
    }

    /// Makes new waves, and new LDS, from the save area alone.
    fn restore(&mut self) {
        self.lds.fill(0xaa);
        for (index, place) in self.places().into_iter().enumerate() {
            let old = &self.waves[index];
            let mut wave = Wave::new(old.chip(), old.lanes(), old.vgpr_count(), old.agpr_count());
            self.allocate(&mut wave);
            wave.set_scalar(Scalar::Exec, place);
            assert_eq!(self.run(&mut wave, 4, place), Outcome::Returned);
            if !wave.chip().wave32 {
                let [low, high] = [102, 103].map(|half| wave.scalar(Scalar::Sgpr(half)));
                wave.set_scalar(Scalar::FlatScratch, high << 32 | low);
            }
            self.waves[index] = wave;
        }
    }
}

/// Does the instructions that the simulator leaves to its caller or has no state for. False for any other.
fn stand_in(inst: &Inst, wave: &mut Wave) -> bool {
    let text = inst.to_string();
    // IB_STS2.WAVE64, and gfx12's SCHED_MODE. LLVM has no name for either register.
    let value = [("hwreg(28, 11, 1)", wave.lanes() == 64), ("hwreg(26", false)];
    let Some((_, value)) = value.into_iter().find(|(name, _)| text.contains(name)) else {
        return text.contains("barrier");
    };
    if let Some(Place::Ttmp(number)) = inst.operand(Role::Dst).map(|operand| operand.place) {
        wave.set_scalar(Scalar::Ttmp(number), value.into());
    }
    true
}

/// Every register that a program or a debugger can count on across a save.
fn scalars(wave: &Wave) -> Vec<Scalar> {
    let sgprs = if wave.chip().wave32 { 106 } else { 102 };
    let state = match wave.chip().flag(Flag::Halt).unwrap().0 {
        HwReg::Status => &[HwReg::Trapsts][..],
        _ => &[HwReg::ExcpFlagUser, HwReg::TrapCtrl],
    };
    [Scalar::Pc, Scalar::Exec, Scalar::Vcc, Scalar::FlatScratch, Scalar::M0, Scalar::Hw(HwReg::Mode)]
        .into_iter()
        .chain(state.iter().copied().map(Scalar::Hw))
        .chain((0..sgprs).map(Scalar::Sgpr))
        .chain((4..=11).chain([13]).map(Scalar::Ttmp))
        .collect()
}

/// Gives every register and every dword of LDS a value of its own.
fn scramble(preemption: &mut Preemption) {
    let mut values = (1u32..).map(|number| number.wrapping_mul(0x9e37_79b9));
    let mut next = || values.next().unwrap();
    for wave in &mut preemption.waves {
        for register in scalars(wave) {
            let value = u64::from(next()) | u64::from(next()) << 32;
            let valid = match register {
                Scalar::Pc => 0xffff_ffff_fffc,
                Scalar::Exec => u64::MAX >> (64 - wave.lanes()),
                // The float modes, and sticky float exceptions that are not enabled.
                Scalar::Hw(HwReg::TrapCtrl) => 0x100,
                Scalar::Hw(_) => 0x7f,
                // The handlers keep IB_STS in the top bits of these.
                Scalar::Ttmp(11 | 13) => 0x7f_ffff,
                _ => u64::MAX,
            };
            wave.set_scalar(register, value & valid);
        }
        wave.set_flag(Flag::Scc, true);
        wave.set_flag(Flag::Halt, true);
        wave.set_flag(Flag::DebugEn, true);
        for register in save::vectors(wave) {
            wave.vector_mut(register).unwrap().fill_with(&mut next);
        }
    }
    preemption.lds.as_chunks_mut().0.fill_with(|| next().to_le_bytes());
}

fn recovers_every_register(mut preemption: Preemption) {
    scramble(&mut preemption);
    let (waves, lds) = (preemption.waves.clone(), preemption.lds.clone());
    let saved = preemption.save();
    preemption.restore();
    assert_eq!(preemption.lds, lds);
    let memory = &mut preemption.area;
    for ((wave, saved), restored) in waves.iter().zip(&saved).zip(&preemption.waves) {
        for register in scalars(wave) {
            assert_eq!(saved.get(register), Some(wave.scalar(register)), "{register}");
            assert_eq!(restored.scalar(register), wave.scalar(register), "restored {register}");
        }
        for flag in [Flag::Scc, Flag::Halt, Flag::DebugEn, Flag::Valid, Flag::Vccz, Flag::IllegalInst] {
            assert_eq!(saved.flag(flag), wave.flag(flag), "{flag:?}");
        }
        assert!(wave.vgpr_count() >= 24 && (wave.agpr_count() >= 8) == wave.chip().agprs);
        for register in save::vectors(wave) {
            let lanes = saved.read_vector(register, memory).unwrap();
            assert_eq!(lanes, Lanes::from_values(wave.vector(register).unwrap().to_vec()), "{register}");
            assert_eq!(restored.vector(register), wave.vector(register), "restored {register}");
        }
        let (mut found, address) =
            (vec![0; 2 * lds.len()], Address { space: Space::Lds(WaveId(1)), offset: 0 });
        let length = memory.read_pieces(&saved.locate(address, found.len()), &mut found).unwrap();
        assert_eq!(found[..length], lds);
    }
}

fn finishes_after_a_restore(mut preemption: Preemption) {
    preemption.save();
    preemption.restore();
    let Preemption { mut workstation, places, waves, lds, .. } = preemption;
    let machine = workstation.device();
    let queue = machine.dispatch_of(places[0].wave).unwrap().queue;
    machine.suspend_queue(queue, false);
    machine.write(Address { space: Space::Lds(places[0].wave), offset: 0 }, &lds).unwrap();
    for (place, wave) in places.iter().zip(waves) {
        *machine.wave_mut(place.wave).unwrap() = wave;
    }
    machine.run(1_000_000);
    assert!(machine.is_idle());
    let out = machine.memory().regions().find(|region| region.kind == RegionKind::Argument(0)).unwrap();
    let mut found = [0u32; ITEMS as usize];
    machine.memory().read(out.range.start, bytemuck::cast_slice_mut(&mut found));
    let expected =
        |i: u32| (0..ROUNDS).map(|round| 7 * ((i + round) % ITEMS) + 1).sum::<u32>() + 100 * i + i % 4;
    assert_eq!(found.to_vec(), (0..ITEMS).map(expected).collect::<Vec<_>>());
}

macro_rules! handlers {
    ($($test:ident: $name:literal on $target:literal with $lanes:literal;)*) => {$(
        #[test]
        fn $test() {
            let preemption = || Preemption::new(churning($target, $lanes), handler($name));
            recovers_every_register(preemption());
            finishes_after_a_restore(preemption());
        }
    )*};
}

handlers! {
    gfx9: "gfx9" on "gfx900" with 64;
    gfx908: "arcturus" on "gfx908" with 64;
    gfx90a: "aldebaran" on "gfx90a" with 64;
    gfx942: "gfx9_4_3" on "gfx942" with 64;
    gfx10_1: "nv1x" on "gfx1010" with 32;
    gfx10_3: "gfx10" on "gfx1030" with 32;
    gfx10_3_wave64: "gfx10" on "gfx1030" with 64;
    gfx11: "gfx11" on "gfx1100" with 32;
    gfx12: "gfx12" on "gfx1200" with 32;
}
