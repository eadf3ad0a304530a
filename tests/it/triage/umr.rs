//! Writes dumps in umr's newest form, of code that llvm-mc assembles.

use std::fmt::Write;
use std::process::Command;

use serde_json::Value;

use crate::common::run;

pub const CODE: u64 = 0x8000_0020_0000;
pub const HALTED: u32 = 0x1_2000;
pub const IN_BARRIER: u32 = HALTED | 0x1000;
pub const MEM_VIOL: u32 = 0x100;

#[derive(Clone)]
pub struct Wave {
    /// From the start of the code.
    pub pc: u64,
    pub status: u32,
    pub trapsts: u32,
    pub exec: u64,
    pub workgroup: u32,
    pub sgprs: [u32; 16],
    pub vgprs: [[u32; 64]; 4],
}

impl Wave {
    pub fn at(pc: u64) -> Self {
        Self {
            pc,
            status: HALTED,
            trapsts: 0,
            exec: u64::MAX,
            workgroup: 0,
            sgprs: [0; 16],
            vgprs: [[0; 64]; 4],
        }
    }

    pub fn faulted_at(pc: u64) -> Self {
        Self { trapsts: MEM_VIOL, ..Self::at(pc) }
    }

    /// Two VGPRs from `first` hold `start + step * lane`.
    pub fn with_pointers(mut self, first: usize, start: u64, step: u64) -> Self {
        let pointers: [u64; 64] = std::array::from_fn(|lane| start + step * lane as u64);
        self.vgprs[first] = pointers.map(|pointer| pointer as u32);
        self.vgprs[first + 1] = pointers.map(|pointer| (pointer >> 32) as u32);
        self
    }

    pub fn with_sgprs(mut self, first: usize, words: &[u32]) -> Self {
        self.sgprs[first..][..words.len()].copy_from_slice(words);
        self
    }
}

/// Instructions are separated by `;`.
fn assemble(gfx: &str, code: &str) -> Vec<u32> {
    let source = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&source, code.replace(';', "\n")).unwrap();
    let flags =
        ["-triple=amdgcn-amd-amdhsa", "-mattr=+wavefrontsize64", "-show-encoding", &format!("-mcpu={gfx}")];
    let text = run(Command::new("llvm-mc-19").args(flags).arg(source.path())).success();
    let encodings: String = text.lines().filter_map(|line| Some(line.split_once("encoding: ")?.1)).collect();
    let bytes = hex::decode(encodings.replace("0x", "").replace(['[', ']', ','], "")).unwrap();
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect()
}

/// For gfx9 or gfx10, in VMID 3.
pub fn dump(gfx: &str, code: &str, waves: &[Wave]) -> String {
    let words = assemble(gfx, code);
    let mut text = String::new();
    for (slot, wave) in (0..).zip(waves) {
        let pc = CODE + wave.pc;
        let mut registers = vec![
            ("STATUS", wave.status),
            ("PC_LO", pc as u32),
            ("PC_HI", (pc >> 32) as u32),
            ("EXEC_LO", wave.exec as u32),
            ("EXEC_HI", (wave.exec >> 32) as u32),
            ("INST_DW0", words[wave.pc as usize / 4]),
            ("GPR_ALLOC", 0x0100_0000),
            ("TRAPSTS", wave.trapsts),
            ("IB_STS", 0),
            ("MODE", 0),
        ];
        let place = if gfx.starts_with("gfx9") {
            registers.push(("HW_ID", 3 << 20 | wave.workgroup << 16 | slot));
            "sh0.cu0"
        } else {
            registers.extend([
                ("HW_ID1", slot),
                ("HW_ID2", 3 << 24 | wave.workgroup << 16),
                ("IB_STS2", 0x800),
            ]);
            "sa0.wgp0"
        };
        writeln!(text, "{}\nse0.{place}.simd0.wave{slot}\n\nMain Registers:", "-".repeat(54)).unwrap();
        for (name, value) in registers {
            writeln!(text, "  ixSQ_WAVE_{name}: {value:08x} |").unwrap();
        }
        let row = |words: &[u32], separator| {
            Vec::from_iter(words.iter().map(|word| format!("{word:08x}"))).join(separator)
        };
        for (first, words) in (0..).step_by(4).zip(wave.sgprs.chunks(4)) {
            writeln!(text, ">SGPRS[{first}..{}] = {{ {} }}", first + 3, row(words, ", ")).unwrap();
        }
        writeln!(text, "\nVGPRS: {}", String::from_iter((0..64).map(|lane| format!(" t{lane:02}")))).unwrap();
        for (number, lanes) in wave.vgprs.iter().enumerate() {
            writeln!(text, "    [{number:3}] = {{ {} }}", row(lanes, " ")).unwrap();
        }
        text += "\nPGM_MEM:\n";
        for (offset, word) in (0..).step_by(4).zip(&words) {
            let marker = if offset == wave.pc { '*' } else { ' ' };
            writeln!(text, " {marker}  pgm[3@{CODE:#x} + {offset:#x} ] = {word:#010x}\t<...>").unwrap();
        }
        text += "End of disassembly.\n\n";
    }
    text
}

/// The kernel's report of a fault.
pub fn dmesg(page: u64, vmid: u32, status: u32) -> String {
    format!(
        "amdgpu 0000:03:00.0: amdgpu: [gfxhub] page fault (src_id:0 ring:24 vmid:{vmid} pasid:32770)\n\
         amdgpu 0000:03:00.0: amdgpu:   in page starting at address {page:#018x} from client 0x1b (UTCL2)\n\
         amdgpu 0000:03:00.0: amdgpu: GCVM_L2_PROTECTION_FAULT_STATUS:{:#010x}\n",
        status | vmid << 20
    )
}

/// Triages texts, each as a file of its own.
pub fn triage(gfx: &str, texts: &[&str]) -> (Value, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut args = vec![format!("--gfx={gfx}")];
    for (index, text) in texts.iter().enumerate() {
        let path = folder.path().join(format!("{index}.txt"));
        std::fs::write(&path, text).unwrap();
        args.push(path.display().to_string());
    }
    super::triage(&args)
}

pub fn address(offset: u64) -> String {
    format!("{:#x}", CODE + offset)
}
