//! What goes wrong is said in the editor, and leaves no process behind.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::{Value, json};

use super::Project;
use crate::common::{Editor, WAVESTUB, poll, run, wait};

/// The ids of the adapter's gdb and stub.
fn children(editor: &Editor) -> [String; 2] {
    let parent = editor.adapter.id().to_string();
    ["--interpreter=mi", "--listen="]
        .map(|flag| run(Command::new("pgrep").args(["-P", &parent, "-f", "--", flag])).stdout.trim().into())
}

#[track_caller]
fn assert_all_end(processes: [String; 2]) {
    for process in processes {
        let is_running = || {
            std::fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|stat| !stat.contains(") Z"))
        };
        assert!(
            !process.is_empty() && poll(|| (!is_running()).then_some(())).is_some(),
            "`{process}` is left"
        );
    }
}

fn signal(name: &str, process: &str) {
    run(Command::new("kill").args([name, process])).success();
}

#[test]
fn a_missing_gdb_and_one_without_xml() {
    let folder = tempfile::tempdir().unwrap();
    let launch = || {
        Editor::with(Command::new(WAVESTUB).arg("dap").env("PATH", folder.path()))
            .refusal("launch", json!({"command": ["demo"]}))
    };
    assert!(launch().contains("cannot start gdb"));
    let answers = "#!/bin/sh\nread line; echo '~\"--without-expat\"'; echo '1^done'; read line\n";
    std::fs::write(folder.path().join("answers"), answers).unwrap();
    // A file that this process had open for writing could not be executed while another test forks.
    run(Command::new("cp").args(["answers", "gdb"]).current_dir(&folder)).success();
    std::fs::set_permissions(folder.path().join("gdb"), PermissionsExt::from_mode(0o755)).unwrap();
    assert!(launch().contains("without XML support"));
}

#[test]
fn a_bad_launch_names_the_cause() {
    let mut editor = Editor::start();
    for (request, arguments, cause) in [
        ("launch", json!({}), "give `command`, a list of words"),
        ("launch", json!({"command": "run k.hsaco"}), "a list of words"),
        ("launch", json!({"command": []}), "is empty"),
        ("launch", json!({"command": ["triage", "log"]}), "must be a serving command"),
        ("launch", json!({"command": ["demo", "--gdb"]}), "remove --gdb"),
        ("launch", json!({"command": ["run", "missing.hsaco"]}), "missing.hsaco"),
        ("launch", json!({"command": ["demo"], "cwd": "/missing"}), "not a directory"),
        ("attach", json!({"target": "| true"}), "HOST:PORT"),
        ("attach", json!({"target": "/missing/socket"}), "cannot connect"),
        ("stackTrace", json!({"threadId": 1}), "nothing is being debugged"),
    ] {
        let message = editor.refusal(request, arguments);
        assert!(message.contains(cause), "{message}");
        assert_eq!(children(&editor), ["", ""]);
    }
}

#[test]
fn malformed_messages() {
    let project = Project::new();
    let (mut editor, thread) = project.stopped();
    editor.write("Content-Length: 4\r\n\r\n{oh}");
    assert!(editor.refusal("next", json!({"threadId": "one"})).contains("bad arguments for `next`"));
    assert!(editor.refusal("next", json!({"threadId": -1})).contains("no thread"));
    assert!(editor.refusal("fly", Value::Null).contains("no request `fly`"));
    assert!(editor.refusal("variables", json!({"variablesReference": 77})).contains("not of this stop"));
    assert!(editor.refusal("evaluate", json!({"expression": "i\"\n-gdb-exit\n"})).contains("string"));
    assert!(editor.output.contains("no request"), "{}", editor.output);
    assert_eq!(editor.frame(&thread)["line"], 20);

    let processes = children(&editor);
    editor.write("Content-Length: 99999999999\r\n\r\n");
    assert_eq!(wait(&mut editor.adapter), 2);
    assert_all_end(processes);
}

#[test]
fn when_one_process_is_killed_the_others_end() {
    let project = Project::new();
    for (victim, said) in [(0, "gdb has ended"), (1, "the stub has died")] {
        for mut editor in [project.launch("endless", 1, json!([])), project.stopped().0] {
            let processes = children(&editor);
            signal("-KILL", &processes[victim]);
            editor.event("terminated");
            assert!(editor.output.contains(said), "{}", editor.output);
            assert_all_end(processes);
        }
    }
    let mut editor = project.launch("endless", 1, json!([]));
    let processes = children(&editor);
    editor.adapter.kill().unwrap();
    assert_all_end(processes);
}

#[test]
fn a_command_that_never_ends_does_not_keep_the_session() {
    let (mut editor, _) = Project::new().stopped();
    let processes = children(&editor);
    editor.send("evaluate", json!({"expression": "python while True: pass", "context": "repl"}));
    editor.ask("disconnect", json!({}));
    assert_all_end(processes);
}
