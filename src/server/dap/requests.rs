//! The requests that one session answers: each is read, passed on, and its result put in the protocol's form.

use dap_types::requests::*;
use dap_types::types::{Capabilities, SteppingGranularity, Variable, VariablesArgumentsFilter};
use serde_json::{Value, json};

use super::breakpoints::{Group, Location, Wanted};
use super::editor::Request;
use super::mi::{Fields, quote};
use super::session::Session;
use super::{disassembly, memory};
use crate::model::{Error, Result};

pub fn capabilities() -> Capabilities {
    let yes = Some(true);
    Capabilities {
        supports_configuration_done_request: yes,
        supports_restart_request: yes,
        supports_terminate_request: yes,
        support_terminate_debuggee: yes,
        supports_step_back: yes,
        supports_stepping_granularity: yes,
        supports_function_breakpoints: yes,
        supports_instruction_breakpoints: yes,
        supports_data_breakpoints: yes,
        supports_conditional_breakpoints: yes,
        supports_hit_conditional_breakpoints: yes,
        supports_log_points: yes,
        supports_exception_info_request: yes,
        supports_evaluate_for_hovers: yes,
        supports_set_variable: yes,
        supports_completions_request: yes,
        supports_disassemble_request: yes,
        supports_read_memory_request: yes,
        supports_write_memory_request: yes,
        ..Default::default()
    }
}

/// What a request that sets breakpoints asks for; `None` for any other request.
pub fn breakpoints(request: &Request) -> Result<Option<(Group, Vec<Wanted>)>> {
    let wanted = |location, condition, hits| Wanted { location, condition, hits, message: None };
    Ok(Some(match request.command.as_str() {
        "setBreakpoints" => {
            let SetBreakpointsArguments { source, breakpoints, .. } = request.arguments()?;
            let path =
                source.path.or(source.name).ok_or_else(|| Error::Input("the source has no path".into()))?;
            let each = breakpoints.into_iter().flatten().map(|each| Wanted {
                message: each.log_message,
                ..wanted(
                    Location::Line { path: path.clone(), line: each.line },
                    each.condition,
                    each.hit_condition,
                )
            });
            (Group::Source(path.clone()), each.collect())
        }
        "setFunctionBreakpoints" => {
            let all = request.arguments::<SetFunctionBreakpointsArguments>()?.breakpoints.into_iter();
            (
                Group::Functions,
                all.map(|each| wanted(Location::Function(each.name), each.condition, each.hit_condition))
                    .collect(),
            )
        }
        "setInstructionBreakpoints" => {
            let all = request.arguments::<SetInstructionBreakpointsArguments>()?.breakpoints.into_iter().map(
                |each| {
                    let address = memory::address(&each.instruction_reference, each.offset)?;
                    Ok(wanted(Location::Instruction(address), each.condition, each.hit_condition))
                },
            );
            (Group::Instructions, all.collect::<Result<_>>()?)
        }
        "setDataBreakpoints" => {
            let all = request.arguments::<SetDataBreakpointsArguments>()?.breakpoints.into_iter();
            let all = all.map(|each| {
                wanted(Location::data(each.data_id, each.access_type), each.condition, each.hit_condition)
            });
            (Group::Data, all.collect())
        }
        _ => return Ok(None),
    }))
}

pub fn answer(request: &Request, session: &mut Session) -> Result<Value> {
    Ok(match request.command.as_str() {
        "continue" | "reverseContinue" | "next" | "stepIn" | "stepOut" | "stepBack" => {
            let NextArguments { thread_id, granularity, .. } = request.arguments()?;
            let by_instruction = matches!(granularity, Some(SteppingGranularity::Instruction));
            session.resume(Some(thread_id), exec_command(&request.command, by_instruction))?;
            json!({ "allThreadsContinued": true })
        }
        "pause" if session.is_running => session.gdb.command("-exec-interrupt").map(|_| Value::Null)?,
        "pause" => Value::Null,
        "exceptionInfo" => {
            let text = session
                .exception
                .as_ref()
                .ok_or_else(|| Error::Refused("this stop is no exception".into()))?;
            json!({ "exceptionId": text.split([':', '\n']).next(), "description": text, "breakMode": "always" })
        }
        "stackTrace" => {
            let StackTraceArguments { thread_id, start_frame, levels, .. } = request.arguments()?;
            let frames = session.stack(thread_id)?;
            let levels = levels.filter(|&levels| levels > 0).map_or(usize::MAX, |levels| levels as usize);
            let page = Vec::from_iter(frames.iter().skip(start_frame.unwrap_or(0) as usize).take(levels));
            json!({ "stackFrames": page, "totalFrames": frames.len() })
        }
        "scopes" => {
            let frame = request.arguments::<ScopesArguments>()?.frame_id;
            json!({ "scopes": session.variables_of_frame(Some(frame))?.scopes() })
        }
        "variables" => json!({ "variables": variables(session, request.arguments()?)? }),
        "setVariable" => {
            let SetVariableArguments { variables_reference, name, value, .. } = request.arguments()?;
            let (mut variables, node) = session.variables_of_node(variables_reference)?;
            json!(variables.assign(&node, &name, &value)?)
        }
        "evaluate" => {
            let EvaluateArguments { expression, frame_id, .. } = request.arguments()?;
            evaluated(session.variables_of_frame(frame_id)?.evaluate(&expression)?)
        }
        "dataBreakpointInfo" => match watchable(session, request.arguments()?) {
            Ok((expression, id)) => {
                json!({ "dataId": id, "description": expression, "accessTypes": ["write", "read", "readWrite"] })
            }
            Err(why) => json!({ "dataId": null, "description": why.to_string() }),
        },
        "completions" => completions(session, request.arguments()?)?,
        "disassemble" => {
            json!({ "instructions": disassembly::disassemble(session.stopped_gdb()?, request.arguments()?)? })
        }
        "readMemory" => json!(memory::read(session.stopped_gdb()?, request.arguments()?)?),
        "writeMemory" => {
            session.threads.forget_selection();
            json!(memory::write(session.stopped_gdb()?, request.arguments()?)?)
        }
        other => return Err(Error::Refused(format!("this adapter has no request `{other}`"))),
    })
}

fn exec_command(request: &str, by_instruction: bool) -> &'static str {
    match (request, by_instruction) {
        ("next", false) => "-exec-next",
        ("next", true) => "-exec-next-instruction",
        ("stepIn", false) => "-exec-step",
        ("stepIn", true) => "-exec-step-instruction",
        ("stepOut", _) => "-exec-finish",
        ("stepBack", false) => "-exec-next --reverse",
        ("stepBack", true) => "-exec-step-instruction --reverse",
        ("reverseContinue", _) => "-exec-continue --reverse",
        _ => "-exec-continue",
    }
}

/// A variable as the body of a response to `evaluate`, which calls its value `result`.
pub fn evaluated(variable: Variable) -> Value {
    let mut body = json!(variable);
    body["result"] = variable.value.into();
    body
}

fn variables(session: &mut Session, arguments: VariablesArguments) -> Result<Vec<Variable>> {
    let (mut variables, node) = session.variables_of_node(arguments.variables_reference)?;
    let start = arguments.start.unwrap_or(0).max(0) as u64;
    let count = arguments.count.filter(|&count| count > 0).map(|count| count as u64);
    match arguments.filter {
        Some(VariablesArgumentsFilter::Named) => {
            Ok(variables.children(&node, None)?.into_iter().filter(|child| !is_element(child)).collect())
        }
        None if count.is_none() => variables.children(&node, None),
        _ => variables.children(&node, Some(start..start.saturating_add(count.unwrap_or(u64::MAX)))),
    }
}

fn is_element(child: &Variable) -> bool {
    child.name.strip_prefix('[').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// The expression that a data breakpoint would watch, and its location.
fn watchable(session: &mut Session, arguments: DataBreakpointInfoArguments) -> Result<(String, String)> {
    let (mut variables, expression) = match arguments.variables_reference.filter(|&reference| reference > 0) {
        Some(reference) => {
            let (mut variables, node) = session.variables_of_node(reference)?;
            let expression = variables.expression_of(&node, &arguments.name)?;
            (variables, expression)
        }
        None => (session.variables_of_frame(arguments.frame_id)?, arguments.name),
    };
    let location = variables.location(&expression)?;
    Ok((expression, location))
}

fn completions(session: &mut Session, arguments: CompletionsArguments) -> Result<Value> {
    let typed = String::from_iter(arguments.text.chars().take(arguments.column.saturating_sub(1) as usize));
    let reply = session.stopped_gdb()?.command(&format!("-complete {}", quote(&typed)))?;
    // gdb completes the whole line, and editors the last word.
    let start = typed.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_').len();
    let words = reply.list("matches").iter().filter_map(|line| line.as_str()?.get(start..));
    Ok(json!({ "targets": Vec::from_iter(words.map(|word| json!({ "label": word }))) }))
}
