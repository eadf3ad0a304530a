//! A device with the runtime that has launched a kernel on it.

use std::ops::{Deref, DerefMut};

use crate::model::{LoadedCode, Region, Result};
use crate::sim::dispatch::Dispatch;
use crate::sim::{Device, DeviceEvent, Runtime};

pub struct Machine {
    pub(super) device: Device,
    pub runtime: Runtime,
    /// What has happened since the driver last took them.
    pub events: Vec<DeviceEvent>,
}

impl Machine {
    /// Runs the constructors, since a simulated driver shows only one dispatch.
    pub fn new((mut device, runtime): (Device, Runtime)) -> Self {
        while device.dispatches().next().is_some_and(|first| first.id < runtime.dispatch.id) {
            device.run(u64::MAX);
            if !matches!(device.take_events()[..], [DeviceEvent::DispatchComplete { .. }]) {
                break;
            }
        }
        Self { device, runtime, events: Vec::new() }
    }

    pub fn dispatch(&self) -> &Dispatch {
        &self.runtime.dispatch
    }

    pub fn code(&self) -> &LoadedCode {
        self.symbols.code_objects().next().expect("the runtime has loaded one")
    }

    pub fn regions(&self) -> Vec<Region> {
        self.runtime.regions(&self.device)
    }

    pub fn collect_events(&mut self) -> Result<()> {
        let events = self.device.take_events();
        let outcome = self.runtime.observe(&self.device, &events);
        self.events.extend(events);
        outcome
    }
}

impl Deref for Machine {
    type Target = Device;

    fn deref(&self) -> &Device {
        &self.device
    }
}

impl DerefMut for Machine {
    fn deref_mut(&mut self) -> &mut Device {
        &mut self.device
    }
}
