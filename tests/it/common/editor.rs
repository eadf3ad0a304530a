//! An editor, as far as the Debug Adapter Protocol shows one.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;

use serde_json::{Value, json};

use super::paths::WAVESTUB;
use super::process::{Capture, DEADLINE, assert_no_crash, spawn, wait};

/// Dropping it closes the adapter's input, and fails the test unless the adapter then ends without a crash.
pub struct Editor {
    pub adapter: Child,
    messages: mpsc::Receiver<Value>,
    /// Events that nothing has waited for yet.
    events: Vec<Value>,
    /// The text of all `output` events so far.
    pub output: String,
    sent: u64,
    log: Capture,
}

impl Editor {
    pub fn start() -> Self {
        Self::with(Command::new(WAVESTUB).arg("dap"))
    }

    /// Starts the adapter, and initializes it.
    pub fn with(command: &mut Command) -> Self {
        let log = Capture::new();
        let mut adapter = spawn(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.stream()));
        let (mut input, (sender, messages)) =
            (BufReader::new(adapter.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || {
            let mut header = String::new();
            while input.read_line(&mut header).unwrap() + input.read_line(&mut header).unwrap() > 0 {
                let mut body =
                    vec![0; header.trim().strip_prefix("Content-Length: ").unwrap().parse().unwrap()];
                input.read_exact(&mut body).unwrap();
                let _ = sender.send(serde_json::from_slice(&body).unwrap());
                header.clear();
            }
        });
        let mut editor = Self { adapter, messages, events: Vec::new(), output: String::new(), sent: 0, log };
        editor.ask("initialize", json!({"adapterID": "wavestub", "supportsInvalidatedEvent": true}));
        editor
    }

    pub fn write(&mut self, text: &str) {
        self.adapter.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    #[track_caller]
    fn receive(&mut self, awaited: &str) -> Value {
        let Ok(message) = self.messages.recv_timeout(DEADLINE) else {
            panic!("no {awaited} came, only {:#?}\n{}{}", self.events, self.output, self.log.text());
        };
        if message["event"] == "output" {
            self.output += message["body"]["output"].as_str().unwrap();
        } else if message["type"] == "event" {
            self.events.push(message.clone());
        }
        message
    }

    pub fn send(&mut self, command: &str, arguments: Value) {
        self.sent += 1;
        let body = json!({"seq": self.sent, "type": "request", "command": command, "arguments": arguments})
            .to_string();
        self.write(&format!("Content-Length: {}\r\n\r\n{body}", body.len()));
    }

    #[track_caller]
    fn response(&mut self, command: &str, arguments: Value) -> Value {
        self.send(command, arguments);
        loop {
            let message = self.receive(command);
            if message["request_seq"] == self.sent {
                return message;
            }
        }
    }

    /// The body of the response to a request that must succeed.
    #[track_caller]
    pub fn ask(&mut self, command: &str, arguments: Value) -> Value {
        let response = self.response(command, arguments);
        assert!(response["success"] == true, "{response}\n{}", self.output);
        response["body"].clone()
    }

    /// The message of the response to a request that must fail.
    #[track_caller]
    pub fn refusal(&mut self, command: &str, arguments: Value) -> String {
        let response = self.response(command, arguments);
        assert!(response["success"] == false, "{response}");
        response["message"].as_str().unwrap().into()
    }

    /// The body of the next event of this kind. Earlier events are dropped, and none may end the session.
    #[track_caller]
    pub fn event(&mut self, kind: &str) -> Value {
        loop {
            if let Some(place) = self.events.iter().position(|event| event["event"] == kind) {
                return self.events.drain(..=place).next_back().unwrap()["body"].clone();
            }
            assert!(
                self.events.iter().all(|event| event["event"] != "terminated"),
                "no {kind}:\n{}",
                self.output
            );
            self.receive(kind);
        }
    }

    /// Sends a request that moves a thread, and returns the stop that follows.
    #[track_caller]
    pub fn go(&mut self, command: &str, thread: &Value) -> Value {
        self.ask(command, json!({"threadId": thread}));
        self.event("stopped")
    }

    #[track_caller]
    pub fn frame(&mut self, thread: &Value) -> Value {
        self.ask("stackTrace", json!({"threadId": thread}))["stackFrames"][0].clone()
    }

    /// What a scope, a variable or the result of `evaluate` expands into.
    #[track_caller]
    pub fn children(&mut self, parent: &Value) -> Vec<Value> {
        let body = self.ask("variables", json!({"variablesReference": parent["variablesReference"]}));
        body["variables"].as_array().unwrap().clone()
    }

    /// Locals, registers and vector registers of the innermost frame.
    #[track_caller]
    pub fn scopes(&mut self, thread: &Value) -> Value {
        let frame = self.frame(thread);
        self.ask("scopes", json!({"frameId": frame["id"]}))["scopes"].clone()
    }

    #[track_caller]
    pub fn evaluate(&mut self, thread: &Value, context: &str, expression: &str) -> Value {
        let frame = self.frame(thread);
        self.ask("evaluate", json!({"expression": expression, "frameId": frame["id"], "context": context}))
    }

    /// The threads' ids and names.
    #[track_caller]
    pub fn threads(&mut self) -> Vec<(Value, String)> {
        let body = self.ask("threads", Value::Null);
        let threads = body["threads"].as_array().unwrap().iter();
        threads.map(|thread| (thread["id"].clone(), thread["name"].as_str().unwrap().into())).collect()
    }
}

impl Drop for Editor {
    fn drop(&mut self) {
        drop(self.adapter.stdin.take());
        if !std::thread::panicking() {
            assert_no_crash(wait(&mut self.adapter), &(self.log.text() + &self.output));
        }
    }
}
