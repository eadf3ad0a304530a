//! Scopes, variables and registers, and their values across lanes.
//!
//! A variable is named by an expression and a place. gdb's variable objects would keep the values of the lane that
//! was in focus when they were made, so each lives only for one request.

use std::ops::Range;

use dap_types::types::{Scope, ScopePresentationhint, Variable};
use serde_json::{Value, json};

use super::gdb::Gdb;
use super::handles::Handles;
use super::mi::{Fields, quote};
use super::threads::{Place, Threads, Wave};
use crate::model::{Error, Result, fold_lanes, lanes_in, lanes_named, parse_number};

/// The most elements of an array in one reply. Editors page through longer ones.
const MAX_CHILDREN: u64 = 1000;

/// Starts the names of the convenience variables in which the gdb script keeps a pretty printer's children.
const PRINTED_CHILD: &str = "$_child";

/// What a variable or a scope expands into.
#[derive(Clone)]
pub enum Node {
    Locals,
    ScalarRegisters,
    VectorRegisters,
    Members(String),
    /// The expression's value in each active lane.
    Lanes(String),
    /// The vector register's value in each lane.
    Vector(String),
}

/// The variables of one place.
pub struct Variables<'a> {
    pub gdb: &'a mut Gdb,
    pub threads: &'a mut Threads,
    pub nodes: &'a mut Handles<(Place, Node)>,
    /// Already selected.
    pub place: Place,
}

impl Variables<'_> {
    pub fn scopes(&mut self) -> Vec<Scope> {
        let mut scopes = vec![("Locals", Node::Locals), ("Registers", Node::ScalarRegisters)];
        scopes.extend(self.place.lane.map(|_| ("Vector registers", Node::VectorRegisters)));
        let scope = |(name, node): (&str, Node)| {
            let is_locals = matches!(node, Node::Locals);
            Scope {
                name: name.into(),
                presentation_hint: Some(if is_locals {
                    ScopePresentationhint::Locals
                } else {
                    ScopePresentationhint::Registers
                }),
                expensive: !is_locals,
                variables_reference: self.nodes.add((self.place, node)),
                ..Default::default()
            }
        };
        scopes.into_iter().map(scope).collect()
    }

    /// `elements` picks from an array; `None` is everything.
    pub fn children(&mut self, node: &Node, elements: Option<Range<u64>>) -> Result<Vec<Variable>> {
        match node {
            Node::Locals => self.locals(),
            Node::ScalarRegisters => self.registers(false),
            Node::VectorRegisters => self.registers(true),
            Node::Members(expression) => self.members(expression, elements),
            Node::Lanes(expression) => self.lanes(expression),
            Node::Vector(register) => self.vector(register),
        }
    }

    pub fn evaluate(&mut self, expression: &str) -> Result<Variable> {
        // The expression may assign, so it is evaluated only here, and never again to describe it.
        let value = self.gdb.display(expression)?;
        self.threads.forget_selection();
        self.threads.select(self.gdb, self.place)?;
        Ok(match expression.trim().strip_prefix('$').filter(|name| is_vector_register(name)) {
            Some(register) => Variable { value, ..self.register(register, Node::Vector(register.into())) },
            None if may_have_effects(expression) => Variable { value, ..Default::default() },
            None => self.describe(expression, expression, value),
        })
    }

    fn child(&mut self, node: &Node, name: &str) -> Result<Variable> {
        // An element may lie past `MAX_CHILDREN`. A map's keys can look like indices.
        let index = name.trim_start_matches('[').trim_end_matches(']').parse::<u64>().ok();
        let mut child = None;
        for elements in index.map(|index| Some(index..index.saturating_add(1))).into_iter().chain([None]) {
            if child.is_none() {
                child = self.children(node, elements)?.into_iter().find(|child| child.name == name);
            }
        }
        child.ok_or_else(|| Error::Input(format!("there is no variable `{name}` here")))
    }

    /// The expression for the child of `node` that has this name.
    pub fn expression_of(&mut self, node: &Node, name: &str) -> Result<String> {
        let several = || Error::Refused(format!("`{name}` is no single variable: pick a lane as the thread"));
        self.child(node, name)?.evaluate_name.ok_or_else(several)
    }

    /// Assigns to the child of `node` that has this name, and returns it.
    pub fn assign(&mut self, node: &Node, name: &str, value: &str) -> Result<Variable> {
        let target = self.expression_of(node, name)?;
        // A vector register takes a float's bits, not its integer part.
        let is_float = |this: &mut Self| {
            this.with_object(value, |_, object| Ok(["float", "double"].contains(&object.text("type"))))
        };
        let target =
            if target.starts_with('$') && is_float(self)? { target.replace(".u[", ".f[") } else { target };
        let assigned = self.gdb.evaluate(&format!("({target}) = ({value})"))?;
        self.threads.forget_selection();
        self.threads.select(self.gdb, self.place)?;
        Ok(self.child(node, name).unwrap_or(Variable { value: assigned, ..Default::default() }))
    }

    /// An expression for the same memory that holds in any frame and lane, as `watch -l` makes one.
    pub fn location(&mut self, expression: &str) -> Result<String> {
        let pointer = format!("&({expression})");
        let address = leading_address(&self.gdb.evaluate(&pointer)?);
        let address = address.ok_or_else(|| Error::Refused(format!("`{expression}` is not in memory")))?;
        let typed =
            self.with_object(&pointer, |_, object| Ok(format!("*({}) {address}", object.text("type"))))?;
        // An unnamed type cannot be spelled.
        if self.gdb.evaluate(&format!("sizeof({typed})")).is_ok() {
            return Ok(typed);
        }
        Ok(format!(
            "*(unsigned char (*)[{}]) {address}",
            self.gdb.evaluate(&format!("sizeof({expression})"))?
        ))
    }

    fn with_object<T>(
        &mut self,
        expression: &str,
        look: impl FnOnce(&mut Self, &Value) -> Result<T>,
    ) -> Result<T> {
        let object = self.gdb.command(&format!("-var-create - * {}", quote(expression)))?;
        let outcome = look(self, &object);
        self.gdb.command(&format!("-var-delete {}", object.text("name")))?;
        outcome
    }

    fn describe(&mut self, name: &str, expression: &str, value: String) -> Variable {
        let object = self.with_object(expression, |_, object| Ok(object.clone())).unwrap_or_default();
        self.variable(name, expression, value, &object)
    }

    fn variable(&mut self, name: &str, expression: &str, value: String, object: &Value) -> Variable {
        let (kind, count) = (object.text("type"), object.number("numchild").unwrap_or(0));
        let has_members = count > 0 || is_pretty_printed(object) && object.text("displayhint") != "string";
        let node =
            if has_members { Some(Node::Members(expression.into())) } else { self.lanes_of(expression) };
        let address = if kind.contains('*') && !kind.ends_with(']') {
            leading_address(&value)
        } else {
            self.gdb.evaluate(&format!("&({expression})")).ok().and_then(|text| leading_address(&text))
        };
        Variable {
            name: name.into(),
            type_field: Some(kind.into()).filter(|kind: &String| !kind.is_empty()),
            evaluate_name: Some(expression.into()),
            variables_reference: node.map_or(0, |node| self.nodes.add((self.place, node))),
            indexed_variables: (count > 100 && kind.ends_with(']')).then_some(count as i64),
            memory_reference: address,
            value,
            ..Default::default()
        }
    }

    fn locals(&mut self) -> Result<Vec<Variable>> {
        let listed = self.gdb.command("-stack-list-variables --all-values")?;
        let mut variables: Vec<Variable> = Vec::new();
        for local in listed.list("variables") {
            // A reference has its address before the value.
            let referred = local.text("value").split_once(": ").filter(|(head, _)| head.starts_with("@0x"));
            let (name, value) = (local.text("name"), referred.map_or(local.text("value"), |it| it.1).into());
            // gdb lists the innermost block first. No expression reaches what that hides.
            variables.push(if variables.iter().any(|inner| inner.name == name) {
                Variable { name: format!("{name} (shadowed)"), value, ..Default::default() }
            } else {
                self.describe(name, name, value)
            });
        }
        Ok(variables)
    }

    fn members(&mut self, expression: &str, elements: Option<Range<u64>>) -> Result<Vec<Variable>> {
        let mut members = Vec::new();
        let range = elements.clone().unwrap_or(0..MAX_CHILDREN);
        self.with_object(expression, |this, object| match is_pretty_printed(object) {
            true => this.add_printed(expression, range, &mut members),
            false => this.add_members(object, range, &mut members),
        })?;
        if let Some(node) = self.lanes_of(expression).filter(|_| elements.is_none()) {
            let variables_reference = self.nodes.add((self.place, node));
            members.push(Variable { name: "[lanes]".into(), variables_reference, ..Default::default() });
        }
        Ok(members)
    }

    /// What a pretty printer has found is one lane's.
    fn lanes_of(&self, expression: &str) -> Option<Node> {
        self.place
            .lane
            .filter(|_| !expression.contains(PRINTED_CHILD))
            .map(|_| Node::Lanes(expression.into()))
    }

    /// gdb's variable objects give no expression for a pretty printer's children, so the gdb script does.
    fn add_printed(&mut self, parent: &str, range: Range<u64>, members: &mut Vec<Variable>) -> Result<()> {
        let end = range.end.min(range.start.saturating_add(MAX_CHILDREN));
        let listed =
            self.gdb.command(&format!("-wavestub-children {} {} {end}", quote(parent), range.start))?;
        for child in listed.list("children") {
            let value = self.value_or_error(child.text("expression"))?;
            members.push(self.describe(child.text("name"), child.text("expression"), value));
        }
        Ok(())
    }

    fn add_members(&mut self, object: &Value, range: Range<u64>, members: &mut Vec<Variable>) -> Result<()> {
        let (parent, end) =
            (quote(object.text("name")), range.end.min(range.start.saturating_add(MAX_CHILDREN)));
        let listed = self.gdb.command(&format!("-var-list-children {parent} {} {end}", range.start))?;
        for child in listed.list("children") {
            let name = child.text("exp");
            // C++'s `public` and `private`, and unnamed structs and unions, have no expression: their members stand in.
            if child.text("type").is_empty() || name.starts_with("<anonymous ") {
                self.add_members(child, 0..MAX_CHILDREN, members)?;
                continue;
            }
            let path =
                self.gdb.command(&format!("-var-info-path-expression {}", quote(child.text("name"))))?;
            let expression = path.text("path_expr");
            let value = self.value_or_error(expression)?;
            let name = if name.starts_with(|c: char| c.is_ascii_digit()) {
                format!("[{name}]")
            } else {
                name.into()
            };
            members.push(self.variable(&name, expression, value, child));
        }
        Ok(())
    }

    fn value_or_error(&mut self, expression: &str) -> Result<String> {
        match self.gdb.display(expression) {
            Err(Error::Refused(why)) => Ok(format!("<{why}>")),
            outcome => outcome,
        }
    }

    fn wave(&mut self) -> Result<Wave> {
        Wave::selected(self.gdb)?.ok_or_else(|| Error::Refused("this thread is no wave".into()))
    }

    fn lanes(&mut self, expression: &str) -> Result<Vec<Variable>> {
        let wave = self.wave()?;
        let value_in = |lane| {
            if wave.is_inactive(lane) {
                return Ok("<inactive>".into());
            }
            self.threads.select(self.gdb, Place { lane: Some(lane), ..self.place })?;
            self.value_or_error(expression)
        };
        let values = (0..wave.lanes).map(value_in).collect::<Result<Vec<String>>>();
        self.threads.select(self.gdb, self.place)?;
        Ok(fold_lanes((0..).zip(values?)).into_iter().map(|(lanes, value)| lane_row(lanes, value)).collect())
    }

    fn vector(&mut self, register: &str) -> Result<Vec<Variable>> {
        let values =
            (0..self.wave()?.lanes).map(|lane| self.word(register, lane)).collect::<Result<Vec<_>>>()?;
        let row = |(lanes, value): (u64, String)| {
            let lane = lanes_in(lanes).next().filter(|_| lanes.is_power_of_two());
            Variable {
                evaluate_name: lane.map(|lane| format!("${register}.u[{lane}]")),
                ..lane_row(lanes, value)
            }
        };
        Ok(fold_lanes((0..).zip(values)).into_iter().map(row).collect())
    }

    /// One lane of a vector register. Nothing says which type it holds.
    fn word(&mut self, register: &str, lane: u8) -> Result<String> {
        let text = self.value_or_error(&format!("${register}.u[{lane}]"))?;
        Ok(text.parse().map_or(text, |bits: u32| {
            format!("{bits:#x} (i32 {}, f32 {:?})", bits as i32, f32::from_bits(bits))
        }))
    }

    fn register(&mut self, name: &str, node: Node) -> Variable {
        let variables_reference = self.nodes.add((self.place, node));
        Variable { name: name.into(), variables_reference, ..Default::default() }
    }

    /// Those that the target holds: a wave's own, or the general ones of a host thread.
    fn registers(&mut self, vector: bool) -> Result<Vec<Variable>> {
        let names = match self.place.lane {
            Some(_) => self
                .gdb
                .query(json!({"query": "registers", "select": if vector { "vector" } else { "scalar" }}))?,
            None => self.gdb.command("-data-list-register-names")?["register-names"].take(),
        };
        let mut registers = Vec::new();
        for name in
            names.as_array().into_iter().flatten().filter_map(Value::as_str).take_while(|&name| name != "cs")
        {
            let register = match self.place.lane.filter(|_| vector) {
                Some(lane) => Variable {
                    value: self.word(name, lane)?,
                    evaluate_name: Some(format!("${name}.u[{lane}]")),
                    ..self.register(name, Node::Vector(name.into()))
                },
                None => {
                    let text = self.value_or_error(&format!("${name}"))?;
                    let value = text.parse().map_or(text, |number: u64| format!("{number:#x}"));
                    Variable {
                        name: name.into(),
                        value,
                        evaluate_name: Some(format!("${name}")),
                        ..Default::default()
                    }
                }
            };
            registers.push(register);
        }
        Ok(registers)
    }
}

fn is_pretty_printed(object: &Value) -> bool {
    object.text("dynamic") == "1"
}

fn is_vector_register(name: &str) -> bool {
    name.strip_prefix(['v', 'a']).is_some_and(|number| number.parse::<u8>().is_ok())
}

/// Whether it may assign, or call a function. Expanding it would then do so again in every lane.
fn may_have_effects(expression: &str) -> bool {
    let plain = ["==", "!=", " <= ", " >= ", "sizeof"]
        .iter()
        .fold(expression.to_owned(), |text, word| text.replace(word, "+ "));
    let is_call = |(at, _)| plain[..at].trim_end().ends_with(|c: char| c.is_alphanumeric() || c == '_');
    ["=", "++", "--"].iter().any(|operator| plain.contains(operator)) || plain.match_indices('(').any(is_call)
}

/// The address that starts gdb's text for a pointer.
pub fn leading_address(text: &str) -> Option<String> {
    let word = text.split(' ').find(|word| word.starts_with("0x"))?;
    parse_number(word).is_ok().then(|| word.into())
}

fn lane_row(lanes: u64, value: String) -> Variable {
    Variable { name: lanes_named(lanes), value, ..Default::default() }
}
