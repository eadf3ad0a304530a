//! What a driver sets for all the launches of a queue.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QueueId(pub u32);

/// What a driver sets for the waves of a queue.
#[derive(Clone, Copy, Debug, Default)]
pub struct Queue {
    /// What a wave is told when it asks for its doorbell.
    pub doorbell: u32,
    /// Without one, `s_trap` does nothing and a fault halts its wave in place.
    pub trap_handler: Option<TrapHandler>,
    /// Whether the handler is told that a debugger is attached.
    pub debugged: bool,
    /// The waves of a suspended queue get no turns.
    pub suspended: bool,
    /// No more of its waves are resident at once than its context save area holds.
    pub save_room: Option<SaveRoom>,
}

#[derive(Clone, Copy, Debug)]
pub struct SaveRoom {
    pub waves: u32,
    pub bytes: u64,
}

/// The addresses of a handler's code and of its data.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TrapHandler {
    pub tba: u64,
    pub tma: u64,
}
