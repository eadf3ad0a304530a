//! `monitor agents`, `queues`, `dispatches` and `buffers`.

use super::table::{row, table};
use crate::amdgpu::object::demangle;
use crate::model::{RegionKind, Result, printable};
use crate::target::Inspect;

/// A session has one.
pub fn agents(gpu: &mut dyn Inspect) -> Result<String> {
    let (chip, waves) = (gpu.chip(), gpu.all_waves()?.len());
    let counts = [gpu.queues().len(), gpu.dispatches().len(), waves].map(|count| count.to_string());
    let [queues, dispatches, waves] = counts.each_ref().map(|count| if count == "0" { "-" } else { count });
    Ok(table(&[
        row(["id", "architecture", "generation", "queues", "dispatches", "waves"]),
        row(["1", &chip.name, &chip.generation, queues, dispatches, waves]),
    ]))
}

pub fn queues(gpu: &mut dyn Inspect) -> Result<String> {
    let waves = gpu.all_waves()?;
    let mut rows = vec![row(["id", "ring", "bytes", "waves", "dispatches"])];
    for queue in gpu.queues() {
        let ring = queue.ring.map(|(address, bytes)| [format!("{address:#x}"), bytes.to_string()]);
        let [address, bytes] = ring.unwrap_or(["-", "-"].map(String::from));
        let own = waves.iter().filter(|wave| wave.dispatch.is_some_and(|id| queue.dispatches.contains(&id)));
        let dispatches = Vec::from_iter(queue.dispatches.iter().map(u64::to_string)).join(",");
        rows.push(row([&queue.id.to_string(), &address, &bytes, &own.count().to_string(), &dispatches]));
    }
    Ok(if rows.len() == 1 { "This source knows of no queue.".into() } else { table(&rows) })
}

pub fn buffers(gpu: &mut dyn Inspect) -> String {
    let mut rows = vec![row(["address", "bytes", "kind", "name"])];
    for region in gpu.regions() {
        let kind = match region.kind {
            RegionKind::Code => "code".into(),
            RegionKind::Argument(index) => format!("arg {index}"),
            RegionKind::Data => "data".into(),
        };
        let (address, bytes) = (format!("{:#x}", region.range.start), region.range.end - region.range.start);
        rows.push(row([&address, &bytes.to_string(), &kind, &printable(&region.name)]));
    }
    if rows.len() == 1 { "This source lists no memory.".into() } else { table(&rows) }
}

pub fn dispatches(gpu: &mut dyn Inspect) -> Result<String> {
    let waves = gpu.all_waves()?;
    let size = |size: Option<[u32; 3]>| size.map_or("-".into(), |[x, y, z]| format!("{x},{y},{z}"));
    let address = |address: Option<u64>| address.map_or("-".into(), |address| format!("{address:#x}"));
    let mut rows = vec![row(["id", "grid", "block", "waves", "entry", "kernarg", "kernel"])];
    for dispatch in gpu.dispatches() {
        rows.push(row([
            &dispatch.id.to_string(),
            &size(dispatch.grid),
            &size(dispatch.block),
            &waves.iter().filter(|wave| wave.dispatch == Some(dispatch.id)).count().to_string(),
            &address(dispatch.entry),
            &address(dispatch.kernarg),
            &printable(&demangle(dispatch.kernel.as_deref().unwrap_or("-"))),
        ]));
    }
    Ok(if rows.len() == 1 { "This source knows of no dispatch.".into() } else { table(&rows) })
}
