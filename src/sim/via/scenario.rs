//! A simulated machine with one launch on it, and what goes wrong there.

use nix::sys::signal::{Signal, raise};
use serde::Deserialize;

use super::front::{Driver, FakeKernel};
use super::{debugfs, kfd};
use crate::model::Result;
use crate::os::{Call, Errno, Sys};
use crate::sim::via::machine::Machine;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Route {
    Kfd,
    Debugfs,
}

/// What goes wrong during a run. Calls are counted from 0.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scenario {
    pub fail_at: Option<u64>,
    pub panic_at: Option<u64>,
    pub sigterm_at: Option<u64>,
    pub debugfs: debugfs::Setup,
    pub kfd: kfd::Setup,
}

/// A kernel with one route to `machine`. When its last user has gone, `report` hears what was left behind.
pub fn kernel(
    route: Route,
    machine: Machine,
    scenario: Scenario,
    report: impl FnMut(Vec<String>) + 'static,
) -> Result<Sys> {
    let driver: Box<dyn Driver> = match route {
        Route::Kfd => Box::new(kfd::SimulatedHost::new(machine, scenario.kfd)?),
        Route::Debugfs => Box::new(debugfs::Amdgpu::new(machine, scenario.debugfs)?),
    };
    let kernel = FakeKernel::new(driver, Box::new(report));
    let mut calls = 0..;
    Ok(Sys::new(kernel).wrap(move |below, call| {
        let number = calls.next();
        assert!(number != scenario.panic_at, "the scenario panics at {call:?}");
        if number == scenario.sigterm_at {
            raise(Signal::SIGTERM)?;
        }
        // Linux frees a descriptor even if `close` fails.
        if number == scenario.fail_at && !matches!(call, Call::Close(_)) {
            Err(Errno::ENOMEM)
        } else {
            below.call(call)
        }
    }))
}
