//! Code objects and listings beside a dump.

use std::fs;
use std::process::Command;

use object::{Object, ObjectSection, ObjectSegment, ObjectSymbol};

use super::text_of;
use crate::common::{Stub, assert_in_order, compile, run, wavestub};

const LOADED_AT: u64 = 0x7f12_0000_4000;

struct Kernel {
    folder: tempfile::TempDir,
    path: String,
    /// The ELF address of `exchange`, and the bytes from there on.
    entry: u64,
    code: Vec<u8>,
    image_bytes: u64,
}

impl Kernel {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = compile("tests/it/debugging/kernels.cl", "gfx906", &["-O2", "-g"], folder.path());
        let bytes = fs::read(&path).unwrap();
        let elf = object::File::parse(&*bytes).unwrap();
        let entry = elf.symbol_by_name("exchange").unwrap().address();
        let code = elf.section_by_name(".text").unwrap().data_range(entry, 64).unwrap().unwrap().to_vec();
        let image_bytes = elf.segments().map(|segment| segment.address() + segment.size()).max().unwrap();
        Self { folder, path, entry, code, image_bytes }
    }

    fn write(&self, name: &str, text: &str) -> String {
        let path = text_of(&self.folder.path().join(name));
        fs::write(&path, text).unwrap();
        path
    }

    /// The Debug Agent's account of a wave at the entry.
    fn agent_log(&self, image_bytes: u64) -> String {
        let (pc, end) = (LOADED_AT + self.entry, LOADED_AT + image_bytes);
        let text = format!(
            "wave_1: pc={pc:#x} (stopped, reason: ASSERT_TRAP)\nDisassembly for function exchange:\n\
             code object: file://{}\nloaded at: [{LOADED_AT:#x}-{end:#x}]\nEnd of disassembly.\n",
            self.path
        );
        self.write("agent.log", &text)
    }
}

#[test]
fn a_code_object_goes_where_the_agent_says_and_is_not_looked_for() {
    let kernel = Kernel::new();
    let log = kernel.agent_log(kernel.image_bytes);
    let commands = ["bt", "x/wx $pc"];
    assert_in_order(
        &Stub::start(["dump", &kernel.path, &log]).gdb(&commands),
        &["#0", "exchange", "kernels.cl"],
    );
    assert_in_order(&Stub::start(["dump", &log]).gdb(&commands), &["#0", "??", "Cannot access memory"]);
}

#[test]
fn a_code_object_of_another_size_is_left_out() {
    let kernel = Kernel::new();
    let report = wavestub(["triage", &kernel.agent_log(kernel.image_bytes + 64), &kernel.path]).success();
    assert_in_order(&report, &[".hsaco is left out"]);
}

#[test]
fn code_is_found_by_the_words_that_umr_shows() {
    let kernel = Kernel::new();
    let start = LOADED_AT + kernel.entry;
    let rows = kernel.code.as_chunks().0.iter().zip((0..).step_by(4)).map(|(word, offset)| {
        let mark = if offset == 0 { '*' } else { ' ' };
        format!("{mark} pgm[8@{start:#x} + {offset:#x} ] = {:#010x}\n", u32::from_le_bytes(*word))
    });
    let dump = kernel.write("umr.txt", &String::from_iter(rows));
    assert_in_order(&Stub::start(["dump", &dump, &kernel.path]).gdb(&["bt"]), &["#0", "exchange"]);

    // No number of other PCs hides it.
    let crowd = (0..200).map(|number| format!("wave_{number}: pc={:#x} (running)\n", 0x1000 + 4 * number));
    let crowd = kernel.write("crowd.txt", &String::from_iter(crowd));
    assert!(!wavestub(["triage", &crowd, &dump, &kernel.path]).success().contains("left out"));

    let listing = run(Command::new("llvm-objdump-19").args(["-d", &kernel.path])).success();
    let stub = Stub::start(["dump", &kernel.write("listing.txt", &listing), &dump]);
    assert_in_order(&stub.gdb(&["monitor disasm pc 60"]), &["s_barrier", "s_endpgm"]);
}
