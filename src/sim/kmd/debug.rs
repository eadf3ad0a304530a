//! What KFD keeps for a process while a debugger has it. The source is `kfd_debug.c`.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use super::client::Client;
use super::uapi::MemoryException;
use crate::model::Watch;

pub const WATCH_REGISTERS: usize = 4;

pub struct Debug {
    pub debugger: Arc<dyn Client>,
    /// Gets a byte for each exception that is `subscribed`.
    pipe: Box<dyn Write + Send>,
    pub subscribed: u64,
    /// The process's own. Each queue keeps its exceptions too.
    pub exceptions: u64,
    /// By id.
    pub gpus: BTreeMap<u32, Gpu>,
    /// The debugger has answered the runtime's last call of RUNTIME_ENABLE.
    pub has_answered: bool,
    /// SINGLE_MEM_OP is set.
    pub precise_memory: bool,
}

#[derive(Default)]
pub struct Gpu {
    pub exceptions: u64,
    /// Only the first is kept, until the debugger clears it.
    pub fault: Option<MemoryException>,
    pub watches: [Option<Watch>; WATCH_REGISTERS],
}

impl Debug {
    pub fn new(
        debugger: Arc<dyn Client>,
        pipe: Box<dyn Write + Send>,
        subscribed: u64,
        gpu_ids: impl Iterator<Item = u32>,
    ) -> Self {
        let gpus = gpu_ids.map(|id| (id, Gpu::default())).collect();
        Self { debugger, pipe, subscribed, exceptions: 0, gpus, has_answered: false, precise_memory: false }
    }

    /// Wakes the debugger if it wants to hear of these exceptions, and returns whether it does.
    pub fn notify(&mut self, exceptions: u64) -> bool {
        let wanted = self.subscribed & exceptions != 0;
        if wanted {
            // A pipe that is full wakes its reader anyway.
            let _ = self.pipe.write(b".");
        }
        wanted
    }

    /// Each watch that is set, with its GPU and the number of its register.
    pub fn watches(&self) -> impl Iterator<Item = (u32, usize, Watch)> {
        self.gpus.iter().flat_map(|(&id, gpu)| {
            gpu.watches.iter().enumerate().filter_map(move |(number, watch)| Some((id, number, (*watch)?)))
        })
    }
}
