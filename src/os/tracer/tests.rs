//! The tracer and the process's memory, against real processes of our own.

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use super::{TraceEvent, Tracer};
use crate::amdgpu::process::ProcessMemory;
use crate::model::Exit;
use crate::os::Sys;
use crate::os::memory::Memory;

/// Stands in for a ROCm program: see the comment at its top.
struct Program {
    folder: tempfile::TempDir,
}

impl Program {
    fn build() -> Self {
        let program = Self { folder: tempfile::tempdir().unwrap() };
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/kfd/host.c");
        let mut gcc = Command::new("gcc");
        assert!(
            gcc.args(["-O1", "-pthread", source, "-o"]).arg(program.path("host")).status().unwrap().success()
        );
        program
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self) -> [String; 2] {
        ["host", "addresses"].map(|name| self.path(name).display().to_string())
    }

    /// Those of its `r_brk`, of the word that it waits on, and of its page before a hole.
    fn addresses(&self) -> Option<[u64; 3]> {
        bytemuck::try_pod_read_unaligned(&std::fs::read(self.path("addresses")).ok()?).ok()
    }
}

fn eventually<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn a_launched_program_keeps_its_signals_threads_and_children_and_stops_in_the_loader() {
    let (program, sys) = (Program::build(), Sys::linux());
    let mut command = program.command().to_vec();
    command.insert(0, "env".into());
    let mut tracer = Tracer::launch(&sys, &command, false).unwrap();
    let mut before = Memory::open(&sys, tracer.pid).unwrap();
    assert_eq!(eventually(|| tracer.poll().unwrap()), TraceEvent::Exec);
    assert!(before.is_gone());
    tracer.release_held().unwrap();

    let [r_brk, go, _] = eventually(|| {
        assert_eq!(tracer.poll().unwrap(), None);
        program.addresses()
    });
    let mut memory = Memory::open(&sys, tracer.pid).unwrap();
    tracer.hook(&mut memory, r_brk).unwrap();
    memory.write(go, &[1]).unwrap();
    let mut callers = Vec::new();
    let status = loop {
        match eventually(|| tracer.poll().unwrap()) {
            TraceEvent::Loader(thread) => callers.push(thread == tracer.pid),
            event => break event,
        }
        tracer.release_held().unwrap();
    };
    assert_eq!(callers, [true, false]);
    assert_eq!(status, TraceEvent::Exited(Exit::Code(42)));
    assert!(memory.is_gone());
}

#[test]
fn a_process_left_in_the_loader_runs_on_as_if_we_had_never_come() {
    let (program, sys) = (Program::build(), Sys::linux());
    let [path, addresses] = program.command();
    let mut child = Command::new(path).arg(addresses).spawn().unwrap();
    let [r_brk, go, page] = eventually(|| program.addresses());
    let mut tracer = Tracer::attach(&sys, child.id() as i32).unwrap();
    let mut memory = Memory::open(&sys, tracer.pid).unwrap();

    // More pieces than one system call takes, in both directions, and one that runs into the hole.
    let bytes: Vec<[u8; 2]> = (0..1365).map(u16::to_le_bytes).collect();
    let pieces: Vec<(u64, &[u8])> = (page..).step_by(3).zip(bytes.iter().map(|bytes| &bytes[..])).collect();
    memory.scatter(&pieces).unwrap();
    let ranges: Vec<_> = pieces.iter().map(|&(address, _)| address..address + 2).collect();
    for in_one_call in [false, true] {
        memory.in_one_call = in_one_call;
        assert_eq!(memory.gather(&ranges).unwrap(), bytes);
    }
    let edge =
        memory.gather(&[page + 4092..page + 4100, page + 3..page + 5, page + 4096..page + 4100]).unwrap();
    assert_eq!(edge, [vec![0x54, 5, 0, 0], vec![1, 0], vec![]]);
    assert!(memory.write(page + 4096, &[1]).is_err());

    tracer.hook(&mut memory, r_brk).unwrap();
    memory.write(go, &[1]).unwrap();
    assert_eq!(eventually(|| tracer.poll().unwrap()), TraceEvent::Loader(tracer.pid));
    drop(tracer);
    assert_eq!(child.wait().unwrap().code(), Some(42));
}

#[test]
fn a_program_launched_for_nothing_is_killed_before_it_runs() {
    let (program, sys) = (Program::build(), Sys::linux());
    let pid = Tracer::launch(&sys, &program.command(), false).unwrap().pid;
    assert!(!PathBuf::from(format!("/proc/{pid}")).exists());
    assert_eq!(program.addresses(), None);
}
