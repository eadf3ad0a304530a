//! The simulated driver under the live commands. Only builds with the feature `fake-driver` have it.

use std::path::PathBuf;

use anyhow::Context;
use clap::Parser;
use serde::Deserialize;

use super::launch::LaunchArgs;
use super::live::Host;
use crate::backend::debugfs::{Debugfs, Stay};
use crate::backend::kfd::Kfd;
use crate::file::Input;
use crate::os::{Sys, record};
use crate::sim::Machine;
use crate::sim::driver::{self, Route, Scenario};
use crate::target::Inspect;

const VARIABLE: &str = "WAVESTUB_FAKE";

#[derive(clap::Args)]
#[group(id = "fake")]
pub struct Args {
    /// Debug through a live back end, over a simulated driver
    #[arg(long, value_name = "ROUTE", conflicts_with_all = ["batch", "check"])]
    pub via: Option<Route>,
    /// With --via, log the system calls to this new file
    #[arg(long, value_name = "FILE", requires = "via")]
    record: Option<PathBuf>,
}

/// The JSON in WAVESTUB_FAKE.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Environment {
    /// The arguments of a `run --via`. `attach`, `capture` and `doctor` find that machine in place of this one.
    run: Vec<String>,
    /// They find the machine of this log.
    replay: Option<PathBuf>,
    scenario: Scenario,
}

impl Environment {
    fn read() -> anyhow::Result<Self> {
        std::env::var(VARIABLE)
            .map_or(Ok(Self::default()), |text| serde_json::from_str(&text).context(VARIABLE))
    }
}

impl Args {
    /// The back end of `route`, attached to the launch.
    pub fn open(&self, route: Route, machine: Machine) -> anyhow::Result<Box<dyn Inspect>> {
        let code = vec![machine.dispatcher.code.clone()];
        let host = Host::on(kernel(route, machine, Environment::read()?.scenario)?)?
            .recorded(self.record.as_deref())?;
        Ok(match route {
            Route::Kfd => Box::new(Kfd::attach(host.sys, driver::kfd::PID)?),
            Route::Debugfs => {
                let mut gpu = Debugfs::attach(host.card(driver::CARD)?, None, Stay::Long)?;
                gpu.code = code;
                Box::new(gpu)
            }
        })
    }
}

fn kernel(route: Route, machine: Machine, scenario: Scenario) -> anyhow::Result<Sys> {
    Ok(driver::kernel(route, machine, scenario, |left| {
        eprintln!(
            "left behind on the simulated GPU: {}",
            if left.is_empty() { "nothing".into() } else { left.join("; ") }
        );
    })?)
}

pub fn kernel_from_environment() -> anyhow::Result<Option<Sys>> {
    #[derive(Parser)]
    #[command(no_binary_name = true)]
    struct Run {
        #[command(flatten)]
        launch: LaunchArgs,
        #[arg(long)]
        via: Route,
    }
    let Environment { run, replay, scenario } = Environment::read()?;
    if let Some(log) = replay {
        return Ok(Some(record::replay(&Input::open(&log)?.read_all(u64::MAX)?)?));
    }
    if run.is_empty() {
        return Ok(None);
    }
    let Run { launch, via } = Run::try_parse_from(run).context(VARIABLE)?;
    kernel(via, launch.machine(|_| {})?, scenario).map(Some)
}
