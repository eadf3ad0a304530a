//! Properties of stopping and of history, tried through the traits that run control uses.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::amdgpu::chip::Flag;
use crate::amdgpu::object::CodeObject;
use crate::backend::dump::Dump;
use crate::model::{
    Address, Event, Exit, Focus, HwReg, Location, Reason, RegionKind, Scalar, Space, Vector, Watch,
    WatchKind, WaveId, Writer,
};
use crate::sim::memory::{Backing, Mapping};
use crate::sim::{Argument, CheckKind, Config, Launch, Runtime, StopPolicy, memory};
use crate::target::snapshot::{self, Capture};
use crate::target::{Execute, Inspect, Plan, Recall, Rewind, Run};

const TARGETS: [(&str, &str); 4] =
    [("gfx900", "-O2"), ("gfx942", "-O1"), ("gfx1030", "-O0"), ("gfx1201", "-O2")];
type Simulator = super::Simulator<Runtime>;

const ALL: Plan = Plan { step: None, run: Run::All };

static BUILDS: LazyLock<[Arc<[u8]>; TARGETS.len()]> = LazyLock::new(|| {
    TARGETS.map(|(target, level)| {
        let output = tempfile::NamedTempFile::new().unwrap();
        let mut clang = Command::new("clang-19");
        clang.current_dir(env!("CARGO_MANIFEST_DIR"));
        clang.args([
            "-target",
            "amdgcn-amd-amdhsa",
            "-nogpulib",
            "-cl-std=CL2.0",
            "-Itests/it/common",
            level,
        ]);
        clang.arg(format!("-mcpu={target}")).args(["tests/it/run/kernels.cl", "-o"]).arg(output.path());
        assert!(clang.status().expect("clang-19 is installed").success());
        std::fs::read(output).unwrap().into()
    })
});

fn launch(build: usize, name: &str, [groups, items]: [u32; 2], arguments: Vec<Argument>) -> Launch {
    let object = CodeObject::parse(BUILDS[build].clone()).unwrap();
    let kernel = object.kernels.iter().find(|kernel| kernel.name == name).unwrap().clone();
    Launch { arguments, ..Launch::new("test".into(), object, kernel, [groups, 1, 1], [items, 1, 1]) }
}

fn zeros(bytes: u64) -> Argument {
    Argument::Buffer(bytes, Vec::new().into())
}

fn number(value: u32) -> Argument {
    Argument::Integer(value.to_le_bytes().into())
}

fn start(launch: Launch, history_bytes: u64) -> Simulator {
    let (device, runtime) = Runtime::start(launch).unwrap();
    Simulator::new(device, runtime, history_bytes).unwrap()
}

/// Three workgroups, of which two are resident at once, with the checks keeping their records.
fn mixed(build: usize) -> Simulator {
    let launch = launch(build, "mixed", [3, 128], vec![zeros(3 * 512), zeros(4)]);
    let wave_slots = 256 / u32::from(launch.kernel.descriptor.lanes());
    let config = Config { wave_slots, checks: CheckKind::ALL.into_iter().collect(), ..Config::default() };
    start(Launch { config, ..launch }, DEFAULT_HISTORY_BYTES)
}

fn go(simulator: &mut Simulator, plan: &Plan) -> Vec<Event> {
    simulator.resume(plan).unwrap();
    let events = std::iter::repeat_with(|| simulator.poll().unwrap()).find(|events| !events.is_empty());
    simulator.halt().unwrap();
    events.unwrap()
}

fn step(simulator: &mut Simulator, wave: WaveId) -> Vec<Event> {
    go(simulator, &Plan { step: Some(wave), run: Run::Only(Vec::new()) })
}

fn buffer(simulator: &mut Simulator, index: u32) -> std::ops::Range<u64> {
    simulator.regions().into_iter().find(|region| region.kind == RegionKind::Argument(index)).unwrap().range
}

/// Every register and every byte that a debugger can read.
fn everything(simulator: &mut Simulator) -> BTreeMap<String, Vec<u64>> {
    let gpu: &mut dyn Inspect = simulator;
    let (mut all, mut memories) = (BTreeMap::new(), Vec::new());
    for info in gpu.all_waves().unwrap() {
        let scalars = Scalar::all().filter_map(|register| gpu.scalar(info.id, register).unwrap());
        all.insert(format!("{info} scalars"), scalars.collect());
        let vectors =
            (0..info.vgprs).flat_map(|n| gpu.vector(info.id, Vector::Vgpr(n as u8)).unwrap().values);
        all.insert(format!("{info} vectors"), vectors.map(u64::from).collect());
        let spaces =
            [Space::Lds(info.id), Space::Private(info.id, 0), Space::Private(info.id, info.lanes - 1)];
        memories.extend(spaces.map(|space| (Address { space, offset: 0 }, 512)));
    }
    memories
        .extend(gpu.regions().into_iter().map(|one| (Address::global(one.range.start), one.range.count())));
    for (address, bytes) in memories {
        let bytes = gpu.read_up_to(address, bytes).unwrap();
        all.insert(format!("{address:?}"), bytes.into_iter().map(u64::from).collect());
    }
    all
}

/// Runs to the end as run control does with a breakpoint at `pc`. Returns each hit's wave and moment.
fn hits(simulator: &mut Simulator, pc: u64) -> Vec<(WaveId, u64)> {
    let word = u32::from_le_bytes((simulator as &mut dyn Inspect).read_array(Address::global(pc)).unwrap());
    let mut hits = Vec::new();
    loop {
        simulator.patch(pc, simulator.breakpoint_word().unwrap()).unwrap();
        let events = go(simulator, &ALL);
        simulator.patch(pc, word).unwrap();
        let [Event::Stopped(wave, stop)] = &events[..] else { return hits };
        assert_eq!((stop.reason, simulator.scalar(*wave, Scalar::Pc)), (Reason::Breakpoint, Ok(Some(pc))));
        hits.push((*wave, simulator.now()));
        step(simulator, *wave);
    }
}

/// The PC of the instruction of a moment.
fn pc_at(simulator: &mut Simulator, tick: u64) -> u64 {
    simulator.seek(tick).unwrap();
    let (wave, _) = simulator.recorded_slice().unwrap();
    simulator.scalar(wave, Scalar::Pc).unwrap().unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(7), ..Default::default() })]

    /// The waves are stepped in an order that no scheduler would choose, and the user writes along the way.
    #[test]
    fn steps_back_restore_every_register_and_byte(
        build in 0..TARGETS.len(),
        moves in prop::collection::vec((any::<prop::sample::Index>(), 1..120, any::<bool>()), 1..16),
    ) {
        let simulator = &mut mixed(build);
        let mut seen = BTreeMap::new();
        for (choice, steps, writes) in moves {
            let waves = simulator.waves(usize::MAX).unwrap();
            let wave = *choice.get(&waves);
            for _ in 0..steps {
                if simulator.device.can_run(wave) {
                    let before = simulator.now();
                    step(simulator, wave);
                    prop_assert_eq!((simulator.now(), simulator.previous(wave)), (before + 1, Some(before)));
                }
            }
            if writes {
                let tickets = buffer(simulator, 1).start;
                simulator.write(Address::global(tickets), &[steps as u8]).unwrap();
            }
            seen.insert(simulator.now(), everything(simulator));
        }
        prop_assert_eq!(go(simulator, &ALL), [Event::Exited(Exit::Code(0))]);
        seen.insert(simulator.now(), everything(simulator));
        for (tick, state) in seen.iter().rev().chain(&seen) {
            simulator.seek(*tick).unwrap();
            prop_assert!(everything(simulator) == *state, "at moment {tick}");
        }
    }

    #[test]
    fn breakpoints_change_nothing_and_replay_exactly(build in 0..TARGETS.len(), moment: prop::sample::Index) {
        let plain = &mut mixed(build);
        go(plain, &ALL);
        let (end, result) = (plain.now(), everything(plain));
        let pc = pc_at(plain, moment.index(end as usize) as u64);

        let stopped = &mut mixed(build);
        let first = hits(stopped, pc);
        prop_assert!(!first.is_empty());
        prop_assert_eq!(stopped.now(), end);
        prop_assert!(everything(stopped) == result);

        stopped.seek(0).unwrap();
        prop_assert_eq!(&hits(stopped, pc), &first);
        plain.seek(0).unwrap();
        for (wave, tick) in first {
            prop_assert_eq!(plain.scan(end, &[pc]).unwrap().map(|(wave, _)| (wave, plain.now())), Some((wave, tick)));
            plain.seek(tick + 1).unwrap();
        }
        prop_assert_eq!(plain.scan(end, &[pc]), Ok(None));
    }
}

/// What a user does between two stops.
#[derive(Clone, Debug)]
enum Move {
    /// Continue to the instruction that a plain run has at some moment, and step over it.
    Break(prop::sample::Index),
    /// Continue to an access of some word of the buffer.
    Watch(prop::sample::Index),
    /// Go back. If the flag is set, also change a byte that the kernel never reads, so that the rest runs anew.
    Reverse(prop::sample::Index, bool),
}

fn any_move() -> impl Strategy<Value = Move> {
    let index = any::<prop::sample::Index>;
    prop_oneof![
        index().prop_map(Move::Break),
        index().prop_map(Move::Watch),
        (index(), any::<bool>()).prop_map(|(moment, anew)| Move::Reverse(moment, anew)),
    ]
}

const NEIGHBOURS: u32 = 12;

/// Eight workgroups are resident at once. The last word of the buffer is spare.
fn neighbours(build: usize, [period, reach, rounds]: [u32; 3], jobs: usize, history_bytes: u64) -> Simulator {
    let numbers = [NEIGHBOURS, period, reach, rounds].map(number);
    let arguments = [zeros(400 * u64::from(NEIGHBOURS) + 4)].into_iter().chain(numbers).collect();
    let launch = launch(build, "neighbours", [NEIGHBOURS, 100], arguments);
    let wave_slots = 8 * 128 / u32::from(launch.kernel.descriptor.lanes());
    start(Launch { config: Config { wave_slots, jobs, ..Config::default() }, ..launch }, history_bytes)
}

/// How long the run took, and the words that it left.
fn finish(simulator: &mut Simulator) -> (u64, Vec<u8>) {
    assert_eq!(go(simulator, &ALL), [Event::Exited(Exit::Code(0))]);
    let start = Address::global(buffer(simulator, 0).start);
    (simulator.now(), (simulator as &mut dyn Inspect).read_up_to(start, 400 * NEIGHBOURS as usize).unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(11), ..Default::default() })]

    #[test]
    fn stops_history_reversing_and_jobs_never_change_the_output(
        build in 0..TARGETS.len(),
        shape in (1..16u32, 1..NEIGHBOURS, prop_oneof![1..4u32, 30..90u32]),
        jobs in 1..4usize,
        moves in prop::collection::vec(any_move(), 1..8),
    ) {
        let shape = shape.into();
        let expected = finish(&mut neighbours(build, shape, 1, 0));
        let plain = &mut neighbours(build, shape, 1, DEFAULT_HISTORY_BYTES);
        prop_assert!(finish(plain) == expected);

        let simulator = &mut neighbours(build, shape, jobs, DEFAULT_HISTORY_BYTES);
        let data = buffer(simulator, 0);
        for (count, one) in (1..).zip(moves) {
            match one {
                Move::Break(moment) => {
                    let pc = pc_at(plain, moment.index(expected.0 as usize) as u64);
                    simulator.patch(pc, simulator.breakpoint_word().unwrap()).unwrap();
                    let events = go(simulator, &ALL);
                    simulator.patch(pc, 0).unwrap();
                    if let [Event::Stopped(wave, _)] = events[..] {
                        step(simulator, wave);
                    }
                }
                Move::Watch(word) => {
                    let address = Address::global(data.start + 4 * word.index(100 * NEIGHBOURS as usize) as u64);
                    simulator.set_watches(&[Watch { address, bytes: 4, kind: WatchKind::Access }]).unwrap();
                    go(simulator, &ALL);
                    simulator.set_watches(&[]).unwrap();
                }
                Move::Reverse(moment, anew) => {
                    simulator.seek(moment.index(simulator.now() as usize + 1) as u64).unwrap();
                    if anew {
                        simulator.write(Address::global(data.end - 1), &[count]).unwrap();
                    }
                }
            }
        }
        prop_assert!(finish(simulator) == expected);
        for tick in (0..expected.0).step_by(97) {
            let [ours, theirs] = [&*simulator, &*plain].map(|one| one.history.as_ref().unwrap().slice_at(tick).0);
            prop_assert_eq!(ours, theirs, "at moment {}", tick);
        }
    }
}

/// Saves the simulator's state as a file would hold it, after `change`, and starts a new simulator from that.
fn resumed(
    simulator: &mut Simulator,
    change: impl FnOnce(&mut snapshot::format::Snapshot),
) -> crate::model::Result<Simulator> {
    let mut saved = snapshot::decode(&Capture::take(simulator, Default::default())?.encode()?.into())?.0;
    change(&mut saved);
    let dump = Dump::parse(&snapshot::encode(&saved).unwrap())?;
    // The kernels race on purpose, to make their output depend on the schedule.
    let checks = CheckKind::ALL.into_iter().filter(|&kind| kind != CheckKind::GlobalRace).collect();
    let config = Config { checks, ..Config::default() };
    let held = dump.held_ranges();
    let (device, runtime) = Runtime::resume(Box::new(dump), &held, config)?;
    Simulator::new(device, runtime, 0)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: RngSeed::Fixed(5), ..Default::default() })]

    #[test]
    fn saving_and_resuming_never_changes_the_output(
        build in 0..TARGETS.len(),
        shape in (1..6u32, 1..NEIGHBOURS, 1..12u32),
        moment: prop::sample::Index,
    ) {
        let simulator = &mut neighbours(build, shape.into(), 1, DEFAULT_HISTORY_BYTES);
        let expected = finish(simulator);
        simulator.seek(moment.index(expected.0 as usize - 1) as u64).unwrap();
        // A step leaves the trap handler's marks in the registers.
        step(simulator, simulator.recorded_slice().unwrap().0);
        let resumed = &mut resumed(simulator, |_| {}).unwrap();
        prop_assert!(finish(resumed) == expected);
    }
}

/// The property above leaves it to chance what its moments hold.
#[test]
fn a_resumed_run_goes_on_from_a_barrier_with_scratch_in_use_and_workgroups_to_come() {
    for build in 0..TARGETS.len() {
        let simulator = &mut neighbours(build, [2, 9, 3], 1, DEFAULT_HISTORY_BYTES);
        let expected = finish(simulator);
        let is_telling = |simulator: &mut Simulator| {
            let gpu: &mut dyn Inspect = simulator;
            let waiting = gpu.all_waves().unwrap().into_iter().find(|wave| wave.in_barrier);
            let scratch = waiting
                .map(|wave| gpu.read_up_to(Address { space: Space::Private(wave.id, 1), offset: 0 }, 64));
            scratch.is_some_and(|bytes| bytes.unwrap().iter().any(|&byte| byte != 0))
        };
        let moment = (0..expected.0 / 4)
            .step_by(7)
            .find(|&tick| simulator.seek(tick).is_ok() && is_telling(simulator));
        assert!(moment.is_some() && simulator.continuation().unwrap().dispatches[0].launched < NEIGHBOURS);
        assert!(finish(&mut resumed(simulator, |_| {}).unwrap()) == expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 16, rng_seed: RngSeed::Fixed(7), ..Default::default() })]

    /// Whatever a file lacks, the run ends as it would have or stops. Where it stops, the debugger can fill the gap.
    #[test]
    fn what_a_file_lacks_never_reads_as_zero(
        build in 0..TARGETS.len(),
        moment: prop::sample::Index,
        (vgprs, sgprs) in (0..12usize, 0..24usize),
    ) {
        let simulator = &mut neighbours(build, [2, 9, 2], 1, DEFAULT_HISTORY_BYTES);
        let expected = finish(simulator);
        simulator.seek(1 + moment.index(expected.0 as usize / 8) as u64).unwrap();
        let resumed = &mut resumed(simulator, |saved| {
            saved.waves[0].vgprs.truncate(vgprs);
            (sgprs..64).for_each(|number| _ = saved.waves[0].scalars.remove(&format!("s{number}")));
        }).unwrap();
        while let [Event::Stopped(wave, stop)] = &go(resumed, &ALL)[..] {
            prop_assert_eq!(stop.reason, Reason::Unavailable, "{}", stop);
            let name = stop.detail.rsplit_once(',').unwrap().0.rsplit_once(' ').unwrap().1;
            let number = name[1..].parse().unwrap();
            if name.starts_with('s') {
                let register = Scalar::Sgpr(number);
                prop_assert_eq!(resumed.scalar(*wave, register).unwrap(), None);
                resumed.write_scalar(*wave, register, simulator.scalar(*wave, register).unwrap().unwrap()).unwrap();
            } else {
                let mut lanes = simulator.vector(*wave, Vector::Vgpr(number)).unwrap();
                lanes.known &= !resumed.vector(*wave, Vector::Vgpr(number)).unwrap().known;
                prop_assert!(lanes.known != 0);
                resumed.write_vector(*wave, Vector::Vgpr(number), &lanes).unwrap();
            }
        }
        prop_assert!(finish(resumed) == expected);
    }

    /// A watchpoint, which looks at every instruction, must find the same store as the search that skips most.
    #[test]
    fn the_last_writer_is_the_last_store_that_a_watchpoint_sees(
        build in 0..TARGETS.len(),
        jobs in 1..3usize,
        questions in prop::collection::vec((any::<prop::sample::Index>(), 0..3usize, 0..100u64), 3),
    ) {
        let simulator = &mut neighbours(build, [2, 3, 6], jobs, DEFAULT_HISTORY_BYTES);
        let (end, data) = (finish(simulator).0, buffer(simulator, 0).start);
        for (moment, space, word) in questions {
            let now = moment.index(end as usize) as u64;
            simulator.seek(now).unwrap();
            let wave = simulator.recorded_slice().unwrap().0;
            let address = [
                Address::global(data + 4 * word * u64::from(NEIGHBOURS / 2)),
                Address { space: Space::Lds(wave), offset: 4 * word },
                Address { space: Space::Private(wave, 3), offset: 4 * (word % 2) },
            ][space];
            let mut sought = simulator.ask_about(Focus { wave, lane: 3 }, Location::in_memory(address, 4)).unwrap();
            let writer = std::iter::repeat_with(|| simulator.find_writer(&mut sought).unwrap()).flatten().next();
            let found = if let Some(Writer::Instruction(retired, _)) = writer { Some(retired.tick) } else { None };
            prop_assert_eq!(simulator.now(), now);

            simulator.set_watches(&[Watch { address, bytes: 4, kind: WatchKind::Write }]).unwrap();
            simulator.seek(0).unwrap();
            let mut last = None;
            while simulator.scan(now, &[]).unwrap().is_some() {
                last = Some(simulator.now());
                simulator.seek(simulator.now() + 1).unwrap();
            }
            prop_assert_eq!(found, last);
        }
    }
}

#[test]
fn a_file_that_holds_only_waves_resumes_them_or_says_what_it_lacks() {
    for build in 0..3 {
        let launch = launch(
            build,
            "neighbours",
            [2, 100],
            [zeros(4800)].into_iter().chain([2, 9, 1, 3].map(number)).collect(),
        );
        let simulator = &mut start(launch, DEFAULT_HISTORY_BYTES);
        let (end, expected) = finish(simulator);
        simulator.seek(end / 4).unwrap();
        let bare = |saved: &mut snapshot::format::Snapshot| saved.continuation = None;
        assert!(finish(&mut resumed(simulator, bare).unwrap()).1 == expected);

        type Removal = fn(&mut snapshot::format::Snapshot);
        let lacking: [(Removal, &str); 3] = [
            (|saved| saved.waves[0].vgprs.clear(), " v"),
            (
                |saved| {
                    saved.waves[0].scalars.retain(|name, _| name[1..].parse::<u8>().is_err() || name == "m0")
                },
                " s",
            ),
            (|saved| saved.waves.iter_mut().for_each(|wave| wave.private.clear()), " private#"),
        ];
        for (lose, place) in lacking {
            // A register that is written before it is read is not missed.
            let resumed = &mut resumed(simulator, lose).unwrap();
            match &go(resumed, &ALL)[..] {
                [Event::Stopped(_, stop)] => {
                    assert!(stop.reason == Reason::Unavailable && stop.detail.contains(place), "{stop}")
                }
                _ => assert!(place == " private#" && finish(resumed).1 == expected),
            }
        }
        let data = buffer(simulator, 0).start;
        let no_data = resumed(simulator, |saved| saved.spaces[0].memory.retain(|run| run.0 != data));
        let [Event::Stopped(_, stop)] = &go(&mut no_data.unwrap(), &ALL)[..] else { panic!("it ran on") };
        assert_eq!(stop.reason, Reason::Unavailable, "{stop}");
    }
}

/// `patient`, which spins until the second word of its buffer is set. That buffer is the file's page.
fn on_the_hosts_page(file: &std::fs::File) -> Simulator {
    let (mut device, runtime) =
        Runtime::start(launch(1, "patient", [1, 1], vec![zeros(8), number(u32::MAX)])).unwrap();
    let region =
        device.memory().regions().find(|region| region.kind == RegionKind::Argument(0)).unwrap().clone();
    let map = crate::sim::memory::SharedPages::new(&file.try_clone().unwrap().into(), 0, 4096).unwrap();
    let backing = Backing::Shared { map, offset: 0, coherent: true };
    device.unmap(region.range.clone());
    device.map(Mapping { region, writable: true, executable: false, backing }).unwrap();
    Simulator::new(device, runtime, DEFAULT_HISTORY_BYTES).unwrap()
}

#[test]
fn history_replays_the_hosts_writes_and_leaves_its_memory_alone() {
    let file = tempfile::tempfile().unwrap();
    file.set_len(4096).unwrap();
    let simulator = &mut on_the_hosts_page(&file);
    let start = Address::global(buffer(simulator, 0).start);
    let shown = |simulator: &mut Simulator| (simulator as &mut dyn Inspect).read_array::<8>(start).unwrap();
    let hosts = || {
        let mut bytes = [0; 8];
        file.read_exact_at(&mut bytes, 0).map(|()| bytes).unwrap()
    };
    (0..100).for_each(|_| _ = step(simulator, WaveId(1)));
    file.write_all_at(&[1], 4).unwrap();
    assert_eq!(go(simulator, &ALL), [Event::Exited(Exit::Code(0))]);
    let (end, result) = (simulator.now(), hosts());
    assert!(result[..4] != [0; 4] && shown(simulator) == result);

    simulator.seek(50).unwrap();
    assert_eq!((shown(simulator), hosts()), ([0; 8], result));
    assert!(simulator.write(start, &[9]).is_err());
    file.write_all_at(&[0; 8], 0).unwrap();
    simulator.seek(end - 1).unwrap();
    assert_eq!((shown(simulator), hosts()), (result, [0; 8]));
}

#[test]
fn a_stop_leaves_the_handlers_marks() {
    for build in 0..TARGETS.len() {
        let (simulator, wave) = (&mut mixed(build), WaveId(2));
        let others = |simulator: &mut Simulator| {
            everything(simulator)
                .into_iter()
                .filter(|(key, _)| !key.contains("(0,0,0)/1"))
                .collect::<Vec<_>>()
        };
        let before = others(simulator);
        assert_eq!(step(simulator, wave), [Event::Stopped(wave, Reason::Step.into())]);
        assert_eq!(others(simulator), before);
        assert_eq!(simulator.scalar(wave, Scalar::Ttmp(6)).unwrap().unwrap() >> 25, 1 << 5);
        assert_eq!((simulator as &mut dyn Inspect).flag(wave, Flag::Halt), Ok(Some(true)));
        assert_eq!(simulator.scalar(wave, Scalar::Hw(HwReg::InstDw0)), Ok(None));
    }
}

#[test]
fn a_step_into_a_barrier_ends_when_it_opens() {
    for build in 0..TARGETS.len() {
        let (simulator, wave) = (&mut mixed(build), WaveId(1));
        assert_eq!(go(simulator, &Plan { step: None, run: Run::Only(vec![wave]) }), [Event::Stalled]);
        assert!(simulator.wave(wave).unwrap().in_barrier);
        let pc = simulator.scalar(wave, Scalar::Pc);
        let events = go(simulator, &Plan { step: Some(wave), run: Run::All });
        assert_eq!(
            (events, simulator.scalar(wave, Scalar::Pc)),
            (vec![Event::Stopped(wave, Reason::Step.into())], pc)
        );
        assert!(!simulator.wave(wave).unwrap().in_barrier);
    }
}

#[test]
fn a_wave_that_spins_for_a_held_one_stalls() {
    let launch = launch(0, "relay", [2, 64], vec![zeros(8), number(2)]);
    let simulator = &mut start(launch, 0);
    assert_eq!(go(simulator, &Plan { step: None, run: Run::Only(vec![WaveId(1)]) }), [Event::Stalled]);
    assert_eq!(go(simulator, &ALL), [Event::Exited(Exit::Code(0))]);
}

#[test]
fn watchpoints_name_the_wave_and_lane_in_every_memory() {
    for build in 0..TARGETS.len() {
        let simulator = &mut mixed(build);
        let lanes = u32::from(simulator.wave(WaveId(1)).unwrap().lanes);
        // Work-item 70 of the second workgroup.
        let (wave, lane) = (WaveId(1 + (128 + 70) / lanes), (70 % lanes) as u8);
        let out = buffer(simulator, 0).start;
        for (space, offset, bytes) in [
            (Space::Global, out + 4 * (128 + 70) + 1, 1),
            (Space::Lds(wave), 4 * 70, 4),
            (Space::Private(wave, lane), 0, 512),
        ] {
            simulator
                .set_watches(&[Watch { address: Address { space, offset }, bytes, kind: WatchKind::Write }])
                .unwrap();
            simulator.seek(0).unwrap();
            let [Event::Stopped(culprit, stop)] = &go(simulator, &ALL)[..] else {
                panic!("{space:?} was missed")
            };
            assert_eq!((*culprit, stop.reason, stop.lanes), (wave, Reason::Watch, 1 << lane), "{space:?}");
            let after = simulator.now();
            simulator.seek(0).unwrap();
            assert_eq!(
                (simulator.scan(after, &[]), simulator.now()),
                (Ok(Some((wave, stop.clone()))), after - 1)
            );
        }
    }
}

#[test]
fn a_write_in_the_past_discards_the_future_and_an_idle_one_does_not() {
    let simulator = &mut mixed(0);
    go(simulator, &ALL);
    let (end, result, tickets) = (simulator.now(), everything(simulator), buffer(simulator, 1).start);
    simulator.seek(5).unwrap();
    simulator.write(Address::global(tickets), &[0]).unwrap();
    assert_eq!(simulator.history.as_ref().unwrap().end(), end);
    simulator.write(Address::global(tickets), &[9]).unwrap();
    assert_eq!(simulator.history.as_ref().unwrap().end(), 5);
    assert_eq!(go(simulator, &ALL), [Event::Exited(Exit::Code(0))]);
    assert_ne!(everything(simulator), result);
}

#[test]
fn history_thins_out_under_its_limit() {
    const PAGES: u32 = 64;
    const LIMIT: u64 = 5 * PAGES as u64 * memory::PAGE as u64;
    let words = PAGES * 1024;
    let churn = launch(3, "churn", [1, 1], vec![zeros(4 * u64::from(words)), number(words), number(40)]);
    let simulator = &mut start(churn, LIMIT);
    let mut seen = Vec::new();
    // Checkpoints come far more often here than they would by themselves.
    while !simulator.device.is_idle() {
        simulator.device.run_wave(WaveId(1), 1000, StopPolicy::Live);
        simulator.history.as_mut().unwrap().extend(WaveId(1), simulator.device.now());
        let state = simulator.device.checkpoint();
        simulator.history.as_mut().unwrap().keep(state, false);
        assert!(simulator.history.as_ref().unwrap().bytes() as u64 <= LIMIT);
        let data = buffer(simulator, 0).start;
        seen.push((
            simulator.now(),
            data,
            (simulator as &mut dyn Inspect).read_array::<4>(Address::global(data)),
        ));
    }
    let ticks = std::iter::successors(Some(simulator.now() + 1), |&tick| simulator.checkpoint_before(tick));
    let gaps: Vec<_> = ticks.skip(1).collect::<Vec<_>>().windows(2).map(|two| two[0] - two[1]).collect();
    assert!(gaps.len() < seen.len() / 2 && gaps.iter().sum::<u64>() == simulator.now(), "{gaps:?}");
    for (tick, data, word) in seen.into_iter().rev().step_by(7) {
        simulator.seek(tick).unwrap();
        assert_eq!((simulator as &mut dyn Inspect).read_array(Address::global(data)), word);
    }
}
