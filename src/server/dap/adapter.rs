//! The adapter's loop, and the life of a session: launch, configuration, stops, restart and end.

use std::os::unix::process::ExitStatusExt;

use dap_types::events::{
    BreakpointEventBody, CapabilitiesEventBody, Event, ExitedEventBody, InvalidatedEventBody,
};
use dap_types::requests::{DisconnectArguments, EvaluateArguments, InitializeArguments};
use dap_types::types::{
    Breakpoint, BreakpointEventReason, Capabilities, EvaluateArgumentsContext, InvalidatedAreas,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::breakpoints::Breakpoints;
use super::editor::{Editor, Input, Request};
use super::gdb::Notice;
use super::mi::Fields;
use super::session::{Origin, Session};
use super::{requests, stop};
use crate::model::{Error, Result};

/// The arguments of `launch` or `attach`.
#[derive(Clone)]
struct Configuration {
    origin: Origin,
    stops_on_entry: bool,
}

impl Configuration {
    fn parse(arguments: &Value, attaches: bool) -> Result<Self> {
        let bad = |error| Error::Input(format!("bad launch configuration: {error}"));
        let origin = match (attaches, &arguments["target"]) {
            (false, _) if !arguments["command"].is_array() => {
                return Err(Error::Input(r#"give `command`, a list of words such as ["demo"]"#.into()));
            }
            (false, _) => Origin::Launch(Deserialize::deserialize(arguments).map_err(bad)?),
            (true, Value::String(address)) => Origin::Attach(address.clone()),
            (true, _) => {
                return Err(Error::Input(
                    r#"give `target`, the stub's address, such as "127.0.0.1:2345""#.into(),
                ));
            }
        };
        Ok(Self { origin, stops_on_entry: arguments["stopOnEntry"].as_bool().unwrap_or(attaches) })
    }
}

struct Adapter {
    editor: Editor,
    script: &'static str,
    /// Whether the editor reloads its panes on an `invalidated` event.
    can_invalidate: bool,
    /// Whether the editor has sent its first breakpoints.
    is_configured: bool,
    configuration: Option<Configuration>,
    session: Option<Session>,
    breakpoints: Breakpoints,
}

/// Serves one editor on standard input and output. `script` is the text of the gdb script.
pub fn serve(script: &'static str) -> Result<()> {
    let (editor, inputs) = Editor::connect();
    let mut adapter = Adapter {
        editor: editor.clone(),
        script,
        can_invalidate: false,
        is_configured: false,
        configuration: None,
        session: None,
        breakpoints: Breakpoints::default(),
    };
    for input in inputs {
        let outcome = match input {
            Input::Closed(outcome) => return outcome.inspect_err(|error| editor.alert(&error.to_string())),
            Input::Wake => Ok(()),
            Input::Request(request) => {
                editor.begin(&request);
                let answer = adapter.answer(&request);
                let succeeded = answer.is_ok();
                editor.respond(&request, answer);
                if request.command == "disconnect" {
                    break;
                }
                if succeeded { adapter.follow(&request) } else { Ok(()) }
            }
        };
        if let Err(error) = outcome.and_then(|()| adapter.take_notices()) {
            editor.alert(&error.to_string());
            adapter.terminate();
        }
    }
    Ok(())
}

impl Adapter {
    fn session(&mut self) -> Result<&mut Session> {
        self.session.as_mut().ok_or_else(|| Error::Refused("nothing is being debugged".into()))
    }

    fn answer(&mut self, request: &Request) -> Result<Value> {
        match request.command.as_str() {
            "initialize" => return self.initialize(request.arguments()?),
            "launch" | "attach" if self.session.is_some() => {
                return Err(Error::Refused("a session has begun already".into()));
            }
            "launch" | "attach" => {
                self.start(Configuration::parse(&request.arguments()?, request.command == "attach")?)?
            }
            "restart" => self.restart(&request.arguments::<Value>()?["arguments"])?,
            "configurationDone" | "setExceptionBreakpoints" | "terminate" => {}
            "disconnect" => self.disconnect(request.arguments()?),
            "threads" => {
                return Ok(
                    json!({ "threads": self.session.as_mut().map(Session::thread_list).unwrap_or_default() }),
                );
            }
            "evaluate" if let Some(typed) = typed_in_console(request) => return self.console(typed),
            _ if let Some((group, wanted)) = requests::breakpoints(request)? => {
                let breakpoints = match &mut self.session {
                    Some(session) => {
                        session.while_stopped(|gdb| self.breakpoints.replace(group, wanted, Some(gdb)))?
                    }
                    None => self.breakpoints.replace(group, wanted, None),
                };
                return Ok(json!({ "breakpoints": breakpoints }));
            }
            _ => return requests::answer(request, self.session()?),
        }
        Ok(Value::Null)
    }

    /// Sends the events that must come after a request's response.
    fn follow(&mut self, request: &Request) -> Result<()> {
        match request.command.as_str() {
            "initialize" => self.editor.event(Event::Initialized),
            "configurationDone" if !self.is_configured => {
                self.is_configured = true;
                self.begin()?;
            }
            "launch" | "attach" | "restart" => self.begin()?,
            "terminate" => self.terminate(),
            "evaluate" if typed_in_console(request).is_some() => self.follow_console()?,
            "setVariable" | "setExpression" | "writeMemory" => self.invalidate(InvalidatedAreas::Variables),
            _ => {}
        }
        Ok(())
    }

    fn initialize(&mut self, arguments: InitializeArguments) -> Result<Value> {
        if arguments.lines_start_at1 == Some(false) {
            return Err(Error::Refused("this adapter counts lines from 1".into()));
        }
        self.can_invalidate = arguments.supports_invalidated_event == Some(true);
        Ok(json!(requests::capabilities()))
    }

    fn start(&mut self, configuration: Configuration) -> Result<()> {
        let session = self.session.insert(Session::start(&configuration.origin, &self.editor, self.script)?);
        self.configuration = Some(configuration);
        let capabilities =
            Capabilities { supports_step_back: Some(session.target.history), ..Default::default() };
        self.editor.event(Event::Capabilities(CapabilitiesEventBody { capabilities }));
        self.breakpoints.insert_all(&mut session.gdb).into_iter().for_each(|state| self.announce(state));
        Ok(())
    }

    /// `changed` is the configuration as it is now, if the editor sends it.
    fn restart(&mut self, changed: &Value) -> Result<()> {
        let old = self.configuration.clone().ok_or_else(|| Error::Refused("nothing was launched".into()))?;
        let attaches = matches!(old.origin, Origin::Attach(_));
        let configuration = if changed.is_null() { old } else { Configuration::parse(changed, attaches)? };
        self.session = None;
        self.start(configuration).inspect_err(|_| self.terminate())
    }

    /// Once there is a session and the editor has configured it, reports the first stop or runs.
    fn begin(&mut self) -> Result<()> {
        let (Some(session), Some(configuration), true) =
            (&mut self.session, &self.configuration, self.is_configured)
        else {
            return Ok(());
        };
        if !session.target.runs {
            let verdict = session.gdb.console("monitor triage")?;
            session.report(|_| stop::because("exception", Some(verdict.trim().into())))
        } else if configuration.stops_on_entry {
            session.report(|fault| {
                let fault = fault.filter(|why| !["breakpoint", "step"].contains(&why.as_str()));
                fault.map_or(stop::because("entry", None), |fault| stop::because("exception", Some(fault)))
            })
        } else {
            session.resume(None, "-exec-continue")?;
            session.announce_running();
            Ok(())
        }
    }

    fn disconnect(&mut self, arguments: DisconnectArguments) {
        // Without `kill`, a stub that we did not start waits for its next client.
        if let Some(mut session) = self.session.take()
            && session.stub.is_none()
            && arguments.terminate_debuggee == Some(true)
        {
            let _ = session.while_stopped(|gdb| gdb.console("kill"));
        }
    }

    fn terminate(&mut self) {
        self.session = None;
        self.editor.event(Event::Terminated(None));
    }

    /// A line is an expression if it is no command of gdb's, or starts with a local variable, such as `i`, and has a value.
    fn console(&mut self, typed: EvaluateArguments) -> Result<Value> {
        let session = self.session()?;
        session.threads.stopped = Some(session.select_frame(typed.frame_id)?);
        let line = typed.expression.trim_start();
        let first = line.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
        let locals = session.gdb.command("-stack-list-variables --no-values").unwrap_or_default();
        if locals.list("variables").iter().any(|local| local.text("name") == first)
            && let Ok(value) = session.variables_of_frame(typed.frame_id)?.evaluate(line)
        {
            return Ok(requests::evaluated(value));
        }
        // A shell command would otherwise read what we send to gdb.
        let shell = line
            .strip_prefix('!')
            .or(line.strip_prefix("shell "))
            .map(|rest| format!("shell exec </dev/null; {rest}"));
        let outcome = session.gdb.console(shell.as_deref().unwrap_or(line));
        session.threads.forget_selection();
        match outcome {
            Err(Error::Refused(why))
                if why.starts_with("Undefined command") || why.starts_with("Ambiguous command") =>
            {
                let value = session.variables_of_frame(typed.frame_id)?.evaluate(&typed.expression);
                value
                    .map(requests::evaluated)
                    .map_err(|error| Error::Refused(format!("{why} As an expression: {error}")))
            }
            outcome => Ok(json!({ "result": outcome?.trim_end(), "variablesReference": 0 })),
        }
    }

    /// Makes the panes show what a console command has done.
    fn follow_console(&mut self) -> Result<()> {
        // This makes gdb read the thread list again, which `monitor waves --show` changes.
        self.session()?.gdb.command("-thread-list-ids")?;
        let has_moved = self.take_notices_and_tell_moves()?;
        let Some(session) = self.session.as_mut().filter(|session| !has_moved && !session.is_running) else {
            return Ok(());
        };
        let (before, now) = (session.threads.stopped, session.threads.current(&mut session.gdb)?);
        // A stop is the only event that moves an editor to another thread, and the only one that all editors obey.
        if before.is_none_or(|before| before.thread_id() != now.thread_id()) || !self.can_invalidate {
            let exception = session.exception.clone();
            return session.report(|_| {
                stop::because(if exception.is_some() { "exception" } else { "pause" }, exception)
            });
        }
        self.invalidate(InvalidatedAreas::All);
        Ok(())
    }

    fn invalidate(&self, area: InvalidatedAreas) {
        if self.can_invalidate {
            self.editor.event(Event::Invalidated(InvalidatedEventBody {
                areas: Some(vec![area]),
                ..Default::default()
            }));
        }
    }

    fn announce(&self, breakpoint: Breakpoint) {
        self.editor.event(Event::Breakpoint(BreakpointEventBody {
            reason: BreakpointEventReason::Changed,
            breakpoint,
        }));
    }

    fn take_notices(&mut self) -> Result<()> {
        self.take_notices_and_tell_moves().map(drop)
    }

    /// Passes on what gdb has said unasked. Returns whether the target has stopped anew.
    fn take_notices_and_tell_moves(&mut self) -> Result<bool> {
        self.session
            .iter_mut()
            .filter(|session| session.is_running)
            .for_each(|session| session.gdb.check_still_running());
        let mut stop = None;
        while let Some(session) = &mut self.session {
            let Some(notice) = session.gdb.notice()? else { break };
            session.threads.observe(&notice);
            match notice.class.as_str() {
                "running" if !session.is_running || stop.take().is_some() => {
                    session.set_running();
                    session.announce_running();
                }
                "stopped" | "error" => stop = Some(notice),
                "thread-group-exited" => {
                    session.exit_code = notice.fields["exit-code"].as_str().map(String::from)
                }
                "breakpoint-modified" => self
                    .breakpoints
                    .update(&notice.fields["bkpt"])
                    .into_iter()
                    .for_each(|state| self.announce(state)),
                _ => {}
            }
        }
        let Some(session) = &mut self.session else { return Ok(false) };
        if session.threads.is_empty()
            || session.stub.as_ref().is_some_and(|stub| stub.has_ended()) && !session.is_running
        {
            self.end();
            return Ok(true);
        }
        let Some(Notice { class, fields }) = stop else { return Ok(false) };
        if class == "error" {
            session.report(|_| stop::because("exception", Some(fields.text("msg").into())))?;
        } else {
            session.report(|fault| stop::translate(&fields, fault, &self.breakpoints))?;
        }
        Ok(true)
    }

    /// The target has ended, or the connection is lost.
    fn end(&mut self) {
        let Some(Session { gdb, stub, exit_code, .. }) = self.session.take() else { return };
        drop(gdb);
        // gdb gives the code in octal.
        let code = exit_code.and_then(|code| i32::from_str_radix(&code, 8).ok());
        let status = stub.and_then(|stub| stub.finish(&self.editor));
        if let Some(status) = status.filter(|status| status.signal().is_some()) {
            self.editor.alert(&format!("the stub has died ({status})"));
        }
        match status.map_or(code, |status| status.code()) {
            Some(code) => self.editor.event(Event::Exited(ExitedEventBody { exit_code: code.into() })),
            None if status.is_none() => self.editor.alert("the connection to the stub has ended"),
            None => {}
        }
        self.terminate();
    }
}

fn typed_in_console(request: &Request) -> Option<EvaluateArguments> {
    let arguments: EvaluateArguments = request.arguments().ok()?;
    matches!(arguments.context, Some(EvaluateArgumentsContext::Repl)).then_some(arguments)
}
