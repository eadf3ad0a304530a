//! A logged page fault, with what its status word says.

use super::access::Access;
use super::conclusion::Side;
use super::pages::page;
use crate::amdgpu::chip::Chip;
use crate::model::{PageFault, WaveInfo, canonical};

/// Before gfx9 addresses are translated behind the L2, so every shader's fault comes from `TC0`, `TC1` and so on.
fn is_l2_channel(client: &str) -> bool {
    client.strip_prefix("TC").is_some_and(|number| number.parse::<u8>().is_ok())
}

pub struct Fault {
    /// With the fields that its status adds.
    pub logged: PageFault,
    /// The status word and its error fields.
    details: Vec<String>,
}

impl Fault {
    pub fn new(chip: &Chip, logged: &PageFault) -> Self {
        let status = chip.registers().register("VM_L2_PROTECTION_FAULT_STATUS").zip(logged.status);
        // The hardware keeps only the first fault, and later ones are logged with a status of zero.
        let status = status.filter(|&(_, value)| value != 0);
        let get = |name| status.and_then(|(register, value)| register.get(value, name));
        // The multimedia hub numbers its clients differently on each chip.
        let client =
            || status.filter(|_| !logged.mmhub)?.0.field("CID")?.name_of(get("CID")?).map(String::from);
        let errors = ["PERMISSION_FAULTS", "WALKER_ERROR", "MAPPING_ERROR", "MORE_FAULTS"]
            .into_iter()
            .filter_map(|name| Some(format!("{name} {}", get(name).filter(|&value| value != 0)?)));
        Self {
            details: logged
                .status
                .map(|value| format!("status {value:#x}"))
                .into_iter()
                .chain(errors)
                .collect(),
            logged: PageFault {
                address: canonical(logged.address),
                vmid: logged.vmid.or(get("VMID").map(|vmid| vmid as u8)),
                client: logged.client.clone().or_else(client),
                writes: get("RW").map(|rw| rw != 0).or(logged.writes),
                ..logged.clone()
            },
        }
    }

    pub fn all(chip: &Chip, logged: &[PageFault]) -> Vec<Self> {
        logged.iter().map(|fault| Self::new(chip, fault)).collect()
    }

    pub fn concerns(&self, wave: &WaveInfo) -> bool {
        !self.logged.mmhub && self.logged.vmid.zip(wave.vmid).is_none_or(|(own, other)| own == other)
    }

    pub fn addresses(&self) -> impl Iterator<Item = u64> {
        std::iter::once(self.logged.address).chain(self.logged.other_pages.iter().copied())
    }

    /// Its address in the page of `address`, since faults are logged by the page.
    pub fn address_near(&self, address: u64) -> Option<u64> {
        let others = &self.logged.other_pages;
        let next = others.get(others.partition_point(|&other| other < page(address))).copied();
        std::iter::once(self.logged.address).chain(next).find(|&own| page(own) == page(address))
    }

    /// Whether its client and direction fit.
    pub fn could_be(&self, access: &Access) -> bool {
        let cache = if access.is_scalar() { "SQC (data)" } else { "TCP" };
        self.logged.client.as_ref().is_none_or(|client| client.starts_with(cache) || is_l2_channel(client))
            && (access.inst.is_atomic() || self.logged.writes.is_none_or(|writes| writes == access.writes()))
    }

    /// VMID 0 is the driver's own address space. A block that is no shader's cache goes where packets send it.
    pub fn side(&self) -> Option<Side> {
        let is_a_cache =
            |client: &str| client.starts_with("TCP") || client.starts_with("SQC") || is_l2_channel(client);
        match self.logged.client.as_deref() {
            _ if self.logged.vmid == Some(0) => Some(Side::Driver),
            Some(client) if is_a_cache(client) => Some(Side::Shader),
            Some(_) => Some(Side::CommandStream),
            None => self.logged.mmhub.then_some(Side::CommandStream),
        }
    }

    pub fn describe(&self) -> String {
        let PageFault { address, other_pages, vmid, client, writes, mmhub, .. } = &self.logged;
        let vmid = vmid.map_or(String::new(), |vmid| format!(" in VMID {vmid}"));
        let direction = writes.map(|writes| if writes { "a write" } else { "a read" });
        let client = client.as_ref().map(|client| match client.as_str() {
            "SQC (data)" => "by SQC (data), which serves scalar loads".into(),
            "SQC (inst)" => "by SQC (inst), which fetches instructions".into(),
            _ if client.starts_with("TCP") => format!("by {client}, which serves vector accesses"),
            _ if is_l2_channel(client) => format!("by {client}, a channel of the L2 cache"),
            _ if client.starts_with("CP") => format!("by {client}, a part of the command processor"),
            _ => format!("by {client}, which is not a shader's cache"),
        });
        let cause: Vec<_> = direction.map(String::from).into_iter().chain(client).collect();
        let cause = if cause.is_empty() { String::new() } else { format!(": {}", cause.join(" ")) };
        let details =
            if self.details.is_empty() { String::new() } else { format!(" ({})", self.details.join(", ")) };
        let others = other_pages.first().zip(other_pages.last()).map_or(String::new(), |(low, high)| {
            format!(" So did {} more pages, from {low:#x} to {high:#x}.", other_pages.len())
        });
        let unit = if *mmhub { "The multimedia hub" } else { "The GPU" };
        format!("{unit} faulted at {address:#x}{vmid}{cause}{details}.{others}")
    }
}
