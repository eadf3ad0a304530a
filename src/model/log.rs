//! What logs say happened, as events grouped into incidents.

use std::fmt;

/// A GPUVM fault as the kernel or a runtime logged it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PageFault {
    pub address: u64,
    /// Further pages of the same burst, sorted.
    pub other_pages: Vec<u64>,
    pub vmid: Option<u8>,
    /// `VM_L2_PROTECTION_FAULT_STATUS`.
    pub status: Option<u32>,
    /// The block that asked, such as `TCP` or `SQC (data)`.
    pub client: Option<String>,
    /// For logs that say it in words and have no status.
    pub writes: Option<bool>,
    /// The multimedia hub raised it. That hub has its own VMIDs, and serves no shader.
    pub mmhub: bool,
    /// It belongs to an earlier incident, or came after the GPU had hung.
    pub incidental: bool,
}

/// Defines an enum whose names are public: they are in the table of phrases, in JSON and in snapshots.
macro_rules! named_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)*
                }
            }

            #[allow(dead_code, reason = "not every enum is parsed from its name")]
            pub fn named(name: &str) -> Option<Self> {
                [$(Self::$variant),*].into_iter().find(|it| it.name() == name)
            }
        }
    };
}

named_enum! {
    EventKind {
        /// An uncorrectable error, overheating, or a GPU that left the bus.
        HardwareError = "hardware-error",
        PageFault = "page-fault",
        /// A bad access whose address is not logged.
        MemoryViolation = "memory-violation",
        IllegalInstruction = "illegal-instruction",
        Trap = "trap",
        /// The command processor or the driver rejected a packet or a launch.
        BadCommand = "bad-command",
        /// The driver or its firmware failed at work of its own.
        DriverError = "driver-error",
        /// A compute queue could not be preempted.
        QueueHang = "queue-hang",
        Timeout = "timeout",
        /// A timeout that the driver ended by killing the job's waves.
        SoftRecovery = "soft-recovery",
        Reset = "reset",
        Recovered = "recovered",
        ResetFailed = "reset-failed",
        /// The process lost its context in a reset that it caused.
        Guilty = "guilty",
        /// The process lost its context in a reset that another caused.
        Innocent = "innocent",
        /// The process lost its context, and does not know why.
        ContextLost = "context-lost",
        /// A devcoredump, a core or a hang report was written to `path`.
        Saved = "saved",
        Note = "note",
    }
}

named_enum! {
    /// Who logged an event.
    Witness {
        Kernel = "kernel",
        Devcoredump = "devcoredump",
        /// ROCr, HIP, OpenMP offload or the Debug Agent.
        Rocm = "rocm",
        /// RADV or radeonsi.
        Mesa = "mesa",
        Tinygrad = "tinygrad",
    }
}

impl EventKind {
    /// Whether the GPU has stopped working by now, so that what the kernel logs later follows from it.
    pub fn is_hang(self) -> bool {
        matches!(self, Self::QueueHang | Self::Timeout | Self::SoftRecovery | Self::Reset)
    }

    /// How well it explains an incident: 0 is best. `None` if it explains none.
    pub fn cause_class(self) -> Option<u8> {
        match self {
            Self::HardwareError => Some(0),
            Self::PageFault | Self::IllegalInstruction | Self::BadCommand => Some(1),
            Self::MemoryViolation | Self::Trap => Some(2),
            Self::DriverError | Self::QueueHang | Self::Timeout | Self::SoftRecovery => Some(3),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub name: String,
    pub pid: u32,
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} (pid {})", self.name, self.pid)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct LogEvent {
    pub kind: EventKind,
    pub witness: Witness,
    /// What happened, as a clause for people.
    pub text: String,
    /// Of the first time that it was logged, in the log's own clock.
    pub time: Option<String>,
    /// A PCI address, or a runtime's name for the GPU, such as `node-1`.
    pub device: Option<String>,
    pub process: Option<Process>,
    pub ring: Option<String>,
    pub path: Option<String>,
    pub fault: Option<PageFault>,
    /// How often the incident repeats it.
    pub count: u64,
}

named_enum! {
    /// The part that an event plays in its incident.
    EventRole {
        Cause = "cause",
        /// More trouble from before the GPU hung, or another witness's account of it.
        Related = "related",
        Consequence = "consequence",
        Context = "context",
    }
}

/// What one GPU went through, from the first sign of trouble to the end of its reset.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Incident {
    /// The kernel's events by time, then those of the other witnesses.
    pub events: Vec<LogEvent>,
    /// The report is about this incident, and not merely a log that also holds it.
    pub current: bool,
}

impl Incident {
    /// Whether the kernel logged the event after the GPU had hung. Hardware errors are noticed late, and never are.
    fn follows_hang(&self, index: usize) -> bool {
        let by_kernel = |event: &LogEvent| event.witness == Witness::Kernel;
        let event = &self.events[index];
        by_kernel(event)
            && event.kind != EventKind::HardwareError
            && self.events[..index].iter().any(|earlier| by_kernel(earlier) && earlier.kind.is_hang())
    }

    fn cause_index(&self) -> Option<usize> {
        let class = |index: usize| Some((self.events[index].kind.cause_class()?, index));
        let candidates = (0..self.events.len()).filter(|&index| !self.follows_hang(index));
        candidates.filter_map(class).min().map(|(_, index)| index)
    }

    /// The earliest of the events that explain it best.
    pub fn cause(&self) -> Option<&LogEvent> {
        Some(&self.events[self.cause_index()?])
    }

    pub fn with_roles(&self) -> impl Iterator<Item = (&LogEvent, EventRole)> {
        let cause = self.cause_index();
        self.events.iter().enumerate().map(move |(index, event)| {
            let role = match event.kind {
                _ if Some(index) == cause => EventRole::Cause,
                EventKind::Note | EventKind::Saved => EventRole::Context,
                kind if kind.is_hang() || kind.cause_class().is_none() => EventRole::Consequence,
                _ if self.follows_hang(index) => EventRole::Consequence,
                _ => EventRole::Related,
            };
            (event, role)
        })
    }

    pub fn find(&self, kind: EventKind) -> Option<&LogEvent> {
        self.events.iter().find(|event| event.kind == kind)
    }

    /// The GPU's PCI address.
    pub fn pci_address(&self) -> Option<&str> {
        self.events.iter().filter_map(|event| event.device.as_deref()).find(|device| device.contains(':'))
    }

    /// The one that its cause names, or else the first.
    pub fn process(&self) -> Option<&Process> {
        self.cause().into_iter().chain(&self.events).find_map(|event| event.process.as_ref())
    }

    pub fn ring(&self) -> Option<&str> {
        self.events.iter().find_map(|event| event.ring.as_deref())
    }
}
