//! Real gdb and lldb against a full GPU's worth of waves.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use crate::common::remote::Remote;
use crate::common::{Stub, compile, run, transcript};
use crate::report::{Report, least, least_of_each, seconds};

const FULL: u32 = 10_240;
/// The line of `debugger.cl` that stores.
const STORE_LINE: u32 = 11;
const STEP_COMMANDS: &str = "[gdb.execute('stepi') for _ in range(1000)]";
const NATIVE: &str = "volatile unsigned out;\nint main(void) {\nfor (unsigned x = 1;; x = x * 1664525 + 1013904223)\n\
    if (x == 0xffffffff)\nout = x;\n}\n";

pub fn figures(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let code = compile("benches/figures/debugger.cl", "gfx1030", &["-g", "-O0"], folder.path());
    // Each workgroup is one wave, and all are resident.
    let serve = |kernel: &str, waves: u32| {
        let flags = format!(
            "--kernel {kernel} --grid {waves} --wave-slots {waves} --block 32 --arg zeros:{}",
            waves * 128
        );
        Stub::start(["run", &code].into_iter().chain(flags.split(' ')))
    };

    for (how, steps) in
        [("`stepi 1000`", "gdb.execute('stepi 1000')"), ("1,000 `stepi` commands", STEP_COMMANDS)]
    {
        let ours = |waves| timed(&serve("endless", waves).gdb(&[&stopwatch(steps)]));
        let [native, one, full] = least_of_each(|| [native_steps(folder.path(), steps), ours(1), ours(FULL)]);
        report.ratio(&format!("{how}, against gdbserver"), "s", one, native, 1.0);
        report.ratio(&format!("{how} with 10,240 waves, against one"), "s", full, one, 1.5);
    }

    let [few, full] = [256, FULL].map(|waves| serve("endless", waves));
    let listing = |list: &dyn Fn(&Stub) -> String| {
        [&full, &few].map(|stub| seconds(|| assert!(list(stub).contains("AMDGPU Wave (31,0,0)/0"))))
    };
    let [measured, baseline] = listing(&|stub| stub.gdb(&["info threads"]));
    report.ratio(
        "Connecting and `info threads` with 10,240 waves, against 256",
        "s",
        measured,
        baseline,
        2.0,
    );
    let [measured, baseline] = listing(&|stub| stub.lldb(&["thread list", "detach"]));
    report.ratio(
        "Connecting and `thread list` in lldb with 10,240 waves, against 256",
        "s",
        measured,
        baseline,
        2.0,
    );

    let search = |place: &str| {
        let condition = format!("break {STORE_LINE} if i == {}", 32 * 1023);
        let place = format!("set breakpoint condition-evaluation {place}");
        let text = serve("fill", 1024).gdb(&[&place, &condition, &stopwatch("gdb.execute('continue')")]);
        assert!(text.contains("(1023,0,0)/0\" hit Breakpoint 1"), "{text}");
        timed(&text)
    };
    report.ratio(
        "A condition that one of 1,024 waves meets, against gdb's evaluation",
        "s",
        least(|| search("target")),
        search("host"),
        0.05,
    );

    // gdb compiles no cast to float, so it takes a stop for each of the 2,048 lanes.
    let last_lane = |operand: &str| {
        let condition = format!("break {STORE_LINE} if {operand} == 2047");
        let text = serve("fill", 64).gdb(&[&condition, &stopwatch("gdb.execute('continue')")]);
        assert!(text.contains("(63,0,0)/0\" hit Breakpoint 1"), "{text}");
        timed(&text)
    };
    let [in_gdb, steps] = least_of_each(|| {
        [last_lane("(float) i"), timed(&serve("endless", 64).gdb(&[&stopwatch("gdb.execute('stepi 2048')")]))]
    });
    report.ratio(
        "A condition that gdb evaluates on 2,048 lanes, against as many steps",
        "s",
        in_gdb,
        steps,
        5.0,
    );

    footprint(report, &full);
}

fn footprint(report: &mut Report, stub: &Stub) {
    let field = |file: &str, pick: &dyn Fn(&str) -> Option<&str>| -> f64 {
        pick(&std::fs::read_to_string(format!("/proc/{}/{file}", stub.child.id())).unwrap())
            .unwrap()
            .parse()
            .unwrap()
    };
    let megabytes =
        || field("status", &|text| text.split_once("VmRSS:")?.1.split_whitespace().next()) * 1024.0 / 1e6;
    let nanoseconds = || field("schedstat", &|text| text.split(' ').next());

    let mut remote = Remote::connect(&stub.address);
    let mut step = |count: u32| (0..count).for_each(|_| assert!(remote.ask("vCont;s:1").starts_with("T05")));
    step(1000);
    let early = megabytes();
    step(100_000);
    report.ratio(
        "The stub's memory with 10,240 waves, their registers included, against 100 MB",
        "MB",
        early,
        100.0,
        1.0,
    );
    report.ratio("The same after 100,000 more stops, against before", "MB", megabytes(), early, 1.05);
    std::thread::sleep(Duration::from_millis(100));
    let before = nanoseconds();
    std::thread::sleep(Duration::from_secs(1));
    report.count("CPU time in one second while stopped, ms", (nanoseconds() - before) / 1e6);
}

/// A gdb command that runs Python and prints how long it took.
fn stopwatch(python: &str) -> String {
    format!(
        "python import time; start = time.perf_counter(); {python}; print('took', time.perf_counter() - start)"
    )
}

fn timed(transcript: &str) -> f64 {
    transcript.lines().find_map(|line| line.strip_prefix("took ")?.parse().ok()).expect(transcript)
}

fn native_steps(folder: &Path, steps: &str) -> f64 {
    let (source, program) = (folder.join("native.c"), folder.join("native"));
    std::fs::write(&source, NATIVE).unwrap();
    run(Command::new("gcc").arg("-g").arg(&source).arg("-o").arg(&program)).success();
    let mut server = Command::new("gdbserver")
        .args(["--once", "127.0.0.1:0"])
        .arg(&program)
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut log = BufReader::new(server.stderr.take().unwrap()).lines();
    let port = log.find_map(|line| Some(line.ok()?.strip_prefix("Listening on port ")?.to_owned())).unwrap();
    let commands = [
        "set sysroot /",
        &format!("target remote 127.0.0.1:{port}"),
        "tbreak main",
        "continue",
        &stopwatch(steps),
    ];
    let text = transcript(
        Command::new("gdb")
            .args(["-nx", "-batch"])
            .args(commands.iter().flat_map(|command| ["-ex", command]))
            .arg(&program),
    );
    server.wait().unwrap();
    timed(&text)
}
