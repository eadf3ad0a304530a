//! `monitor trace` and `monitor reg` in gdb.

use tempfile::TempDir;

use super::files::report;
use crate::common::{Stub, assert_in_order, compile};

struct Kernel {
    folder: TempDir,
    file: String,
}

impl Kernel {
    fn new(target: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        Self { file: compile("tests/it/trace/kernel.cl", target, &["-O2"], folder.path()), folder }
    }

    /// Two workgroups that loop three times, unless `flags` says otherwise.
    fn gdb(&self, flags: &str, commands: &[&str]) -> String {
        let grid = if flags.contains("--grid") { "" } else { "--grid 2" };
        let rounds = if flags.contains("i32:") { "" } else { "--arg i32:3" };
        let folder = self.folder.path().display();
        let line = format!(
            "run {} --block 128 --arg zeros:65536 {rounds} {grid} --save-dir {folder} {flags}",
            self.file
        );
        Stub::start(line.split_whitespace()).gdb(commands)
    }

    /// The address of its argument `out`.
    fn buffer(&self) -> String {
        let buffers = self.gdb("", &["monitor buffers"]);
        let line = buffers.lines().find(|line| line.contains("65536")).unwrap();
        line.split_whitespace().find(|word| word.starts_with("0x")).unwrap().into()
    }
}

const START: &str = "monitor trace start";
const STOP: &str = "monitor trace stop";
const SHOW: &str = "monitor trace show";
const PRINT_PC: &str = r#"printf "at %#lx\n", $pc"#;

/// The addresses that `show` lists.
fn shown(transcript: &str) -> Vec<&str> {
    let addresses = transcript.lines().filter_map(|line| Some(line.split_once(": ")?.0));
    addresses.filter(|address| address.starts_with("0x") && !address.contains(' ')).collect()
}

fn printed(transcript: &str) -> Vec<&str> {
    transcript.lines().filter_map(|line| line.strip_prefix("at 0x").map(|_| &line[3..])).collect()
}

#[test]
fn show_lists_what_single_stepping_visits() {
    for target in ["gfx900", "gfx1010", "gfx1030:w64", "gfx1100", "gfx1201"] {
        let kernel = Kernel::new(target);
        let run = ["thread 2", START, "break *finish thread 2", "continue", PRINT_PC, STOP, SHOW];
        let traced = kernel.gdb("", &run);
        let mut path = shown(&traced);
        assert!(
            path.len() > 50
                && !traced.split_once(" ran ").unwrap().1.contains("warning")
                && !traced.contains("unknown"),
            "{traced}"
        );

        let steps = [PRINT_PC, "stepi"].repeat(path.len());
        let stepped = kernel.gdb("", &[&["thread 2"], &steps[..], &[PRINT_PC]].concat());
        path.extend(printed(&traced));
        assert_eq!(path, printed(&stepped), "{target}");
    }
}

#[test]
fn going_backwards_takes_instructions_out_of_the_trace() {
    let kernel = Kernel::new("gfx1100");
    let straight = kernel.gdb("", &["stepi 3", START, "stepi 27", STOP, SHOW]);
    let wandering =
        ["stepi 3", START, "stepi 30", "reverse-continue", "stepi 40", "reverse-stepi 10", STOP, SHOW];
    assert_eq!(shown(&straight).len(), 27, "{straight}");
    assert_eq!(shown(&kernel.gdb("", &wandering)), shown(&straight));
}

#[test]
fn a_wave_that_the_user_moves_is_followed() {
    let moved = ["set $entry = $pc", START, "stepi 2", "set $pc = $entry", "stepi 2", STOP, SHOW];
    let transcript = Kernel::new("gfx1030").gdb("", &moved);
    let path = shown(&transcript);
    assert!(path.len() == 4 && path[..2] == path[2..], "{transcript}");
}

#[test]
fn waves_that_come_and_go_are_told_apart_and_saved() {
    // One workgroup of four waves is resident at a time, so wave 9 has the slot of waves 1 and 5.
    let kernel = Kernel::new("gfx1030");
    let until_third_group = ["break *finish", "ignore 1 8", "continue"];
    let ask = [STOP, "monitor trace show --wave 1", "echo and\\n", "monitor trace show --wave 9"];
    let save =
        ["monitor trace save one.sqtt", "monitor trace save one.sqtt", "monitor trace save ../two.sqtt"];
    let transcript =
        kernel.gdb("--grid 3 --wave-slots 4", &[&[START][..], &until_third_group, &ask, &save].concat());
    let (first, ninth) = transcript.split_once("\nand\n").unwrap();
    assert!(first.lines().last().unwrap().contains("s_endpgm"), "{first}");
    assert!(
        shown(ninth).len() > 50 && !ninth.contains("s_endpgm") && shown(ninth)[0] == shown(first)[0],
        "{ninth}"
    );
    assert_in_order(ninth, &["Saved se0's", "exists already", "not a plain file name"]);

    let report = report(&kernel.folder.path().join("one.sqtt"), &["--gfx", "gfx1030", "--json"]);
    assert_eq!((report["waves_started"].as_u64(), report["waves_ended"].as_u64()), (Some(8), Some(8)));
}

#[test]
fn a_full_buffer_is_reported() {
    let commands =
        ["monitor trace start --size 4096", "break *finish", "continue", "monitor trace status", STOP, SHOW];
    let transcript = Kernel::new("gfx1030").gdb("--arg i32:1000", &commands);
    let full = ["4064 of 4096 bytes", "the buffer is full", "bytes of tokens were dropped"];
    assert_in_order(
        &transcript,
        &[&["se0: on"][..], &full, &["se0: off"], &full, &["Wave "], &full[1..]].concat(),
    );
}

#[test]
fn commands_out_of_turn_say_what_to_do() {
    let commands = [
        STOP,
        SHOW,
        "monitor trace start --size 100",
        START,
        START,
        SHOW,
        STOP,
        "monitor trace show --wave 70",
    ];
    let answers = [
        "no trace of ours is running",
        "nothing has been traced",
        "a multiple of 4096",
        "Tracing",
        "running already",
        "`monitor trace stop` first",
        "select the wave before",
    ];
    assert_in_order(&Kernel::new("gfx1030").gdb("--grid 32", &commands), &answers);
}

#[test]
fn a_trace_can_go_into_the_programs_own_memory() {
    let kernel = Kernel::new("gfx1030");
    let address = kernel.buffer();
    let start = |size| format!("{START} --buffer {address} --size {size}");
    let transcript =
        kernel.gdb("", &[&start(32768), &start(16384), "stepi 5", STOP, SHOW, &format!("x/xb {address}")]);
    assert_in_order(&transcript, &["needs 131072 bytes", "Tracing", "ran 5 instructions", "0x11"]);
}

#[test]
fn reg_reads_the_wave_and_the_trace_unit() {
    let names =
        ["exec_lo", "ixSQ_WAVE_STATUS", "INST_DW0", "mmSQ_THREAD_TRACE_CTRL --se 1", "GRBM_STATUS", "STATSU"];
    let commands = names.map(|name| format!("monitor reg {name}"));
    let commands: Vec<_> = [START].into_iter().chain(commands.iter().map(String::as_str)).collect();
    let answers = [
        "SQ_WAVE_EXEC_LO = 0xffffffff",
        "VALID = 1",
        "SQ_WAVE_INST_DW0 is unavailable",
        "SQ_THREAD_TRACE_CTRL = 0x80022f41",
        "the simulator has no GRBM_STATUS",
        "did you mean SQ_WAVE_STATUS",
    ];
    assert_in_order(&Kernel::new("gfx1010").gdb("", &commands), &answers);
}

#[cfg(feature = "fake-driver")]
#[test]
fn debugfs_reads_the_units_but_starts_no_trace() {
    let kernel = Kernel::new("gfx1030");
    let start = format!("{START} --buffer {} --size 4096", kernel.buffer());
    let commands = [START, &start, "monitor reg SQ_THREAD_TRACE_CTRL --se 1", "monitor trace status"];
    let refusal = "cannot start a trace";
    let answers = [refusal, refusal, "SQ_THREAD_TRACE_CTRL = 0x00000000", "se1: off"];
    assert_in_order(&kernel.gdb("--via debugfs", &commands), &answers);
}

#[test]
fn a_trace_can_be_read_when_no_wave_is_left() {
    let transcript = Kernel::new("gfx942").gdb("", &[START, "break kernel_end", "continue", STOP, SHOW]);
    assert_in_order(&transcript, &["4 ended", "Wave 1 ran", "s_endpgm"]);
}
