//! The report as JSON, which `docs/tools.md` describes.

use serde_json::{Value, json};

use super::conclusion::Culprit;
use super::report::Report;
use super::shown::Shown;
use crate::model::{EventRole, LogEvent, lanes_in};

const VERSION: u32 = 1;

fn hex(value: Option<u64>) -> Option<String> {
    value.map(|value| format!("{value:#x}"))
}

impl Report {
    pub fn json(&self) -> String {
        let group = |group: &Shown| json!({"pc": hex(group.pc), "count": group.count(), "state": group.state.to_string()});
        let incidents = (1..).zip(&self.evidence.incidents);
        let events =
            incidents.flat_map(|(number, it)| it.with_roles().map(move |own| event(number, it.current, own)));
        let report = json!({
            "version": VERSION,
            "generation": self.chip.map(|chip| &chip.generation),
            "verdict": self.verdict.to_string(),
            "blame": self.side.map(|side| side.name()),
            "wave_count": self.wave_count(),
            "groups": Vec::from_iter(self.groups.iter().map(group)),
            "culprit": self.culprit.as_ref().map(culprit),
            "fault_address": hex(self.fault_address),
            "findings": self.findings,
            "next_steps": self.next_steps,
            "warnings": self.evidence.warnings,
        });
        // `json!` would copy them.
        let Value::Object(mut report) = report else { unreachable!("it is written as an object") };
        report.extend([("events".into(), events.collect()), ("moments".into(), self.moments().into())]);
        format!("{:#}\n", Value::Object(report))
    }

    fn moments(&self) -> Vec<Value> {
        let comparison = self.evidence.comparison.as_ref();
        let moment = |number: usize, file: Option<&str>, waves: usize, shown: bool| {
            let comparison = comparison.filter(|_| shown);
            let count = |moved| {
                comparison.map(|it| it.waves.values().filter(|wave| wave.has_moved() == moved).count())
            };
            json!({
                "number": number,
                "file": file,
                "wave_count": waves,
                "shown": shown,
                "compared_with": comparison.and_then(|it| Some(it.other? + 1)),
                "moved": count(true),
                "unmoved": count(false),
            })
        };
        let listed = (1..).zip(&self.evidence.moments);
        let only = (self.evidence.moments.is_empty() && self.wave_count() > 0)
            .then(|| moment(1, None, self.wave_count(), true));
        listed.map(|(number, it)| moment(number, Some(&it.file), it.waves, it.shown)).chain(only).collect()
    }
}

fn culprit(culprit: &Culprit) -> Value {
    json!({
        "pc": hex(Some(culprit.pc)),
        "instruction": culprit.instruction,
        "lanes": Vec::from_iter(lanes_in(culprit.lanes)),
        "address": culprit.address.map(|address| address.to_string()),
        "confidence": culprit.confidence.to_string(),
    })
}

fn event(incident: usize, current: bool, (event, role): (&LogEvent, EventRole)) -> Value {
    let fault = event.fault.as_ref().map(|fault| {
        json!({
            "address": hex(Some(fault.address)),
            "pages": 1 + fault.other_pages.len(),
            "vmid": fault.vmid,
            "status": hex(fault.status.map(u64::from)),
            "client": fault.client,
        })
    });
    json!({
        "incident": incident,
        "current": current,
        "time": event.time,
        "device": event.device,
        "process": event.process.as_ref().map(|process| &process.name),
        "pid": event.process.as_ref().map(|process| process.pid),
        "kind": event.kind.name(),
        "witness": event.witness.name(),
        "role": role.name(),
        "text": event.text,
        "count": event.count,
        "ring": event.ring,
        "fault": fault,
    })
}
