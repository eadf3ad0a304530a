//! The simulator's flags, which `run` and `exec` share.

use std::num::NonZero;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::findings::{self, FindingArgs};
use super::size::parse_bytes;
use crate::sim::{CheckKind, Config, DEFAULT_WAVE_SLOTS};

#[derive(clap::Args)]
pub struct SimulatorArgs {
    /// Stop at bugs that hardware lets pass. Alone, it turns on every kind but nan
    #[arg(long, value_name = "KINDS", num_args = 0..=1, require_equals = true, value_delimiter = ',',
          default_missing_value = "default", value_parser = check_kinds())]
    check: Vec<Vec<CheckKind>>,
    #[command(flatten)]
    pub findings: FindingArgs,
    /// Waves resident at once
    #[arg(long, value_name = "N", default_value_t = DEFAULT_WAVE_SLOTS)]
    wave_slots: u32,
    /// Host threads that run workgroups. It changes no result [default: one for each core]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZero<u8>>,
    /// The most memory that reverse execution may keep; 0 turns it off
    #[arg(long, value_name = "BYTES", default_value = "1G", value_parser = parse_bytes)]
    pub history: u64,
}

impl SimulatorArgs {
    pub fn config(&self) -> Config {
        let jobs = self.jobs.map(NonZero::<usize>::from).or(std::thread::available_parallelism().ok());
        let checks = self.check.iter().flatten().copied().collect();
        Config {
            wave_slots: self.wave_slots,
            checks,
            layouts: crate::source::dwarf::layouts,
            on_finding: findings::record,
            keep_going: findings::keeps_going(),
            jobs: jobs.map_or(1, NonZero::get),
            unwinder: Some(crate::source::callers),
        }
    }
}

fn check_kinds() -> impl TypedValueParser<Value = Vec<CheckKind>> {
    let names = ["default", "all"].into_iter().chain(CheckKind::ALL.map(CheckKind::name));
    PossibleValuesParser::new(names).map(|name| {
        let is_meant = |kind: &CheckKind| {
            name == "all" || name == kind.name() || name == "default" && *kind != CheckKind::Nan
        };
        CheckKind::ALL.into_iter().filter(is_meant).collect()
    })
}
