//! The protocols that editors speak, with the settings of `examples/editors`, and the example scripts.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use super::launch::{Launch, Route};
use crate::common::{Stub, assert_in_order, poll, repository, wait};

const DEFAULT_PORT: &str = "2345";
/// lldb-dap 19 accepts a step that comes right on the heels of a stop, and then sometimes never resumes.
const SETTLE: Duration = Duration::from_millis(300);

fn configuration(kind: &str, stub: &Stub) -> Value {
    let text = std::fs::read_to_string(repository("examples/editors/launch.json")).unwrap();
    let (_, port) = stub.address.rsplit_once(':').unwrap();
    let file: Value = serde_json::from_str(&text.replace(DEFAULT_PORT, port)).unwrap();
    file["configurations"].as_array().unwrap().iter().find(|each| each["type"] == kind).unwrap().clone()
}

/// A debugger on pipes. `timeout` ends a hang.
struct Piped {
    child: Child,
    output: BufReader<ChildStdout>,
    /// DAP messages that nothing has waited for yet. A stop may overtake the response to its request.
    unread: Vec<Value>,
}

impl Piped {
    fn start(command: &[&str]) -> Self {
        let mut child = Command::new("timeout")
            .arg("120")
            .args(command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        Self { child, output, unread: Vec::new() }
    }

    fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.output.read_line(&mut line).unwrap() > 0, "the debugger has gone: {:#?}", self.unread);
        line
    }

    /// Sends an MI command, and returns the first record that starts with `awaited`.
    fn mi(&mut self, command: &str, awaited: &str) -> String {
        self.send(&format!("{command}\n"));
        loop {
            let line = self.line();
            assert!(!line.starts_with("^error"), "{command}: {line}");
            if line.starts_with(awaited) {
                return line;
            }
        }
    }

    fn dap_message(&mut self) -> Value {
        let length = self.line().trim().strip_prefix("Content-Length: ").unwrap().parse().unwrap();
        self.line();
        let mut body = vec![0; length];
        self.output.read_exact(&mut body).unwrap();
        serde_json::from_slice(&body).unwrap()
    }

    fn dap_await(&mut self, is_it: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(index) = self.unread.iter().position(&is_it) {
                return self.unread.remove(index);
            }
            let message = self.dap_message();
            self.unread.push(message);
        }
    }

    fn dap_send(&mut self, command: &str, arguments: Value) {
        let request =
            json!({"seq": 1, "type": "request", "command": command, "arguments": arguments}).to_string();
        self.send(&format!("Content-Length: {}\r\n\r\n{request}", request.len()));
    }

    /// Sends a DAP request, and returns its response's body.
    fn dap(&mut self, command: &str, arguments: Value) -> Value {
        self.dap_send(command, arguments);
        let response = self.dap_await(|message| message["command"] == command);
        assert_eq!(response["success"], true, "{response}");
        response["body"].clone()
    }

    fn dap_stop(&mut self, reason: &str) -> Value {
        let is_it = |message: &Value| message["event"] == "stopped" && message["body"]["reason"] == reason;
        let thread = self.dap_await(is_it)["body"]["threadId"].clone();
        std::thread::sleep(SETTLE);
        thread
    }
}

#[test]
fn gdb_mi() {
    let launch = Launch::new(Route::SIMULATOR, "scale", "-O0");
    let stub = launch.serve();
    let mut gdb = Piped::start(&["gdb", "-nx", "--interpreter=mi"]);
    for command in configuration("cppdbg", &stub)["customLaunchSetupCommands"].as_array().unwrap() {
        gdb.mi(command["text"].as_str().unwrap(), "^");
    }
    assert!(gdb.mi("-break-insert -f kernels.cl:5", "^done").contains(r#"line="5""#));
    assert!(gdb.mi("-exec-continue", "*stopped").contains("breakpoint-hit"));
    assert_eq!(gdb.mi("-thread-info", "^done").matches(r#"name="AMDGPU Wave"#).count(), launch.waves);
    assert_in_order(&gdb.mi("-stack-list-frames", "^done"), &[r#"func="scale""#, r#"line="5""#]);
    gdb.mi("-gdb-set $lane = 6", "^done");
    assert!(gdb.mi("-exec-next", "*stopped").contains(r#"line="6""#));
    let variables = gdb.mi("-stack-list-variables --all-values", "^done");
    assert_in_order(&variables, &[r#"name="factor",arg="1",value="3""#, r#"name="product",value="18""#]);
    let names = gdb.mi("-data-list-register-names", "^done");
    let exec = names.split(',').skip(1).position(|name| name == r#""exec""#).unwrap();
    assert!(gdb.mi(&format!("-data-list-register-values x {exec}"), "^done").contains("0xffffffff"));
    gdb.mi("-target-detach", "^done");
    gdb.mi("-gdb-exit", "^exit");
    assert_eq!(wait(&mut gdb.child), 0);
}

#[test]
fn lldb_dap() {
    let launch = Launch::new(Route::SIMULATOR, "scale", "-O0");
    let stub = launch.serve();
    let mut lldb = Piped::start(&["lldb-dap-19"]);
    lldb.dap("initialize", json!({"adapterID": "lldb-dap", "linesStartAt1": true, "pathFormat": "path"}));
    lldb.dap("attach", configuration("lldb-dap", &stub));
    let source = json!({"path": repository("tests/it/debugging/kernels.cl")});
    let placed = lldb.dap("setBreakpoints", json!({"source": source, "breakpoints": [{"line": 5}]}));
    assert_eq!(placed["breakpoints"][0]["verified"], true);
    lldb.dap("configurationDone", json!({}));
    // lldb-dap 19 answers before its own event thread has seen the first stop, and lists one thread until then.
    let threads = (0..100).find_map(|_| {
        std::thread::sleep(SETTLE);
        let threads = lldb.dap("threads", json!({}));
        (threads.to_string().matches("AMDGPU Wave").count() == launch.waves).then_some(threads)
    });
    let threads = threads.expect("every wave is listed");
    lldb.dap("continue", json!({"threadId": threads["threads"][0]["id"]}));
    let thread = lldb.dap_stop("breakpoint");
    lldb.dap("evaluate", json!({"expression": "`register write lane 6", "context": "repl"}));
    lldb.dap("next", json!({"threadId": thread}));
    lldb.dap_stop("step");

    let frame = lldb.dap("stackTrace", json!({"threadId": thread}))["stackFrames"][0].clone();
    assert_eq!(frame["line"], 6, "{frame}");
    let scopes = lldb.dap("scopes", json!({"frameId": frame["id"]}))["scopes"].clone();
    let mut child = |parent: &Value, name: &str| {
        let children = lldb.dap("variables", json!({"variablesReference": parent["variablesReference"]}));
        let found = children["variables"].as_array().unwrap().iter().find(|each| each["name"] == name);
        found.unwrap_or_else(|| panic!("no {name} in {children}")).clone()
    };
    assert_eq!(child(&scopes[0], "product")["value"], "18");
    let wave = child(&scopes[2], "wave");
    assert_eq!(child(&wave, "exec")["value"], "0x00000000ffffffff");
    // lldb-dap 19 sometimes hangs after it has detached, and gives no response.
    lldb.dap_send("disconnect", json!({"terminateDebuggee": false}));
    poll(|| stub.log().contains("the client has left").then_some(())).expect("lldb detaches");
    kill(Pid::from_raw(lldb.child.id() as i32), Signal::SIGTERM).unwrap();
    wait(&mut lldb.child);
    assert!(stub.gdb(&["p product"]).contains("$1 = 18"));
}

#[test]
fn the_who_wrote_script() {
    let source = format!("source {}", repository("examples/gdb/who_wrote.py").display());
    let text = Stub::start(["demo"]).gdb(&[&source, "continue", "who-wrote tile.slots[0]"]);
    assert!(text.contains("5000063 was written by lane 31 of AMDGPU Wave (0,0,0)/1 at line 20."), "{text}");
}

#[test]
fn the_divergence_script() {
    let source = format!("source {}", repository("examples/gdb/divergence.py").display());
    let text = Launch::new(Route::SIMULATOR, "scale", "-O0").serve().gdb(&[&source]);
    let lanes =
        |line: &str| text.lines().find(|row| row.trim_start().starts_with(line))?.split(' ').next_back();
    assert_eq!((lanes("5  "), lanes("7  ")), (Some("32"), Some("16")), "{text}");
}
