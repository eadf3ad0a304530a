//! Every kind of breakpoint.

use serde_json::{Value, json};

use super::{Project, named, thread_named};
use crate::common::Editor;

#[test]
fn a_condition_stops_in_the_lane_that_meets_it() {
    let project = Project::new();
    let mut editor =
        project.launch("fill", 2, json!([{"line": 20, "condition": "(float) pair.high == 138.0"}]));
    let stop = editor.event("stopped");
    assert_eq!((&stop["reason"], &stop["hitBreakpointIds"]), (&json!("breakpoint"), &json!([1])));
    assert_eq!(stop["threadId"], thread_named(&mut editor, "(1,0,0)/0 lane 5"));
    assert_eq!(editor.evaluate(&stop["threadId"], "hover", "i")["result"], "69");
}

#[test]
fn a_step_over_a_call_goes_to_no_earlier_line() {
    let mut editor = Project::new().launch("fill", 1, json!([{"line": 18, "condition": "i == 0"}]));
    let thread = editor.event("stopped")["threadId"].clone();
    editor.go("next", &thread);
    assert_eq!(editor.frame(&thread)["line"], 19);
}

#[test]
fn a_bad_breakpoint_says_why_and_spares_the_others() {
    let project = Project::new();
    let (mut editor, _) = project.stopped();
    let wanted = json!([{"line": 17, "condition": "missing\n-gdb-exit"}, {"line": 17, "hitCondition": "% 2"}, {"line": 900}, {"line": 17}]);
    let states = project.set(&mut editor, wanted);
    assert_eq!([0, 1, 2, 3].map(|index| states[index]["verified"] == true), [false, false, false, true]);
    assert!(states[0]["message"].as_str().unwrap().contains("missing"), "{states}");
    assert!(states[1]["message"].as_str().unwrap().contains("no hit count"), "{states}");
}

#[test]
fn a_hit_count_counts_waves() {
    let project = Project::new();
    let mut editor = project.launch("fill", 2, json!([{"line": 17, "hitCondition": "== 3"}]));
    let thread = editor.event("stopped")["threadId"].clone();
    assert_eq!(editor.evaluate(&thread, "hover", "i")["result"], "64");
    editor.ask("continue", json!({"threadId": thread}));
    assert_eq!(editor.event("exited")["exitCode"], 0);
}

#[test]
fn a_log_point_prints_each_lane() {
    let project = Project::new();
    let point =
        json!([{"line": 20, "logMessage": "100% \"größe\" {}{i} is {pair.high}\\", "condition": "i >= 21"}]);
    let mut editor = project.launch("fill", 1, point);
    editor.event("terminated");
    let lines = Vec::from_iter(editor.output.lines().filter(|line| line.starts_with("100%")));
    assert_eq!((lines.len(), lines[1]), (3 + 24, "100% \"größe\" {}22 is 44\\"), "{}", editor.output);
}

#[test]
fn a_log_point_that_fails_stops_with_the_error() {
    let project = Project::new();
    let mut editor = project.launch("fill", 1, json!([{"line": 20, "logMessage": "{missing}"}]));
    let stop = editor.event("stopped");
    assert!(stop["text"].as_str().unwrap().contains("missing"), "{stop}");
    assert_eq!(editor.frame(&stop["threadId"])["line"], 20);
}

#[test]
fn function_and_instruction_breakpoints() {
    let project = Project::new();
    let (mut editor, thread) = project.stopped();
    let pc = editor.frame(&thread)["instructionPointerReference"].clone();
    editor.ask("setFunctionBreakpoints", json!({"breakpoints": [{"name": "twice"}]}));
    let stop = editor.go("continue", &thread);
    assert_eq!(
        (&stop["reason"], &editor.frame(&stop["threadId"])["name"]),
        (&json!("function breakpoint"), &json!("twice"))
    );
    editor.ask("setFunctionBreakpoints", json!({"breakpoints": []}));
    let back = editor.go("stepOut", &stop["threadId"]);
    assert_eq!(editor.frame(&back["threadId"])["name"], "fill");

    editor.ask("setInstructionBreakpoints", json!({"breakpoints": [{"instructionReference": pc}]}));
    let stop = editor.go("continue", &back["threadId"]);
    assert_eq!(stop["reason"], "instruction breakpoint");
    assert_eq!(editor.frame(&stop["threadId"])["instructionPointerReference"], pc);
}

#[test]
fn a_breakpoint_is_set_while_the_waves_run() {
    let project = Project::new();
    let mut editor = project.launch("endless", 1, json!([]));
    let thread = editor.threads()[0].0.clone();
    assert!(editor.refusal("stackTrace", json!({"threadId": thread})).contains("running"));
    assert_eq!(editor.go("pause", &thread)["reason"], "pause");
    editor.ask("continue", json!({"threadId": thread}));
    project.set(&mut editor, json!([{"line": 25}]));
    assert_eq!(editor.event("stopped")["reason"], "breakpoint");
}

#[test]
fn the_demo_s_fault_leads_back_to_the_writer() {
    let mut editor = Editor::start();
    editor.ask("launch", json!({"command": ["demo"]}));
    editor.ask("configurationDone", Value::Null);
    let stop = editor.event("stopped");
    let thread = &stop["threadId"];
    let exception = editor.ask("exceptionInfo", json!({"threadId": thread}));
    assert_eq!(
        (&stop["reason"], &exception["exceptionId"]),
        (&json!("exception"), &json!("memory violation"))
    );
    assert!(stop["text"].as_str().unwrap().contains("lane 0 writes"), "{stop}");
    assert!(std::fs::exists(editor.frame(thread)["source"]["path"].as_str().unwrap()).unwrap());

    let tile = editor.evaluate(thread, "watch", "tile");
    let slots = named(&editor.children(&tile), "slots");
    let info = editor
        .ask("dataBreakpointInfo", json!({"variablesReference": slots["variablesReference"], "name": "[0]"}));
    editor.ask(
        "setDataBreakpoints",
        json!({"breakpoints": [{"dataId": info["dataId"], "accessType": "write"}]}),
    );
    let stop = editor.go("reverseContinue", thread);
    assert_eq!(stop["reason"], "data breakpoint");
    assert_eq!(stop["threadId"], thread_named(&mut editor, "(0,0,0)/1 lane 31"));
    assert_eq!(editor.frame(&stop["threadId"])["line"], 20);

    editor.ask("setDataBreakpoints", json!({"breakpoints": []}));
    let earlier = editor.go("stepBack", &stop["threadId"]);
    assert_eq!(earlier["threadId"], stop["threadId"]);
    assert_eq!(editor.go("reverseContinue", &stop["threadId"])["description"], "History ends here");
}

#[test]
fn a_breakpoint_in_an_embedded_source_binds_in_either_file_and_outlives_a_restart() {
    for in_own_file in [true, false] {
        let (mut editor, own) =
            (Editor::start(), json!(crate::common::repository("examples/demo/smooth.cl")));
        editor.ask("launch", json!({"command": ["demo"], "stopOnEntry": true}));
        editor.ask("configurationDone", Value::Null);
        let thread = editor.event("stopped")["threadId"].clone();
        let path = if in_own_file { own.clone() } else { editor.frame(&thread)["source"]["path"].clone() };
        editor.ask("setBreakpoints", json!({"source": {"path": path}, "breakpoints": [{"line": 20}]}));
        for _ in 0..2 {
            let stop = editor.go("continue", &thread);
            let frame = editor.frame(&stop["threadId"]);
            assert_eq!((&frame["line"], frame["source"]["path"] == own), (&json!(20), in_own_file));
            editor.ask("restart", json!({}));
            editor.event("stopped");
        }
    }
}

#[test]
fn the_console_prefers_a_local_variable_and_gives_a_shell_no_input() {
    let project = Project::new();
    let (mut editor, thread) = project.stopped();
    assert_eq!(editor.evaluate(&thread, "repl", "i + 7")["result"], "7");
    editor.evaluate(&thread, "repl", "!cat");
    assert!(editor.evaluate(&thread, "repl", "info locals")["result"].as_str().unwrap().contains("i = 0"));
}
