//! Findings in the Static Analysis Results Interchange Format, version 2.1.0.

use std::path::Path;

use serde_json::{Value, json};

use crate::amdgpu::object::SourceLine;
use crate::sim::{CheckKind, Diagnosis, Side};

pub fn log(findings: &[Diagnosis]) -> Value {
    let rules =
        CheckKind::ALL.map(|kind| json!({"id": kind.name(), "shortDescription": {"text": kind.summary()}}));
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "wavestub", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "results": findings.iter().map(result).collect::<Vec<_>>(),
        }],
    })
}

fn result(finding: &Diagnosis) -> Value {
    let related = finding.others.iter().enumerate().map(|(id, side)| {
        let mut location = location(side, side.lines.first());
        location["id"] = id.into();
        location
    });
    let stacks = finding.sides().filter(|side| !side.lines.is_empty()).map(|side| {
        let frames = side.lines.iter().map(|line| json!({"location": location(side, Some(line))}));
        json!({"message": message(side.part), "frames": frames.collect::<Vec<_>>()})
    });
    json!({
        "ruleId": finding.kind.name(),
        "ruleIndex": CheckKind::ALL.iter().position(|&kind| kind == finding.kind),
        "level": "error",
        "message": message(&format!("{}. Fix: {}.", finding.text, finding.fix)),
        "locations": [location(&finding.guilty, finding.guilty.lines.first())],
        "relatedLocations": related.collect::<Vec<_>>(),
        "stacks": stacks.collect::<Vec<_>>(),
    })
}

fn location(side: &Side, line: Option<&SourceLine>) -> Value {
    let mut physical = json!({"address": {"absoluteAddress": side.pc, "kind": "instruction"}});
    if let Some(file) = line.map(|line| &*line.file).or(side.object.as_deref()) {
        physical["artifactLocation"] = json!({"uri": uri(file)});
    }
    if let Some(line) = line {
        physical["region"] = json!({"startLine": line.line});
    }
    let logical = side.symbol.iter().map(|name| json!({"fullyQualifiedName": name, "kind": "function"}));
    json!({
        "physicalLocation": physical,
        "logicalLocations": logical.collect::<Vec<_>>(),
        "message": message(&format!("{}: {}", side.part, side.instruction)),
    })
}

/// Braces would mark a placeholder (section 3.11.5).
fn message(text: &str) -> Value {
    json!({"text": text.replace('{', "{{").replace('}', "}}")})
}

/// A file under the working directory gets a relative reference, which is how code hosts find it in a repository.
fn uri(file: &str) -> String {
    let relative =
        std::env::current_dir().ok().and_then(|here| Path::new(file).strip_prefix(here).ok()?.to_str());
    let path = relative.unwrap_or(file).trim_start_matches("./");
    let escaped = path.bytes().map(|byte| match byte {
        _ if byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    });
    String::from(if path.starts_with('/') { "file://" } else { "" }) + &escaped.collect::<String>()
}
