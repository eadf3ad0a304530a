//! gdb's reasons for a stop, in the editor's terms.

use dap_types::events::StoppedEventBody;
use dap_types::types::StoppedEventReason;
use serde_json::Value;

use super::breakpoints::{Breakpoints, Group};
use super::mi::Fields;

pub fn because(reason: &str, description: Option<String>) -> StoppedEventBody {
    StoppedEventBody {
        reason: StoppedEventReason::String(reason.into()),
        text: description.clone(),
        description,
        thread_id: None,
        preserve_focus_hint: None,
        all_threads_stopped: Some(true),
        hit_breakpoint_ids: None,
    }
}

pub fn is_exception(stop: &StoppedEventBody) -> bool {
    matches!(&stop.reason, StoppedEventReason::String(reason) if reason == "exception")
}

/// `fields` are those of gdb's `*stopped`. `fault` is why the wave stopped, in the stub's words.
pub fn translate(fields: &Value, fault: Option<String>, breakpoints: &Breakpoints) -> StoppedEventBody {
    let watch =
        ["wpt", "hw-rwpt", "hw-awpt"].into_iter().map(|kind| &fields[kind]).find(|watch| watch.is_object());
    let hit = watch
        .map_or(fields.number("bkptno"), |watch| watch.number("number"))
        .and_then(|number| breakpoints.find(number));
    let signal = fields.text("signal-name");
    let stop = match (fields.text("reason"), hit.map(|(_, group)| group)) {
        _ if watch.is_some() => because("data breakpoint", Some(change(&fields["value"]))),
        ("breakpoint-hit", Some(Group::Functions)) => because("function breakpoint", None),
        ("breakpoint-hit", Some(Group::Instructions)) => because("instruction breakpoint", None),
        ("breakpoint-hit", _) => because("breakpoint", None),
        // gdb 13 gives no reason there.
        ("no-history" | "", _) => because("step", Some("History ends here".into())),
        // Signal 0 is another thread standing in for a wave that was stepped off its end.
        ("signal-received", _) if signal == "0" => because("step", Some("The wave has ended".into())),
        ("signal-received", _) if signal == "SIGINT" => because("pause", None),
        ("signal-received", _) => because(
            "exception",
            fault.or_else(|| Some(format!("{signal}, {}", fields.text("signal-meaning")))),
        ),
        _ => because("step", None),
    };
    StoppedEventBody { hit_breakpoint_ids: hit.map(|(id, _)| vec![id]), ..stop }
}

/// In reverse, gdb's "old" value is the later one.
fn change(value: &Value) -> String {
    match (value.text("old"), value.text("new"), value.text("value")) {
        ("", "", seen) | ("", seen, _) => format!("Data breakpoint: the value is {seen}"),
        (old, new, _) => format!("Data breakpoint: from {old} to {new}"),
    }
}
