//! `monitor condition`: lldb never sends its conditions to a stub, and takes a stop for each lane to try them.

use std::rc::Rc;

use crate::control::{self, Debugger};
use crate::model::{Error, Focus, Result, parse_number};
use crate::source::view::{Condition, View};
use crate::target::Inspect;

#[derive(clap::Args)]
pub struct Args {
    /// The breakpoint's address [default: those set since the last stop or condition]
    #[arg(long, value_name = "ADDRESS", value_parser = parse_number)]
    at: Option<u64>,
    /// A C expression such as `i == 69`. With none, the condition is removed
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    expression: Vec<String>,
}

impl control::Condition for Condition {
    fn holds(&self, view: &mut View, gpu: &mut dyn Inspect, focus: Focus) -> Result<bool> {
        Condition::holds(self, view, gpu, focus)
    }
}

pub fn run(args: &Args, debugger: &mut Debugger) -> Result<String> {
    let addresses = args.at.map_or_else(|| debugger.breakpoints.newest().to_vec(), |address| vec![address]);
    if addresses.is_empty() {
        return Err(Error::Refused("set a breakpoint first, or name one with --at ADDRESS; gdb needs `set breakpoint always-inserted on`".into()));
    }
    let expression = args.expression.join(" ");
    let parse = |address: &u64| {
        (!expression.is_empty()).then(|| Condition::parse(&debugger.view, *address, &expression))
    };
    let conditions =
        addresses.iter().map(|address| parse(address).transpose()).collect::<Result<Vec<_>>>()?;
    let mut text = String::new();
    for (address, condition) in addresses.into_iter().zip(conditions) {
        let effect =
            if condition.is_some() { "stops only where an active lane matches" } else { "always stops" };
        debugger.breakpoints.attach_condition(address, condition.map(|condition| Rc::new(condition) as _))?;
        text += &format!("The breakpoint at {address:#x} {effect}.\n");
    }
    Ok(text)
}
