//! The device as a driver uses it: launches from bare registers, several queues, and the host's memory.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use object::{Object, ObjectSection};

use super::{Change, Config, Device};
use crate::amdgpu::chip::Chip;
use crate::model::{Address, Region, RegionKind, Scalar, Space, Vector, WaveId};
use crate::sim::DeviceEvent;
use crate::sim::dispatch::{ComputeRegisters, Queue, QueueId, Scratch, TrapHandler};
use crate::sim::memory::{Backing, HostAccess, Mapping, PAGE, Userptr};

const CODE: u64 = 0x8000_0010_0000;
const DATA: u64 = 0x7f12_3456_7000;
/// Bits of COMPUTE_PGM_RSRC2.
const SCRATCH_EN: u32 = 1;
const TWO_USER_SGPRS: u32 = 2 << 1;
const TGID_X_EN: u32 = 1 << 7;
const TG_SIZE_EN: u32 = 1 << 10;
const TWO_AXES: u32 = 1 << 11;

fn map(device: &mut Device, start: u64, pages: u64, backing: Backing) {
    let region =
        Region { name: "test".into(), range: start..start + pages * PAGE as u64, kind: RegionKind::Data };
    let executable = start == CODE;
    device.map(Mapping { region, writable: !executable, executable, backing }).unwrap();
}

/// A device with this program at `CODE`.
fn device(gfx: &str, program: &str) -> Device {
    let mut clang = Command::new("clang-19");
    clang.args(["-target", "amdgcn-amd-amdhsa", "-c", "-xassembler", "-", "-o-", &format!("-mcpu={gfx}")]);
    let mut clang =
        clang.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().expect("clang-19 is installed");
    clang.stdin.take().unwrap().write_all(program.replace(';', "\n").as_bytes()).unwrap();
    let elf = clang.wait_with_output().unwrap().stdout;
    let elf = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*elf).unwrap();
    let mut device = Device::new(Chip::named(gfx).unwrap(), Config::default()).unwrap();
    map(&mut device, CODE, 1, Backing::Zeros);
    device.write(Address::global(CODE), elf.section_by_name(".text").unwrap().data().unwrap()).unwrap();
    device
}

/// One work-item, with the address of `DATA` in s[0:1].
fn registers(offset: u64) -> ComputeRegisters {
    ComputeRegisters {
        program: CODE + offset,
        resources: [1, TWO_USER_SGPRS, 0],
        user_data: vec![DATA as u32, (DATA >> 32) as u32],
        block: [1; 3],
        grid: [1; 3],
        ..ComputeRegisters::default()
    }
}

fn submit(device: &mut Device, registers: ComputeRegisters) -> QueueId {
    let queue = device.create_queue(Queue::default());
    device.submit(queue, registers).unwrap();
    queue
}

/// Runs until nothing more happens, and gives the events in words.
fn run(device: &mut Device) -> Vec<String> {
    let describe = |event| match event {
        DeviceEvent::DispatchComplete { queue } => {
            format!("queue {} completes", queue.0)
        }
        DeviceEvent::Idle => "idle".into(),
        DeviceEvent::Interrupt { m0, in_handler, .. } => format!("interrupt {m0} {in_handler}"),
        DeviceEvent::Trapped(trap) => trap.fault.map_or(format!("trap {}", trap.id), |fault| fault.detail),
        DeviceEvent::Watched(..) | DeviceEvent::Held(..) => "held".into(),
    };
    let batches = std::iter::repeat_with(|| {
        device.run(50_000);
        device.take_events()
    });
    batches.take_while(|events| !events.is_empty()).flatten().map(describe).collect()
}

#[test]
fn the_last_workgroups_are_partial() {
    let device = &mut device("gfx900", "s_endpgm");
    let resources = [1, TWO_USER_SGPRS | TGID_X_EN | TWO_AXES, 0];
    let (block, partial, start, grid) = ([48, 2, 1], [5, 0, 0], [10, 0, 0], [2, 1, 1]);
    submit(device, ComputeRegisters { resources, block, partial, start, grid, ..registers(0) });
    assert_eq!(device.waves().map(|wave| wave.0).collect::<Vec<_>>(), [1, 2, 3]);
    let wave = device.wave(WaveId(3)).unwrap();
    assert_eq!((wave.exec(), wave.scalar(Scalar::Sgpr(2))), (0x3ff, 11));
    assert_eq!(wave.vector(Vector::Vgpr(0)).unwrap()[..10], [0, 1, 2, 3, 4, 0, 1, 2, 3, 4]);
    assert_eq!(wave.vector(Vector::Vgpr(1)).unwrap()[..10], [0, 0, 0, 0, 0, 1, 1, 1, 1, 1]);
    assert_eq!(run(device), ["queue 1 completes", "idle"]);
}

#[test]
fn system_sgprs_follow_the_user_sgprs() {
    let size = 1 << 20 | 1 << 6 | 2;
    for (gfx, expected) in
        [("gfx1030", [1, size, 3 << 10]), ("gfx1100", [1, size, 0]), ("gfx1201", [size, 0, 0])]
    {
        let device = &mut device(gfx, "s_endpgm");
        let resources = [1, SCRATCH_EN | TWO_USER_SGPRS | TGID_X_EN | TG_SIZE_EN, 0];
        let scratch = Scratch { base: DATA, wave_bytes: 1 << 10, waves: 5, lane_bytes: 16 };
        submit(
            device,
            ComputeRegisters { resources, block: [128, 1, 1], grid: [3, 1, 1], scratch, ..registers(0) },
        );
        assert_eq!(device.waves().count(), 4, "scratch limits how many are resident");
        let wave = device.wave(WaveId(4)).unwrap();
        assert_eq!([2, 3, 4].map(|number| wave.scalar(Scalar::Sgpr(number))), expected, "{gfx}");
    }
}

#[test]
fn lds_comes_in_the_chips_granule() {
    for (gfx, bytes) in [("gfx942", 512), ("gfx950", 1280)] {
        let mut device = Device::new(Chip::named(gfx).unwrap(), Config::default()).unwrap();
        submit(&mut device, ComputeRegisters { lds_bytes: 4, ..registers(0) });
        assert_eq!(device.read(Address { space: Space::Lds(WaveId(1)), offset: 0 }, &mut [0; 4096]), bytes);
    }
}

/// At 0, waits until the first word is set, and then copies the second to the third. At 256, sets the first.
const WAIT_AND_SET: &str = "v_mov_b32 v0, 0; again: global_load_dword v1, v0, s[0:1]; v_cmp_eq_u32 vcc, 0, v1
    s_cbranch_vccnz again; global_load_dword v1, v0, s[0:1] offset:4; global_store_dword v0, v1, s[0:1] offset:8
    s_endpgm; .p2align 8; v_mov_b32 v1, 1; global_atomic_add v0, v1, s[0:1]; s_endpgm";

#[test]
fn queues_run_at_once_and_each_in_order() {
    let device = &mut device("gfx900", WAIT_AND_SET);
    map(device, DATA, 1, Backing::Zeros);
    let first = submit(device, registers(0));
    device.submit(first, registers(256)).unwrap();
    assert!(run(device).is_empty());
    assert_eq!(device.prove_stuck(&[WaveId(1)]), Some(vec![DATA]));

    let second = submit(device, registers(256));
    assert_ne!(device.info(WaveId(1)).unwrap().slot, device.info(WaveId(3)).unwrap().slot);
    device.suspend_queue(second, true);
    assert!(run(device).is_empty());
    device.suspend_queue(second, false);
    let order = ["queue 2 completes", "queue 1 completes", "queue 1 completes", "idle"];
    assert_eq!(run(device), order);
}

impl Userptr for File {
    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> std::io::Result<()> {
        self.read_exact_at(buffer, offset)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> std::io::Result<()> {
        self.write_all_at(bytes, offset)
    }
}

#[test]
fn waves_and_the_host_see_each_others_writes() {
    let accesses = [HostAccess::InPlace, HostAccess::Cached];
    for (access, is_shared) in accesses.into_iter().flat_map(|access| [(access, true), (access, false)]) {
        let (device, file) = (&mut device("gfx900", WAIT_AND_SET), Arc::new(tempfile::tempfile().unwrap()));
        file.set_len(PAGE as u64).unwrap();
        let shared = Backing::Shared {
            map: crate::sim::memory::SharedPages::new(&file, 0, PAGE as u64).unwrap(),
            offset: 0,
            coherent: true,
        };
        map(device, DATA, 1, if is_shared { shared } else { Backing::Userptr(file.clone()) });
        device.set_host_access(access);
        let words = || {
            let mut words = [0u32; 4];
            file.read_exact_at(bytemuck::bytes_of_mut(&mut words), 0).map(|()| words).unwrap()
        };
        let queue = submit(device, registers(0));
        assert!(run(device).is_empty());
        file.write_all_at(bytemuck::bytes_of(&[5, 77, 0, 9]), 0).unwrap();
        assert_eq!((run(device).len(), words()), (2, [5, 77, 77, 9]));

        // The host writes after the device has copied the page, and before the atomic.
        device.submit(queue, registers(256)).unwrap();
        device.memory().readable(DATA, 4);
        device.take_change();
        assert_eq!(device.memory().update(DATA, 4, |old| old + 10), Some(5));
        assert_eq!((run(device).len(), words()), (2, [16, 77, 77, 9]));
        let raced = matches!(device.take_change(), Some(Change::Irreversible(_)));
        assert_eq!(raced, access == HostAccess::Cached || !is_shared);
    }
}

#[test]
fn unmapping_cuts_a_hole_and_a_fault_there_halts_the_wave() {
    let device = &mut device("gfx900", WAIT_AND_SET);
    map(device, DATA - PAGE as u64, 3, Backing::Zeros);
    device.write(Address::global(DATA - 4), &[7; PAGE + 8]).unwrap();
    let before = device.checkpoint();
    device.unmap(DATA..DATA + 1);
    let mut bytes = [0; 8];
    assert_eq!(device.memory().read(DATA - 4, &mut bytes), 4);
    assert_eq!((device.memory().read(DATA + PAGE as u64, &mut bytes), bytes), (8, [7, 7, 7, 7, 0, 0, 0, 0]));
    assert_eq!((before.memory.read(DATA, &mut bytes), bytes), (8, [7; 8]));

    submit(device, registers(0));
    assert!(run(device)[0].starts_with(&format!("lane 0 reads {DATA:#x}")));
    assert!(!device.can_run(WaveId(1)) && device.wave(WaveId(1)).unwrap().pc == CODE + 4);
}

#[test]
fn a_trap_handler_is_ordinary_code() {
    // The handler asks for its doorbell, idles for longer than it may run at once, and reports doorbell and TMA.
    let program = "s_trap 5; s_endpgm; .p2align 8
        s_sendmsg sendmsg(MSG_GET_DOORBELL); s_add_u32 m0, exec_lo, ttmp14; s_movk_i32 ttmp2, 5000
        again: s_sub_u32 ttmp2, ttmp2, 1; s_cbranch_scc0 again
        s_sendmsg sendmsg(MSG_INTERRUPT); s_add_u32 ttmp0, ttmp0, 4; s_and_b32 ttmp1, ttmp1, 0xffff; s_rfe_b64 ttmp[0:1]";
    let device = &mut device("gfx900", program);
    let trap_handler = Some(TrapHandler { tba: CODE + 256, tma: 700 });
    let queue = device.create_queue(Queue { doorbell: 42, trap_handler, ..Queue::default() });
    device.submit(queue, registers(0)).unwrap();
    assert_eq!(run(device), ["trap 5", "interrupt 742 true", "queue 1 completes", "idle"]);

    submit(device, registers(0));
    assert_eq!(run(device), ["trap 5", "queue 2 completes", "idle"]);
}
