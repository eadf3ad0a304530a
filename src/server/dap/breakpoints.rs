//! The editor's breakpoints. They outlive a gdb, so a restart keeps them.

use dap_types::types::{Breakpoint, DataBreakpointAccessType};
use serde_json::Value;

use super::gdb::Gdb;
use super::mi::{Fields, quote};
use crate::model::{Error, Result};

/// The breakpoints that one request replaces together.
#[derive(Clone, PartialEq)]
pub enum Group {
    Source(String),
    Functions,
    Instructions,
    Data,
}

#[derive(Clone, PartialEq)]
pub enum Location {
    Line {
        path: String,
        line: i64,
    },
    Function(String),
    Instruction(u64),
    /// An expression, and the option of `-break-watch` for the kind of access.
    Data(String, &'static str),
}

impl Location {
    pub fn data(expression: String, access: Option<DataBreakpointAccessType>) -> Self {
        let option = match access {
            None | Some(DataBreakpointAccessType::Write) => "",
            Some(DataBreakpointAccessType::Read) => "-r",
            Some(DataBreakpointAccessType::ReadWrite) => "-a",
        };
        Self::Data(expression, option)
    }
}

#[derive(Clone, PartialEq)]
pub struct Wanted {
    pub location: Location,
    pub condition: Option<String>,
    pub hits: Option<String>,
    /// Printed in place of a stop, with each `{expression}` filled in.
    pub message: Option<String>,
}

struct Entry {
    group: Group,
    wanted: Wanted,
    /// gdb's number, while it has this breakpoint.
    number: Option<u64>,
    state: Breakpoint,
}

#[derive(Default)]
pub struct Breakpoints {
    entries: Vec<Entry>,
    last_id: i64,
}

impl Breakpoints {
    /// Those that stay as they were keep their ids and hit counts.
    pub fn replace(
        &mut self,
        group: Group,
        wanted: Vec<Wanted>,
        mut gdb: Option<&mut Gdb>,
    ) -> Vec<Breakpoint> {
        let mut old = Vec::from_iter(self.entries.extract_if(.., |entry| entry.group == group));
        let kept = wanted.iter().map(|wanted| {
            let place = old.iter().position(|entry| entry.wanted == *wanted && entry.number.is_some());
            place.map(|place| old.swap_remove(place))
        });
        let kept = Vec::from_iter(kept);
        if let Some(gdb) = &mut gdb {
            for number in old.iter().filter_map(|entry| entry.number) {
                // The user may have deleted it in the console.
                let _ = gdb.command(&format!("-break-delete {number}"));
            }
        }
        let first = self.entries.len();
        for (wanted, kept) in wanted.into_iter().zip(kept) {
            let entry = kept.unwrap_or_else(|| {
                self.last_id += 1;
                let state = Breakpoint { id: Some(self.last_id), ..Default::default() };
                let mut entry = Entry { group: group.clone(), wanted, number: None, state };
                gdb.iter_mut().for_each(|gdb| entry.insert(gdb));
                entry
            });
            self.entries.push(entry);
        }
        self.entries[first..].iter().map(|entry| entry.state.clone()).collect()
    }

    /// Gives every breakpoint to a new gdb, and returns their states.
    pub fn insert_all(&mut self, gdb: &mut Gdb) -> Vec<Breakpoint> {
        self.entries.iter_mut().for_each(|entry| entry.insert(gdb));
        self.entries.iter().map(|entry| entry.state.clone()).collect()
    }

    /// Takes gdb's new description of a breakpoint, and returns its state if that has changed.
    pub fn update(&mut self, described: &Value) -> Option<Breakpoint> {
        let number = described.number("number")?;
        let entry = self.entries.iter_mut().find(|entry| entry.number == Some(number))?;
        let before = (entry.state.verified, entry.state.line);
        entry.resolve(described);
        (before != (entry.state.verified, entry.state.line)).then(|| entry.state.clone())
    }

    /// The id and the group of the breakpoint that gdb has under this number.
    pub fn find(&self, number: u64) -> Option<(i64, &Group)> {
        let entry = self.entries.iter().find(|entry| entry.number == Some(number))?;
        Some((entry.state.id?, &entry.group))
    }
}

impl Entry {
    fn insert(&mut self, gdb: &mut Gdb) {
        self.number = None;
        if let Err(error) = self.try_insert(gdb) {
            if let Some(number) = self.number.take() {
                let _ = gdb.command(&format!("-break-delete {number}"));
            }
            self.state =
                Breakpoint { id: self.state.id, message: Some(error.to_string()), ..Default::default() };
        }
    }

    fn try_insert(&mut self, gdb: &mut Gdb) -> Result<()> {
        let given = |text: &Option<String>| text.clone().filter(|text| !text.trim().is_empty());
        let hits = given(&self.wanted.hits).map(|text| Hits::parse(&text)).transpose()?;
        let condition = given(&self.wanted.condition);
        let place = match &self.wanted.location {
            Location::Line { path, line } => {
                gdb.command(&format!("-wavestub-use-source {}", quote(path)))?;
                format!("--source {} --line {line}", quote(lasting_part(path)))
            }
            Location::Function(name) => format!("--function {}", quote(name)),
            Location::Instruction(address) => format!("*{address:#x}"),
            Location::Data(expression, _) => quote(expression),
        };
        let options =
            condition.as_ref().map_or("-f".into(), |condition| format!("-f -c {}", quote(condition)));
        let reply = gdb.command(&match (&self.wanted.location, given(&self.wanted.message)) {
            (Location::Data(_, access), _) => format!("-break-watch {access} -- {place}"),
            (_, Some(message)) => {
                format!("-dprintf-insert {options} {place} -- {}", printf_arguments(&message))
            }
            (_, None) => format!("-break-insert {options} {place}"),
        })?;
        // The one field is `bkpt`, or is named after the kind of watchpoint.
        let described = reply.as_object().and_then(|fields| fields.values().next()).unwrap_or(&Value::Null);
        let number =
            described.number("number").ok_or_else(|| Error::Refused("gdb set no breakpoint".into()))?;
        self.number = Some(number);
        self.resolve(described);
        if let (Location::Data(..), Some(condition)) = (&self.wanted.location, condition) {
            gdb.command(&format!("-break-condition {number} {}", quote(&condition)))?;
        }
        if let Some(Hits { ignored, once }) = hits {
            gdb.command(&format!("-break-after {number} {ignored}"))?;
            if once {
                gdb.console(&format!("enable once {number}"))?;
            }
        }
        Ok(())
    }

    fn resolve(&mut self, described: &Value) {
        let first = described.list("locations").first().unwrap_or(described);
        self.state.verified = described.text("addr") != "<PENDING>";
        self.state.line = first.number("line").map(|line| line as i64);
        self.state.instruction_reference = first.number("addr").map(|address| format!("{address:#x}"));
        self.state.message = (!self.state.verified).then(|| "No loaded code is at this place.".into());
    }
}

/// A hit count, as gdb can keep one.
#[derive(Debug, PartialEq)]
struct Hits {
    ignored: u32,
    once: bool,
}

impl Hits {
    fn parse(text: &str) -> Result<Self> {
        let digits = text.trim_start_matches(['>', '=', ' ']);
        let count = digits.trim().parse::<u32>().ok().filter(|&count| count <= i32::MAX as u32);
        match (text[..text.len() - digits.len()].trim(), count) {
            (">", Some(ignored)) => Ok(Self { ignored, once: false }),
            ("" | ">=", Some(count)) => Ok(Self { ignored: count.saturating_sub(1), once: false }),
            ("=" | "==", Some(count @ 1..)) => Ok(Self { ignored: count - 1, once: true }),
            _ => Err(Error::Input(format!("`{text}` is no hit count: write 5, >= 5, > 5 or == 5"))),
        }
    }
}

/// An embedded source is saved as `OBJECT.src/N/NAME` in a folder that a restart replaces. gdb matches the end of a path.
fn lasting_part(path: &str) -> &str {
    let Some((at, _)) = path.rmatch_indices('/').nth(2) else { return path };
    let is_embedded = path[..at].contains("/wavestub-") && path[at..].contains(".src/");
    if is_embedded { &path[at + 1..] } else { path }
}

/// The format and the arguments that print a log point's message.
fn printf_arguments(message: &str) -> String {
    let (mut parts, mut rest) = (Vec::new(), message);
    while let Some((before, (expression, after))) =
        rest.split_once('{').and_then(|(before, inside)| Some((before, inside.split_once('}')?)))
    {
        let value =
            if expression.trim().is_empty() { quote("{}") } else { format!("$_as_string({expression})") };
        parts.extend([quote(before), value]);
        rest = after;
    }
    parts.push(quote(rest));
    // gdb takes only ASCII in a format. Version 13 prints a string that is not in the target's memory only from a
    // convenience variable.
    let arguments = parts
        .iter()
        .enumerate()
        .map(|(index, part)| format!(" {}", quote(&format!("($_log{index} = {part})"))));
    quote(&("%s".repeat(parts.len()) + "\n")) + &String::from_iter(arguments)
}
