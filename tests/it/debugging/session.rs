//! A bare gdb or lldb behind one vocabulary. Each command runs when it is given, so a test fails at that step.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use super::launch::{pc_tables, waves_with};
use crate::common::{Capture, Stub, assert_in_order, assert_no_crash, lldb_program, poll, spawn, wait};

#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    Gdb,
    Lldb,
}

/// Printed after each command's output.
const END: &str = "<<end>>\n";

pub struct Session {
    pub client: Client,
    child: Child,
    output: Capture,
    /// How much of the output earlier commands have taken.
    taken: usize,
}

/// What one command printed.
pub struct Said(pub String);

impl Said {
    #[track_caller]
    pub fn has(&self, parts: &[&str]) {
        assert_in_order(&self.0, parts);
    }
}

impl Session {
    #[track_caller]
    pub fn connect(client: Client, stub: &Stub) -> Self {
        let (program, args) = match client {
            Client::Gdb => (
                "gdb".into(),
                &["-nx", "-q", "-ex", "set prompt", "-ex", "set confirm off", "-ex", "set width 0"][..],
            ),
            Client::Lldb => (
                lldb_program(),
                &["-x", "--no-use-colors", "-b", "-o", "command source -e false -c false /dev/stdin"][..],
            ),
        };
        let output = Capture::new();
        let child = spawn(
            Command::new(program)
                .args(args)
                .stdin(Stdio::piped())
                .stdout(output.stream())
                .stderr(output.stream()),
        );
        let mut session = Self { client, child, output, taken: 0 };
        session.run("set breakpoint pending on\nset sysroot /", "version");
        session.run(&format!("target remote {}", stub.address), &format!("gdb-remote {}", stub.address));
        session
    }

    /// The one of two values that is this client's.
    pub fn pick<T>(&self, gdb: T, lldb: T) -> T {
        if self.client == Client::Gdb { gdb } else { lldb }
    }

    /// Runs a command that each client spells its own way.
    #[track_caller]
    pub fn run(&mut self, gdb: &str, lldb: &str) -> Said {
        let command = self.pick(gdb, lldb);
        let end = self.pick(r"echo <<end>>\n", "script print('<<end' + '>>', flush=True)");
        writeln!(self.child.stdin.as_ref().unwrap(), "{command}\n{end}").unwrap();
        let said = poll(|| {
            let (has_ended, text) = (self.child.try_wait().unwrap().is_some(), self.output.text());
            text[self.taken..]
                .split_once(END)
                .map(|(said, _)| Some(said.to_owned()))
                .or(has_ended.then_some(None))
        });
        let said = said.flatten().unwrap_or_else(|| panic!("the client hangs or has died in `{command}`"));
        self.taken += said.len() + END.len();
        assert_no_crash(0, &said);
        Said(Vec::from_iter(said.lines().filter(|line| !line.starts_with("(lldb) "))).join("\n") + "\n")
    }

    /// Runs a command that both clients spell alike.
    #[track_caller]
    pub fn both(&mut self, command: &str) -> Said {
        self.run(command, command)
    }

    #[track_caller]
    pub fn monitor(&mut self, line: &str) -> Said {
        self.run(&format!("monitor {line}"), &format!("process plugin packet monitor {line}"))
    }

    /// The PC of each wave.
    #[track_caller]
    pub fn pcs(&mut self) -> Vec<u64> {
        let table = self.monitor("waves");
        table.has(&["waves match"]);
        pc_tables(&table.0).remove(0)
    }

    #[track_caller]
    pub fn threads(&mut self) -> Said {
        self.run("info threads", "thread list")
    }

    /// The names of the waves that are threads, sorted.
    #[track_caller]
    pub fn waves(&mut self) -> Vec<String> {
        waves_with(&self.threads().0, self.pick("    Thread 1.", ": tid = "))
    }

    #[track_caller]
    pub fn select(&mut self, thread: usize) {
        self.run(&format!("thread {thread}"), &format!("thread select {thread}"));
    }

    /// A scalar's one value or a vector's lanes. `None` if the client calls it unavailable.
    #[track_caller]
    pub fn register(&mut self, name: &str) -> Option<Vec<u64>> {
        let field = if name.starts_with('v') { ".u" } else { "" };
        let print = format!("print -repeats unlimited -- /x ${name}{field}");
        let said = self.run(&print, &format!("register read {name}"));
        // lldb may print a frame in between, as it announces a change of thread from another thread of its own.
        let line = said.0.lines().find(|line| line.trim_start().starts_with(self.pick("$", name)));
        let line = line.unwrap_or_else(|| panic!("no value of {name} in:\n{}", said.0));
        let words = line.split(|c: char| !c.is_alphanumeric());
        let numbers = words.filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
        (!line.contains("unavailable")).then(|| numbers.collect())
    }

    #[track_caller]
    pub fn set_register(&mut self, name: &str, value: u64) {
        self.run(&format!("set ${name} = {value}"), &format!("register write {name} {value}"));
    }

    /// lldb writes only whole vectors, as bytes.
    #[track_caller]
    pub fn set_lane_of(&mut self, name: &str, lane: usize, value: u64) {
        let mut lanes = self.register(name).unwrap();
        lanes[lane] = value;
        let bytes =
            lanes.iter().flat_map(|lane| (*lane as u32).to_le_bytes()).map(|byte| format!("{byte:#04x}"));
        let write = format!("register write {name} \"{{{}}}\"", Vec::from_iter(bytes).join(" "));
        self.run(&format!("set ${name}.u[{lane}] = {value}"), &write);
    }

    #[track_caller]
    pub fn word_at(&mut self, address: &str) -> Said {
        self.run(&format!("x/wx {address}"), &format!("memory read -s 4 -f x -c 1 `{address}`"))
    }

    #[track_caller]
    pub fn assign(&mut self, assignment: &str) {
        self.run(&format!("set var {assignment}"), &format!("expression {assignment}"));
    }

    /// Sets a breakpoint so many bytes after the PC.
    #[track_caller]
    pub fn break_ahead(&mut self, offset: u64) {
        self.run(&format!("break *($pc + {offset})"), &format!("breakpoint set -a `$pc + {offset}`"));
    }

    #[track_caller]
    pub fn delete_breakpoints(&mut self) {
        self.run("delete", "breakpoint delete -f");
    }

    /// Continues, and expects to stop at the breakpoint with this number.
    #[track_caller]
    pub fn continue_to(&mut self, breakpoint: u32) -> Said {
        let said = self.both("continue");
        said.has(&[&self.pick(format!("Breakpoint {breakpoint}, "), format!("breakpoint {breakpoint}.1"))]);
        said
    }

    #[track_caller]
    pub fn continue_to_signal(&mut self, signal: &str) -> Said {
        let said = self.both("continue");
        said.has(&[&format!("{} {signal}", self.pick("received signal", "stop reason = signal"))]);
        said
    }

    #[track_caller]
    pub fn continue_to_exit(&mut self) {
        self.both("continue").has(&[self.pick("exited normally", "exited with status = 0 ")]);
    }

    /// Continues to a normal exit. Returns the waves that each breakpoint stopped on the way, sorted.
    #[track_caller]
    pub fn hits_until_exit<const N: usize>(&mut self) -> [Vec<String>; N] {
        // One of lldb's stops can be a hit of several threads.
        let said = self.run(
            "python while gdb.selected_thread(): gdb.execute('continue')",
            "script p = lldb.debugger.GetSelectedTarget().GetProcess(); \
             _ = [print('hit Breakpoint %d,' % t.GetStopReasonDataAtIndex(0), repr(t.GetName())) for _ in range(99) \
             if p.GetState() == lldb.eStateStopped and p.Continue() for t in p.threads \
             if t.GetStopReason() == lldb.eStopReasonBreakpoint]; print('status', p.GetExitStatus())",
        );
        said.has(&[self.pick("exited normally", "status 0")]);
        std::array::from_fn(|index| waves_with(&said.0, &format!("hit Breakpoint {},", index + 1)))
    }

    /// Continues, and presses Ctrl-C.
    #[track_caller]
    pub fn continue_and_interrupt(&mut self) {
        let said = self.run(
            "python ctrl_c = lambda _: gdb.post_event(lambda: gdb.execute('interrupt')); \
             gdb.events.cont.connect(ctrl_c); gdb.execute('continue'); gdb.events.cont.disconnect(ctrl_c)",
            "script import threading; p = lldb.debugger.GetSelectedTarget().GetProcess(); stopped = threading.Event(); \
             threading.Thread(target=lambda: [p.SendAsyncInterrupt() for _ in iter(lambda: stopped.wait(0.3), True)]).start(); \
             p.Continue(); stopped.set()\nthread list",
        );
        said.has(&[self.pick("received signal SIGINT", "stop reason = signal SIGSTOP")]);
    }

    #[track_caller]
    pub fn kill(mut self) {
        let (said, end) = (self.both("kill").0, self.pick("killed", "exited with status = 9"));
        // lldb learns of the end on another thread of its own.
        let has_ended =
            || (said.contains(end) || self.run("", "process status").0.contains(end)).then_some(());
        poll(has_ended).unwrap_or_else(|| panic!("`{end}` does not follow:\n{said}"));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        if std::thread::panicking() {
            eprintln!("The client's output:\n{}", self.output.text());
            let _ = self.child.kill();
        } else {
            assert_no_crash(wait(&mut self.child), &self.output.text());
        }
    }
}
