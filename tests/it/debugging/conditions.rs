//! Conditions and `dprintf`s that the client evaluates see every active lane.

use super::launch::{Launch, Route};
use crate::common::remote::Remote;
use crate::common::{assert_in_order, scripted_gdb, scripted_lldb};

fn halve() -> Launch {
    Launch::new(Route::SIMULATOR, "halve", "-O0")
}

fn scale() -> Launch {
    Launch::new(Route::SIMULATOR, "scale", "-O0")
}

/// What gdb prints without the script, and with it.
fn both_gdbs(launch: &Launch, commands: &[&str]) -> [String; 2] {
    [launch.serve().gdb(commands), scripted_gdb(&launch.args(), commands)]
}

fn both_lldbs(launch: &Launch, commands: &[&str]) -> [String; 2] {
    [launch.serve().lldb(commands), scripted_lldb(&launch.args(), commands)]
}

fn printed(text: &str) -> Vec<u32> {
    let mut numbers = Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("i=")?.parse().ok()));
    numbers.sort();
    numbers
}

#[test]
fn gdb_tries_its_own_conditions_on_every_lane() {
    let commands = [
        "break 48 if x == 34.5",
        "continue",
        "p $lane",
        "set $wanted = 100.5",
        "condition 1 (int) (x * 2) == (int) ($wanted * 2)",
        "continue",
        "p x",
        "condition 1 $v0.u[$lane] + 0.5 > 0 && $lane == 30",
        "continue",
        "p $lane",
        "info breakpoints",
    ];
    for text in both_gdbs(&halve(), &commands) {
        assert_in_order(
            &text,
            &["(0,0,0)/2\" hit", "$1 = 5", "$2 = 100.5", "$3 = 30", "already hit 3 times"],
        );
    }
}

#[test]
fn lldb_tries_its_own_conditions_on_every_lane() {
    let commands = [
        "br set -l 48 -c 'x == 34.5f || (x == 84.5f && (char) big)'",
        "continue",
        "v x",
        "continue",
        "v x",
        "continue",
    ];
    for text in both_lldbs(&halve(), &commands) {
        assert_in_order(&text, &["x = 34.5", "x = 84.5", "exited with status = 0"]);
    }
}

#[cfg(feature = "fake-driver")]
#[test]
fn waves_that_stop_together_each_get_every_lane_tried() {
    let launch = Launch::new(Route { via: Some("kfd"), target: "gfx1100" }, "halve", "-O0");
    for text in both_lldbs(&launch, &["br set -l 48 -c 'x == 100.5f'", "continue", "v x", "continue"]) {
        assert_in_order(&text, &["x = 100.5", "exited with status = 0"]);
    }
}

#[test]
fn an_unconditional_breakpoint_stops_each_wave_once() {
    let commands = ["break 48", "continue", "p x", "continue", "p x", "ignore 1 99", "continue", "i b"];
    for text in both_gdbs(&halve(), &commands) {
        assert_in_order(&text, &["$1 = 0", "$2 = 16", "exited normally", "already hit 8 times"]);
    }
    for text in both_lldbs(&halve(), &["b 48", "continue", "expr x + 1", "continue", "v x"]) {
        assert_in_order(&text, &["= 1\n", "x = 16"]);
    }
}

#[test]
fn with_the_gdb_script_an_ignore_count_is_of_waves() {
    for condition in ["break 8 if i > 2", "break 8 if (float) i > 2.5"] {
        let text = scripted_gdb(&scale().args(), &[condition, "ignore 1 2", "continue", "p i"]);
        assert!(text.contains("$1 = 64"), "{text}");
    }
    let commands =
        ["break 48 if x == 34.5", "break 48", "ignore 2 99", "continue", "p x", "continue", "i b 2"];
    let text = scripted_gdb(&halve().args(), &commands);
    assert_in_order(&text, &["$1 = 34.5", "exited normally", "already hit 8 times"]);
}

#[test]
fn dprintf_prints_each_active_lane_once() {
    let dprintf = r#"dprintf 7,"i=%d\n",i"#;
    for text in both_gdbs(&scale(), &[dprintf, "continue"]) {
        assert_eq!(printed(&text), Vec::from_iter((1..256).step_by(2)), "{text}");
    }
    for text in both_gdbs(&scale(), &[dprintf, "condition 1 i > 250", "continue"]) {
        assert_eq!(printed(&text), [251, 253, 255], "{text}");
    }
    let text = scripted_gdb(&scale().args(), &[r#"dprintf 7,"i=0\n""#, "continue"]);
    assert_eq!(printed(&text).len(), 128, "{text}");
    let text = scripted_gdb(&scale().args(), &[dprintf, "break 7 if i == 5", "continue", "p i"]);
    assert_eq!(printed(&text), Vec::from_iter((1..32).step_by(2)), "{text}");
    assert!(text.contains("$1 = 5"), "{text}");
}

#[test]
fn a_passed_breakpoint_leaves_the_focus() {
    let commands = ["tbreak 5", "continue", "set $lane = 4", "break 7 if (float) i < 0", "advance 8", "p i"];
    for text in both_gdbs(&scale(), &commands) {
        assert!(text.contains("$1 = 4\n"), "{text}");
    }
    let commands = ["tbreak 6", "continue", "lane 4", "break 7 if i < -0.5", "next", "p i"];
    assert_in_order(&scripted_gdb(&scale().args(), &commands), &["\n8\t", "$1 = 4\n"]);
}

#[test]
fn a_reverse_run_tries_every_lane_and_keeps_its_direction() {
    let commands =
        ["break 8 if i == 70", "continue", "break 6 if (float) i == 37", "reverse-continue", "p i"];
    for text in both_gdbs(&scale(), &commands) {
        assert!(text.contains("$1 = 37\n"), "{text}");
    }
    let back = ["process plugin packet monitor reverse", "continue", "v i", "frame info"];
    let commands =
        [&["b 5", "continue", "b 8", "continue", "br set -l 6 -c 'i == 1000'"][..], &back].concat();
    for text in both_lldbs(&scale(), &commands) {
        assert_in_order(&text, &["(int) i = 0", "kernels.cl:5"]);
    }
}

#[test]
fn a_condition_can_be_set_before_connecting() {
    let launch = scale();
    let script = tempfile::Builder::new().suffix(".py").tempfile().unwrap();
    std::fs::write(&script, crate::common::wavestub(["script", "gdb"]).success()).unwrap();
    let stub = launch.serve();
    let (source, connect) =
        (format!("source {}", script.path().display()), format!("target remote {}", stub.address));
    let commands = [&source, "break kernels.cl:8", "condition 1 i == 69", &connect, "continue", "p i"];
    let arguments = commands.into_iter().flat_map(|command| ["-ex", command]);
    let text =
        crate::common::transcript(std::process::Command::new("gdb").args(["-nx", "-batch"]).args(arguments));
    assert!(text.contains("$1 = 69"), "{text}");
}

#[test]
fn an_interrupt_between_lanes_stops_the_run_and_loses_no_lane() {
    let stub = scale().serve();
    let mut remote = Remote::connect_offering(&stub.address, "swbreak+;qRelocInsn+");
    let entry = remote.pc();
    remote.ask(&format!("Z0,{entry:x},1"));
    assert!(remote.ask("vCont;c").contains("swbreak"));
    let mut next_lane = |interrupts: bool| {
        remote.ask("p39");
        if interrupts {
            remote.interrupt();
        }
        let signal = remote.ask("vCont;s:1")[..3].to_owned();
        assert_eq!(remote.pc(), entry);
        (signal, remote.query(serde_json::json!({"query": "lanes"}))["result"]["focus"].as_u64().unwrap())
    };
    let stops = [false, true, false].map(&mut next_lane);
    assert_eq!(stops, [("T05".into(), 1), ("T02".into(), 1), ("T05".into(), 2)]);
}

#[test]
fn lldb_counts_instructions_while_the_lane_is_masked_off() {
    let pc = |steps: &[&str]| {
        let start = ["b 6", "continue", "breakpoint delete 1", "lane 2"];
        let text = scripted_lldb(&scale().args(), &[&start, steps, &["register read pc"]].concat());
        text.split_once("  pc = ").expect(&text).1.lines().next().unwrap().to_owned()
    };
    assert_eq!(pc(&["stepi -c 14"]), pc(&["si"; 14]));
}
