//! Launching, attaching, restarting and ending.

use std::process::Command;

use serde_json::{Value, json};

use super::Project;
use crate::common::{Editor, Stub, compile, poll, repository, run};

#[test]
fn a_restart_loads_the_rebuilt_kernel_and_keeps_the_breakpoints() {
    let project = Project::new();
    let mut editor = project.launch("fill", 1, json!([{"line": 20, "condition": "i == 3"}]));
    let thread = editor.event("stopped")["threadId"].clone();
    assert_eq!(editor.evaluate(&thread, "hover", "pair.high")["result"], "6");
    project.build(|text| text.replace("2 * value", "5 * value + 1"));
    editor.ask("restart", json!({}));
    let stop = editor.event("stopped");
    assert_eq!(stop["hitBreakpointIds"], json!([1]));
    assert_eq!(editor.evaluate(&stop["threadId"], "hover", "pair.high")["result"], "16");
}

#[test]
fn breakpoints_may_come_before_the_launch() {
    let (project, mut editor) = (Project::new(), Editor::start());
    editor.event("initialized");
    assert_eq!(project.set(&mut editor, json!([{"line": 12}]))[0]["verified"], false);
    editor.ask("configurationDone", Value::Null);
    let command = ["run", "kernel.hsaco", "--kernel=fill", "--arg=zeros:256", "--history=0"];
    editor.ask("launch", json!({"command": command, "cwd": project.folder.path(), "stopOnEntry": true}));
    assert_eq!(editor.event("capabilities")["capabilities"], json!({"supportsStepBack": false}));
    assert_eq!(editor.event("breakpoint")["breakpoint"]["verified"], true);
    let entry = editor.event("stopped");
    assert_eq!(entry["reason"], "entry");
    assert!(editor.refusal("stepBack", json!({"threadId": entry["threadId"]})).contains("no history"));
    assert_eq!(editor.go("continue", &entry["threadId"])["reason"], "breakpoint");
}

#[test]
fn the_program_s_output_and_status_reach_the_editor() {
    let folder = tempfile::tempdir().unwrap();
    let code = compile("tests/it/run/print.cl", "gfx1030", &["-O2"], folder.path());
    let mut editor = Editor::start();
    editor.ask("launch", json!({"command": ["run", code, "--kernel=greet", "--block=1", "--arg=f32:3"]}));
    editor.ask("configurationDone", Value::Null);
    assert_eq!(editor.event("exited")["exitCode"], 0);
    editor.event("terminated");
    assert!(
        editor.output.contains("row -1: 1.50") && !editor.output.contains("target remote"),
        "{}",
        editor.output
    );
}

#[test]
fn a_failed_check_is_an_exception_and_the_exit_status() {
    let folder = tempfile::tempdir().unwrap();
    let code = compile("examples/race.cl", "gfx1100", &["-O1", "-g"], folder.path());
    let mut editor = Editor::start();
    editor.ask("launch", json!({"command": ["run", code, "--block=64", "--arg=zeros:256", "--check"]}));
    editor.ask("configurationDone", Value::Null);
    let stop = editor.event("stopped");
    assert!(
        stop["reason"] == "exception" && stop["text"].as_str().unwrap().contains("check failed"),
        "{stop}"
    );
}

#[test]
fn a_dump_stops_with_its_verdict() {
    let mut editor = Editor::start();
    editor
        .ask("launch", json!({"command": ["dump", repository("tests/fixtures/dumps/agent_v2_gfx90a.txt")]}));
    editor.ask("configurationDone", Value::Null);
    let stop = editor.event("stopped");
    assert!(
        stop["reason"] == "exception" && stop["text"].as_str().unwrap().contains("memory violation"),
        "{stop}"
    );
    assert!(editor.refusal("continue", json!({"threadId": stop["threadId"]})).contains("cannot run"));
    let scopes = editor.scopes(&stop["threadId"]);
    assert!(editor.children(&scopes[1]).iter().all(|register| register["value"] != "<unavailable>"));
}

#[test]
fn an_attached_stub_stays_for_the_next_client() {
    let (stub, mut editor) = (Stub::start(["demo"]), Editor::start());
    editor.ask("attach", json!({"target": stub.address}));
    editor.ask("configurationDone", Value::Null);
    let entry = editor.event("stopped");
    assert_eq!(editor.go("continue", &entry["threadId"])["reason"], "exception");
    editor.ask("disconnect", json!({}));
    drop(editor);
    assert!(stub.gdb(&["frame"]).contains("out[slot]"));
}

#[test]
fn output_arrives_while_the_program_still_runs() {
    let folder = tempfile::tempdir().unwrap();
    let source = "#include <stdio.h>\nint main(void) {\n  puts(\"d\u{e9}j\u{e0} vu\");\n  return 3;\n}\n";
    std::fs::write(folder.path().join("main.c"), source).unwrap();
    run(Command::new("gcc").args(["-g", "main.c"]).current_dir(&folder)).success();
    let mut editor = Editor::start();
    editor.ask("launch", json!({"command": ["exec", "--", "./a.out"], "cwd": folder.path()}));
    editor.ask("setBreakpoints", json!({"source": {"name": "main.c"}, "breakpoints": [{"line": 4}]}));
    editor.ask("configurationDone", Value::Null);
    let thread = editor.event("stopped")["threadId"].clone();
    assert_eq!(editor.frame(&thread)["name"], "main");
    let has_arrived =
        || (!editor.threads().is_empty() && editor.output.contains("d\u{e9}j\u{e0} vu\n")).then_some(());
    assert!(poll(has_arrived).is_some());
    editor.ask("continue", json!({"threadId": thread}));
    assert_eq!(editor.event("exited")["exitCode"], 3);
}
