//! The editor's end: messages on standard input and output, each after a Content-Length header.

use std::io::{BufRead, Read, Write};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, mpsc};

use dap_types::events::{Event, OutputEventBody};
use dap_types::types::OutputEventCategory;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::model::{Error, Result};

const MAX_HEADER_BYTES: u64 = 1024;
const MAX_MESSAGE_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
pub struct Request {
    seq: i64,
    pub command: String,
    #[serde(default)]
    arguments: Value,
}

impl Request {
    pub fn arguments<T: DeserializeOwned>(&self) -> Result<T> {
        let empty = json!({});
        T::deserialize(if self.arguments.is_null() { &empty } else { &self.arguments })
            .map_err(|error| Error::Input(format!("bad arguments for `{}`: {error}", self.command)))
    }
}

/// What the adapter waits for.
pub enum Input {
    Request(Request),
    /// gdb has said something, or gdb or the stub has ended.
    Wake,
    /// No more requests can be read.
    Closed(Result<()>),
}

/// A handle that any thread can send through.
#[derive(Clone)]
pub struct Editor(Arc<Shared>);

struct Shared {
    inputs: mpsc::Sender<Input>,
    sent: AtomicI64,
    wants_pause: AtomicBool,
    wants_end: AtomicBool,
}

impl Editor {
    /// Starts to read standard input.
    pub fn connect() -> (Self, mpsc::Receiver<Input>) {
        let (inputs, receiver) = mpsc::channel();
        let shared = Shared { inputs, sent: 0.into(), wants_pause: false.into(), wants_end: false.into() };
        let editor = Self(Arc::new(shared));
        let reader = editor.clone();
        std::thread::spawn(move || {
            let outcome = reader.read_requests();
            reader.0.wants_end.store(true, Ordering::Relaxed);
            reader.0.inputs.send(Input::Closed(outcome))
        });
        (editor, receiver)
    }

    fn read_requests(&self) -> Result<()> {
        while let Some(message) = read_message(&mut std::io::stdin().lock())? {
            match serde_json::from_slice::<Request>(&message) {
                Ok(request) => {
                    self.flag(&request).inspect(|flag| flag.store(true, Ordering::Relaxed));
                    let _ = self.0.inputs.send(Input::Request(request));
                }
                Err(error) => self.alert(&format!("the editor sent a message that is no request: {error}")),
            }
        }
        Ok(())
    }

    /// These requests must be noticed while an earlier one is still waiting for gdb or the stub.
    fn flag(&self, request: &Request) -> Option<&AtomicBool> {
        match request.command.as_str() {
            "pause" => Some(&self.0.wants_pause),
            "disconnect" | "terminate" | "restart" => Some(&self.0.wants_end),
            _ => None,
        }
    }

    /// Call when the request's turn has come.
    pub fn begin(&self, request: &Request) {
        self.flag(request).inspect(|flag| flag.store(false, Ordering::Relaxed));
    }

    pub fn wants_pause(&self) -> bool {
        self.0.wants_pause.load(Ordering::Relaxed)
    }

    pub fn wants_end(&self) -> bool {
        self.0.wants_end.load(Ordering::Relaxed)
    }

    pub fn wake(&self) {
        let _ = self.0.inputs.send(Input::Wake);
    }

    pub fn respond(&self, request: &Request, outcome: Result<Value>) {
        let mut response = match outcome {
            Ok(Value::Null) => json!({"success": true}),
            Ok(body) => json!({"success": true, "body": body}),
            Err(error) => json!({"success": false, "message": error.to_string(), "body": {}}),
        };
        response["request_seq"] = request.seq.into();
        response["command"] = request.command.as_str().into();
        self.send("response", response);
    }

    pub fn event(&self, event: Event) {
        self.send("event", json!(event));
    }

    pub fn output(&self, category: OutputEventCategory, output: String) {
        self.event(Event::Output(OutputEventBody { category: Some(category), output, ..Default::default() }));
    }

    /// An error that belongs to no request. Editors show it prominently.
    pub fn alert(&self, text: &str) {
        self.output(OutputEventCategory::Important, format!("wavestub: {text}\n"));
    }

    fn send(&self, kind: &str, mut message: Value) {
        let mut out = std::io::stdout().lock();
        message["type"] = kind.into();
        message["seq"] = (self.0.sent.fetch_add(1, Ordering::Relaxed) + 1).into();
        let text = message.to_string();
        // An editor that has gone also closes standard input, which ends the adapter.
        let _ = write!(out, "Content-Length: {}\r\n\r\n{text}", text.len()).and_then(|()| out.flush());
    }
}

/// The next message's body; `None` at the end of the input.
pub fn read_message(input: &mut impl BufRead) -> Result<Option<Vec<u8>>> {
    let malformed = |why: &str| Error::Input(format!("malformed message from the editor: {why}"));
    let (mut header, mut length) = (input.take(MAX_HEADER_BYTES), None);
    loop {
        let mut line = String::new();
        header.read_line(&mut line).map_err(|error| malformed(&error.to_string()))?;
        match line.split_once(':') {
            _ if header.limit() == MAX_HEADER_BYTES => return Ok(None),
            Some((name, value)) if name.eq_ignore_ascii_case("Content-Length") => {
                length = value.trim().parse().ok()
            }
            Some(_) => {}
            None => break,
        }
    }
    let length: u64 = length.ok_or_else(|| malformed("it has no Content-Length header"))?;
    if length > MAX_MESSAGE_BYTES {
        return Err(malformed(&format!("it has {length} bytes, and the limit is {MAX_MESSAGE_BYTES}")));
    }
    let mut body = vec![0; length as usize];
    input.read_exact(&mut body).map_err(|_| malformed("it is shorter than its Content-Length"))?;
    Ok(Some(body))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_body_is_never_longer_than_the_input(text in "(Content-Length: ?-?[0-9]{0,22}|\r\n|\r\n\r\n|.{0,9}){0,6}") {
            let body = read_message(&mut text.as_bytes()).ok().flatten().unwrap_or_default();
            prop_assert!(text.as_bytes().windows(body.len().max(1)).any(|part| part == body) || body.is_empty());
        }
    }
}
