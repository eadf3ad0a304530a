//! Optimized builds against `-O0`: at every stop, each variable has the value that it has there in the source, or none.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::Build;
use crate::common::repository;

const KERNELS: [&str; 4] = ["straight", "branches", "loops", "selects"];

/// One frame of one lane at one stop: see `stops.py`.
#[derive(Debug, Deserialize)]
struct Sight {
    lane: u8,
    function: String,
    line: u32,
    pc: u64,
    level: u32,
    values: BTreeMap<String, Option<String>>,
}

/// By lane, function and line, in the order of the run.
type Sights = BTreeMap<(u8, String, u32), Vec<Sight>>;

fn record(build: &Build, kernel: &str) -> Sights {
    let script = format!("source {}", repository("tests/it/source/stops.py").display());
    let text = build.serve(kernel, "8").gdb(&[&script, "python record()"]);
    let json = text.lines().find_map(|line| line.strip_prefix("stops: ")).unwrap_or_else(|| panic!("{text}"));
    let mut sights = Sights::new();
    for sight in serde_json::from_str::<Vec<Sight>>(json).unwrap() {
        let function = sight.function.split('(').next().unwrap().to_owned();
        sights.entry((sight.lane, function, sight.line)).or_default().push(sight);
    }
    sights
}

static UNOPTIMIZED: LazyLock<[Sights; 4]> = LazyLock::new(|| {
    let build = Build::new("values.cl", "19 cl gfx1100 -O0 -g");
    KERNELS.map(|kernel| record(&build, kernel))
});

fn agrees(sight: &Sight, truth: &Sight) -> bool {
    let differs = |(name, value): (&String, &Option<String>)| {
        value
            .as_ref()
            .zip(truth.values.get(name).and_then(Option::as_ref))
            .is_some_and(|(own, right)| own != right)
    };
    !sight.values.iter().any(differs)
}

/// `hits` are those of one address. If there are as many as the source has visits to the line, each must show its
/// own visit. Otherwise the loop was unrolled or the line has several parts, and they must show visits in order.
fn check(hits: &[&Sight], visits: &[Sight]) {
    let mut rest = visits;
    for (number, hit) in hits.iter().enumerate() {
        let candidates = if hits.len() == visits.len() { &visits[number..=number] } else { rest };
        let found = candidates.iter().position(|visit| agrees(hit, visit));
        let found = found.unwrap_or_else(|| panic!("{hit:#?} is none of {candidates:#?}"));
        rest = &rest[found..];
    }
}

/// The least share, in percent, of the local variables in scope that must have a value.
fn compare(recipe: &str, least_percent: usize) {
    let build = Build::new("values.cl", &format!("{recipe} -g"));
    let (mut shown, mut all) = (0, 0);
    for (kernel, truth) in KERNELS.iter().zip(&*UNOPTIMIZED) {
        for (place, sights) in record(&build, kernel) {
            let Some(visits) = truth.get(&place) else { continue };
            let mut by_address = BTreeMap::<_, Vec<_>>::new();
            sights
                .iter()
                .for_each(|sight| by_address.entry((sight.pc, sight.level)).or_default().push(sight));
            by_address.values().for_each(|hits| check(hits, visits));
            let locals = sights
                .iter()
                .flat_map(|sight| &sight.values)
                .filter(|(name, _)| *name != "out" && *name != "n");
            (shown, all) =
                (shown + locals.clone().filter(|(_, value)| value.is_some()).count(), all + locals.count());
        }
    }
    println!("{recipe}: {shown} of {all} values of local variables are available");
    assert!(100 * shown >= least_percent * all && all > 1000, "only {shown} of {all} values are available");
}

macro_rules! builds {
    ($($name:ident $recipe:literal $percent:literal)*) => {
        $(#[test] fn $name() { compare($recipe, $percent) })*
    };
}

builds! {
    o1_hip_19_gfx1100 "19 hip gfx1100 -O1" 13
    o1_opencl_22_gfx900 "22 cl gfx900 -O1" 34
    o2_opencl_19_gfx1030 "19 cl gfx1030 -O2" 13
    o2_hip_22_gfx942 "22 hip gfx942 -O2" 34
    o3_hip_19_gfx90a "19 hip gfx90a -O3" 22
    o3_opencl_22_gfx1201 "22 cl gfx1201 -O3" 19
}
