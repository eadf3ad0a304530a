//! Both back ends through one short run, with a failure or a panic at each of its system calls in turn.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::NamedTempFile;

use crate::amdgpu::object;
use crate::backend::debugfs::{Card, Debugfs, HaltLimit};
use crate::backend::kfd::{Kfd, Options};
use crate::model::{Address, Event, Lanes, Reason, Result, Scalar, Vector};
use crate::os::{Call, Sys, record};
use crate::sim::via::{self, CARD, Machine, Route, Scenario, kernel};
use crate::sim::{Argument, Config, Launch, Runtime};
use crate::target::{Execute, Inspect, Plan, Run};

const SAMPLE: &str = "tests/fixtures/records/attach-v1.jsonl";

fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// `count` of the debugging scenarios, which never ends.
fn compile(gfx: &str) -> NamedTempFile {
    let output = NamedTempFile::new().unwrap();
    let mut clang = Command::new("clang-19");
    clang.args([
        "-target",
        "amdgcn-amd-amdhsa",
        "-nogpulib",
        "-O1",
        &format!("-mcpu={gfx}"),
        "-cl-std=CL2.0",
        "-I",
    ]);
    clang.args([repository("tests/it/common"), repository("tests/it/debugging/kernels.cl")]);
    assert!(clang.arg("-o").arg(output.path()).status().unwrap().success());
    output
}

fn machine(code: &NamedTempFile) -> Machine {
    let (object, kernel) = object::open_kernel(code.path(), None, Some("count")).unwrap();
    let launch = Launch::new("count".into(), object, kernel, [3, 1, 1], [32, 1, 1]);
    let arguments = vec![Argument::Buffer(8, Vec::new().into())];
    let config = Config { wave_slots: 8, ..Config::default() };
    Machine::new(Runtime::start(Launch { arguments, config, ..launch }).unwrap())
}

fn attach(route: Route, sys: Sys) -> Result<Box<dyn Inspect>> {
    Ok(match route {
        Route::Kfd => Box::new(Kfd::attach(sys, via::PID, Options::default())?),
        Route::Debugfs => {
            Box::new(Debugfs::attach(Card { sys, number: CARD, journals: None }, None, HaltLimit::Unlimited)?)
        }
    })
}

/// Launches the program, and follows it until its waves are there.
fn launch(_: Route, sys: Sys) -> Result<Box<dyn Inspect>> {
    let mut gpu = Kfd::launch(sys, &["/opt/my app".into()], false, Options::default())?;
    while gpu.waves(1)?.is_empty() {
        gpu.resume(&Plan { step: None, run: Run::All })?;
        gpu.poll()?;
        gpu.halt()?;
    }
    Ok(Box::new(gpu))
}

type Start = fn(Route, Sys) -> Result<Box<dyn Inspect>>;

fn execute(gpu: &mut Box<dyn Inspect>) -> &mut dyn Execute {
    gpu.execute().unwrap()
}

fn run_to_event(gpu: &mut dyn Execute, plan: &Plan) -> Result<Vec<Event>> {
    gpu.resume(plan)?;
    for _ in 0..1000 {
        let events = gpu.poll()?;
        if !events.is_empty() {
            return Ok([events, gpu.halt()?].concat());
        }
    }
    panic!("nothing came of {plan:?}");
}

/// Reads, writes, steps and breaks, and leaves the waves stopped.
fn debug(gpu: &mut Box<dyn Inspect>) -> Result<Vec<Reason>> {
    let wave = *gpu.waves(usize::MAX)?.last().unwrap();
    let pc = gpu.scalar(wave, Scalar::Pc)?.unwrap();
    gpu.vector(wave, Vector::Vgpr(0))?;
    execute(gpu).write_scalar(wave, Scalar::Sgpr(20), 7)?;
    execute(gpu).write_vector(wave, Vector::Vgpr(0), &Lanes::from_values([0]))?;
    let mut events = run_to_event(execute(gpu), &Plan { step: Some(wave), run: Run::Only(Vec::new()) })?;
    let next = gpu.scalar(wave, Scalar::Pc)?.unwrap();
    assert_ne!(pc, next);
    let original = u32::from_le_bytes(gpu.read_array(Address::global(next))?);
    let trap = execute(gpu).breakpoint_word()?;
    let mut hit_and_lift = || -> Result<()> {
        execute(gpu).patch(next, trap)?;
        events.extend(run_to_event(execute(gpu), &Plan { step: None, run: Run::All })?);
        execute(gpu).patch(next, original)
    };
    let outcome = catch_unwind(AssertUnwindSafe(&mut hit_and_lift));
    if !matches!(outcome, Ok(Ok(()))) {
        // Breakpoints are run control's to lift, and it does so after an error or a panic too.
        let _ = execute(gpu).halt();
        let _ = execute(gpu).patch(next, original);
    }
    outcome.unwrap_or_else(|panic| resume_unwind(panic))?;
    let reason = |event| if let Event::Stopped(_, stop) = event { Some(stop.reason) } else { None };
    Ok(events.into_iter().filter_map(reason).take(2).collect())
}

/// Counts the warnings of each test's thread.
struct Warnings;

thread_local!(static WARNINGS: Cell<usize> = const { Cell::new(0) });

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, _: &log::Record) {
        WARNINGS.set(WARNINGS.get() + 1);
    }

    fn flush(&self) {}
}

struct Trial {
    warnings: usize,
    /// `None` after a panic.
    outcome: Option<Result<Vec<Reason>>>,
    calls: Vec<Call>,
    /// How many of them came before the release.
    before_release: usize,
    left_behind: Vec<String>,
}

fn trial(
    (route, start): (Route, Start),
    machine: Machine,
    scenario: Scenario,
    panic_at: Option<usize>,
) -> Trial {
    let (left, calls) = (Rc::new(RefCell::new(None)), Rc::new(RefCell::new(Vec::new())));
    let (report, log) = (left.clone(), calls.clone());
    let sys = kernel(route, machine, scenario, move |left| *report.borrow_mut() = Some(left)).unwrap();
    let sys = sys.wrap(move |below, call| {
        log.borrow_mut().push(call.clone());
        // Unlike the scenario's panic, this prints no backtrace, which would take most of the time.
        if Some(log.borrow().len() - 1) == panic_at {
            resume_unwind(Box::new(()));
        }
        below.call(call)
    });
    let mut before_release = 0;
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let mut gpu = start(route, sys)?;
        let reasons = debug(&mut gpu)?;
        before_release = calls.borrow().len();
        execute(&mut gpu).release().map(|()| reasons)
    }));
    Trial {
        warnings: WARNINGS.take(),
        outcome: outcome.ok(),
        calls: calls.take(),
        before_release,
        left_behind: left.take().unwrap(),
    }
}

fn sabotage_every_call(route: Route, start: Start, gfx: &str, halted: usize) {
    let _ = log::set_logger(&Warnings);
    log::set_max_level(log::LevelFilter::Warn);
    let code = compile(gfx);
    let mut scenario = Scenario::default();
    (scenario.debugfs.small, scenario.debugfs.halted) = (true, halted);
    let clean = trial((route, start), machine(&code), scenario.clone(), None);
    assert_eq!(clean.outcome, Some(Ok(vec![Reason::Step, Reason::Breakpoint])));
    assert_eq!(clean.left_behind, [""; 0]);
    for (number, call) in clean.calls.iter().enumerate() {
        let failed = trial(
            (route, start),
            machine(&code),
            Scenario { fail_at: Some(number as u64), ..scenario.clone() },
            None,
        );
        assert_eq!(failed.left_behind, [""; 0], "after a failure of call {number}, {call:?}");
        // A failure may pass unseen in advice from sysfs, or in the release, which tries again.
        let harmless = matches!(call, Call::Close(_) | Call::ReadFile(_) | Call::ReadDir(_))
            || number >= clean.before_release;
        let reported = matches!(failed.outcome, Some(Err(_)))
            || failed.outcome.is_some() && failed.warnings > clean.warnings;
        assert!(
            reported || harmless && failed.outcome == clean.outcome,
            "call {number}, {call:?}: {:?}",
            failed.outcome
        );

        // KFD's clean-up is not expected to outlive a panic of its own.
        if route == Route::Kfd && number >= clean.before_release {
            continue;
        }
        let panicked = trial((route, start), machine(&code), scenario.clone(), Some(number));
        assert_eq!(panicked.outcome, None);
        assert_eq!(panicked.left_behind, [""; 0], "after a panic in call {number}, {call:?}");
    }
}

#[test]
fn debugfs_cleans_up_after_every_call() {
    sabotage_every_call(Route::Debugfs, attach, "gfx1030", 0);
}

#[test]
fn debugfs_cleans_up_around_a_wave_that_another_halted() {
    sabotage_every_call(Route::Debugfs, attach, "gfx1201", 1);
}

#[test]
fn kfd_cleans_up_after_every_call() {
    sabotage_every_call(Route::Kfd, attach, "gfx1030", 0);
}

#[test]
fn kfd_cleans_up_after_every_call_of_a_launch() {
    sabotage_every_call(Route::Kfd, launch, "gfx1030", 0);
}

#[test]
fn kfd_cleans_up_where_waves_are_parked() {
    sabotage_every_call(Route::Kfd, attach, "gfx900", 0);
}

/// A user's log is replayed in the same way. WAVESTUB_BLESS=1 records the sample again.
#[test]
fn a_log_of_version_1_replays() {
    let look = |sys| -> Result<_> {
        let mut gpu = attach(Route::Debugfs, sys)?;
        let waves = gpu.all_waves()?;
        let pc = gpu.scalar(waves[0].id, Scalar::Pc)?.unwrap();
        gpu.read_array::<4>(Address::global(pc))?;
        execute(&mut gpu).release()?;
        Ok((gpu.chip().name.clone(), waves.len(), waves[2].to_string()))
    };
    if std::env::var_os("WAVESTUB_BLESS").is_some() {
        let mut scenario = Scenario::default();
        scenario.debugfs.small = true;
        let sys = kernel(Route::Debugfs, machine(&compile("gfx1030")), scenario, drop).unwrap();
        let _ = std::fs::remove_file(repository(SAMPLE));
        look(record::record(sys, &repository(SAMPLE)).unwrap()).unwrap();
    }
    let log = std::fs::read(repository(SAMPLE)).unwrap();
    let seen = look(record::replay(&log).unwrap());
    assert_eq!(seen, Ok(("gfx1030".into(), 3, "AMDGPU Wave se0.sa0.wgp0.simd2.wave0".into())));
    assert!(look(record::replay(&log[..log.len() / 2]).unwrap()).is_err());
    assert!(
        record::replay(br#"{"wavestub_record":2}"#)
            .is_err_and(|error| error.to_string().contains("version 2"))
    );
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, rng_seed: RngSeed::Fixed(1), cases: 200, ..Default::default() })]

    /// A changed digit is a driver that answers nonsense, or a log that is damaged.
    #[test]
    fn a_damaged_log_causes_no_panic(changes in prop::collection::vec((any::<prop::sample::Index>(), "[0-9a-f]"), 1..4)) {
        let mut log = std::fs::read(repository(SAMPLE)).unwrap();
        let digits: Vec<usize> = (0..log.len()).filter(|&at| log[at].is_ascii_digit()).collect();
        for (place, digit) in changes {
            log[*place.get(&digits)] = digit.as_bytes()[0];
        }
        let _ = record::replay(&log).and_then(|sys| attach(Route::Debugfs, sys)?.all_waves());
    }
}
