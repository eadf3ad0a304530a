//! Compiled kernels on the simulator, against answers that the simulator had no part in.

mod foreign;
mod gfx1250;
mod oracle;
mod random;

use oracle::{Build, CLANGS, Oracle, TARGETS};

/// `WAVESTUB_BUILDS="gfx942 clang-22"` tries every build whose description has those words. Set to nothing, it
/// tries all 240, which takes about half an hour.
fn chosen_builds() -> Option<Vec<Build>> {
    let words = std::env::var("WAVESTUB_BUILDS").ok()?;
    let is_chosen = |build: &Build| words.split_whitespace().all(|word| format!("{build:?}").contains(word));
    Some(Build::all().filter(is_chosen).collect())
}

/// Each target at -O0 and at one other level. Languages, compilers and that level take turns from `first`.
fn sampled_builds(first: usize) -> Vec<Build> {
    let both = |(&target, turn): (&&'static str, usize)| {
        let varied =
            |level, turn: usize| Build { clang: CLANGS[turn / 2 % 2], hip: turn % 2 == 1, target, level };
        [varied("-O0", turn), varied(["-O2", "-O3", "-O2", "-O1", "-O2"][turn % 5], turn + 3)]
    };
    TARGETS.iter().zip(first..).flat_map(both).collect()
}

fn agrees_with_the_host(name: &str) {
    let oracle = Oracle::new(&crate::common::repository(&format!("tests/it/kernels/corpus/{name}.cl")));
    let builds = chosen_builds().unwrap_or_else(|| sampled_builds(name.len()));
    let faults: Vec<_> = builds.iter().filter_map(|build| oracle.fault(build)).collect();
    assert!(!builds.is_empty() && faults.is_empty(), "{}", faults.join("\n"));
}

macro_rules! corpus {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            agrees_with_the_host(stringify!($name));
        }
    )*};
}

corpus!(integers floats functions control memory lanes matrices modes);

/// Each build gets a seed of its own. `WAVESTUB_SEED` is the first.
#[test]
fn random_kernels_agree_with_the_host() {
    let folder = tempfile::tempdir().unwrap();
    let first = std::env::var("WAVESTUB_SEED").map_or(0, |seed| seed.parse().unwrap());
    let fault = |(build, seed): (&Build, u64)| {
        let source = folder.path().join(format!("seed{seed}.cl"));
        std::fs::write(&source, random::kernel(seed)).unwrap();
        Oracle::new(&source).fault(build)
    };
    let builds = chosen_builds().unwrap_or_else(|| sampled_builds(0));
    let faults: Vec<_> = builds.iter().zip(first..).filter_map(fault).collect();
    assert!(faults.is_empty(), "{}\nThe sources are in {}", faults.join("\n"), folder.keep().display());
}
