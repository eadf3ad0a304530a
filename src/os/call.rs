//! System calls and their replies as plain values. The names here are also the keys of a `--record` log.

use std::ops::Range;
use std::time::Duration;

pub use nix::errno::Errno;
use serde::{Deserialize, Serialize};

pub type SysResult<T> = Result<T, Errno>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fd(pub i32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    /// For reading, and for writing too if `write` is set. Never creates.
    Open {
        path: String,
        write: bool,
    },
    Close(Fd),
    /// `pread`, or `read` without an offset.
    Read {
        fd: Fd,
        offset: Option<u64>,
        length: usize,
    },
    Write {
        fd: Fd,
        offset: u64,
        #[serde(with = "hex")]
        bytes: Vec<u8>,
    },
    /// The reply's bytes are the argument and then the pointee, as the kernel left them.
    Ioctl {
        fd: Fd,
        request: u32,
        #[serde(with = "hex")]
        argument: Vec<u8>,
        pointee: Option<Pointee>,
    },
    /// The whole of a file, such as a sysfs attribute.
    ReadFile(String),
    /// The reply's bytes are the sorted names, each ended by a NUL.
    ReadDir(String),
    /// The reply's bytes are the read end and the write end, as `pipe2` gives them. Neither blocks.
    Pipe,
    Sleep(Duration),
    /// The reply's value is in microseconds, and never falls.
    Clock,
    Process(ProcessCall),
}

/// A buffer that an ioctl's argument points to. The pointer itself stays 0, so that records repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pointee {
    /// Where in the argument the 64-bit pointer belongs.
    pub at: usize,
    #[serde(with = "hex")]
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub value: i64,
    #[serde(with = "hex", default, skip_serializing_if = "Vec::is_empty")]
    pub bytes: Vec<u8>,
}

impl Reply {
    pub fn value(value: i64) -> Self {
        Self { value, bytes: Vec::new() }
    }

    pub fn bytes(bytes: Vec<u8>) -> Self {
        Self { value: 0, bytes }
    }

    pub fn names(names: impl IntoIterator<Item = String>) -> Self {
        let sorted: std::collections::BTreeSet<String> = names.into_iter().collect();
        Self::bytes(sorted.into_iter().flat_map(|name| (name + "\0").into_bytes()).collect())
    }

    pub fn pipe(ends: [Fd; 2]) -> Self {
        Self::bytes(ends.iter().flat_map(|end| end.0.to_le_bytes()).collect())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProcessCall {
    /// The child is traced, and stops with SIGTRAP after its `exec`. The reply's value is its pid.
    /// Without `stdio` it reads nothing, prints to our standard error, and is spared the terminal's Ctrl-C.
    Spawn {
        command: Vec<String>,
        stdio: bool,
    },
    Ptrace(i32, Ptrace),
    /// `waitpid` with `__WALL`. The reply's value is the pid or 0, and its bytes are the status.
    Wait {
        pid: i32,
        block: bool,
    },
    Kill {
        pid: i32,
        signal: i32,
    },
    /// `PTRACE_GETREGSET`, for an `NT_` number. The reply's bytes are the set.
    ReadRegisters {
        thread: i32,
        set: i32,
    },
    WriteRegisters {
        thread: i32,
        set: i32,
        #[serde(with = "hex")]
        bytes: Vec<u8>,
    },
    /// `process_vm_readv`. The reply's bytes stop where the first range fails.
    ReadMemory {
        pid: i32,
        ranges: Vec<Range<u64>>,
    },
    /// `process_vm_writev`. The reply's value is how many bytes were written.
    WriteMemory {
        pid: i32,
        ranges: Vec<Range<u64>>,
        #[serde(with = "hex")]
        bytes: Vec<u8>,
    },
}

/// A signal of 0 delivers none.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ptrace {
    Seize {
        options: i32,
    },
    Interrupt,
    Listen,
    Continue {
        signal: i32,
    },
    Detach {
        signal: i32,
    },
    PeekUser {
        offset: usize,
    },
    PokeUser {
        offset: usize,
        value: u64,
    },
    Step {
        signal: i32,
    },
    /// The reply's value is the `si_code` of the signal that the thread has stopped for.
    SignalCode,
    /// The reply's value is the message: the id of a new thread or process.
    EventMessage,
}
