//! What the registers of a devcoredump say: which blocks are busy, and where the command processor is.

use crate::amdgpu::chip::Chip;
use crate::model::DumpedRegister;

/// How many hardware queues are described.
const LISTED_QUEUES: usize = 2;

pub struct Registers<'a> {
    pub chip: &'static Chip,
    pub dumped: &'a [DumpedRegister],
}

impl Registers<'_> {
    fn get(&self, queue: Option<&str>, name: &str) -> Option<u32> {
        self.dumped.iter().find(|it| it.name == name && it.queue.as_deref() == queue).map(|it| it.value)
    }

    /// The one-bit fields of a register that are set.
    fn flags(&self, name: &str) -> Vec<&'static str> {
        let Some((register, value)) = self.chip.registers().register(name).zip(self.get(None, name)) else {
            return Vec::new();
        };
        let set =
            register.fields.iter().filter(|field| field.mask().count_ones() == 1 && field.get(value) == 1);
        set.map(|field| field.name.as_str()).collect()
    }

    /// A read from a device that has left the bus gives all ones.
    pub fn are_unreadable(&self) -> bool {
        self.get(None, "GRBM_STATUS") == Some(u32::MAX)
    }

    /// SPI launches waves, and is busy as long as any is resident.
    pub fn show_waves(&self) -> Option<bool> {
        self.get(None, "GRBM_STATUS").map(|_| self.flags("GRBM_STATUS").contains(&"SPI_BUSY"))
    }

    fn address(&self, queue: Option<&str>, low: &str, high: &str) -> Option<u64> {
        let address = u64::from(self.get(queue, high)?) << 32 | u64::from(self.get(queue, low)?);
        (address != 0).then_some(address)
    }

    /// Sentences for people.
    pub fn describe(&self) -> Vec<String> {
        if self.are_unreadable() {
            return Vec::new();
        }
        let status =
            ["GRBM_STATUS", "GRBM_STATUS2", "GRBM_STATUS3"].into_iter().flat_map(|name| self.flags(name));
        let busy = Vec::from_iter(status.filter_map(|flag| flag.strip_suffix("_BUSY")));
        let blocks = self.show_waves().map(|waves| match (busy.is_empty(), waves) {
            (true, _) => "GRBM_STATUS shows no busy block.".into(),
            (_, true) => {
                format!("Busy blocks: {}. A busy SPI means that waves had not ended.", busy.join(", "))
            }
            (_, false) => format!("Busy blocks: {}. SPI is idle, so no wave was running.", busy.join(", ")),
        });
        let stalled = self.dumped.iter().filter(|it| it.queue.is_none() && it.name.contains("STALLED_STAT"));
        // The flags of active buffers are set in normal work.
        let stalls = Vec::from_iter(
            stalled.flat_map(|it| self.flags(&it.name)).filter(|it| !it.contains("HAS_ACTIVE")),
        );
        let stalls =
            (!stalls.is_empty()).then(|| format!("The command processor waits: {}.", stalls.join(", ")));
        let buffers = ["IB1", "IB2"].into_iter().filter_map(|buffer| {
            let address =
                self.address(None, &format!("CP_{buffer}_BASE_LO"), &format!("CP_{buffer}_BASE_HI"))?;
            let left = self.get(None, &format!("CP_{buffer}_BUFSZ"));
            let left = left.map_or(String::new(), |dwords| format!(", with {dwords} dwords left to fetch"));
            Some(format!("The command processor's {buffer} is at {address:#x}{left}."))
        });
        blocks
            .into_iter()
            .chain(stalls)
            .chain(buffers)
            .chain(self.busy_queues().take(LISTED_QUEUES))
            .collect()
    }

    /// The active compute queues that are inside an indirect buffer, or have an error.
    fn busy_queues(&self) -> impl Iterator<Item = String> {
        let queues = self.dumped.chunk_by(|one, other| one.queue == other.queue);
        queues.filter_map(|dumped| {
            let (own, queue) = (Registers { chip: self.chip, dumped }, dumped[0].queue.as_deref());
            own.get(queue, "CP_HQD_ACTIVE").filter(|&active| active & 1 == 1 && active != u32::MAX)?;
            let error = own.get(queue, "CP_HQD_ERROR").filter(|&error| error != 0);
            let buffer = own.address(queue, "CP_HQD_IB_BASE_ADDR", "CP_HQD_IB_BASE_ADDR_HI");
            let error = error.map(|error| format!("CP_HQD_ERROR {error:#x}"));
            let state =
                Vec::from_iter(buffer.map(|at| format!("its IB at {at:#x}")).into_iter().chain(error));
            (!state.is_empty()).then_some(format!("The active queue {} has {}.", queue?, state.join(" and ")))
        })
    }
}
