//! `--check=hazard` against LLVM's hazard recognizer: what that emits is clean, and each wait that it puts in is missed.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use crate::common::{self, run, wavestub};

/// Each is a processor, a size of wave, and XNACK where it is on.
const TARGETS: [&str; 14] = [
    "gfx900:w64",
    "gfx906:w64:xnack",
    "gfx908:w64",
    "gfx90a:w64",
    "gfx942:w64",
    "gfx950:w64",
    "gfx1010:w32:xnack",
    "gfx1030:w64",
    "gfx1100:w32",
    "gfx1100:w64",
    "gfx1150:w32",
    "gfx1201:w32",
    "gfx1201:w64",
    "gfx1250:w32",
];
const RANDOM_SEQUENCES: usize = 500;
/// Fewer than the findings that one run prints.
const SEQUENCES_PER_RUN: usize = 400;

type Sequence = Vec<String>;

struct Oracle<'a> {
    target: &'a str,
    llvm: u8,
    folder: &'a Path,
}

impl Oracle<'_> {
    fn cpu(&self) -> &str {
        self.target.split(':').next().unwrap()
    }

    fn is_wave64(&self) -> bool {
        self.target.contains("w64")
    }

    /// `None` for a chip that has no such setting.
    fn xnack(&self) -> Option<char> {
        let can = self.cpu().starts_with("gfx9") || self.cpu() == "gfx1010";
        can.then_some(if self.target.ends_with("xnack") { '+' } else { '-' })
    }

    /// The single instructions of hazards.txt, and its sequences.
    fn pool(&self) -> (Vec<String>, Vec<Sequence>) {
        let text = std::fs::read_to_string(common::repository("tests/it/run/hazards.txt")).unwrap();
        let (mut applies, mut singles, mut sequences) = (false, Vec::new(), Vec::new());
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            match line.strip_prefix('[') {
                Some(targets) => {
                    applies =
                        targets.split([' ', ']']).any(|it| !it.is_empty() && self.target.starts_with(it))
                }
                None if !applies => {}
                None if line.contains(';') => {
                    sequences.push(line.split("; ").map(|one| self.expand(one)).collect())
                }
                None => singles.push(self.expand(line)),
            }
        }
        (singles, sequences)
    }

    fn expand(&self, line: &str) -> String {
        let [mask, exec, mov] =
            if self.is_wave64() { ["s4:5", "$exec", "S_MOV_B64"] } else { ["s4", "$exec_lo", "S_MOV_B32"] };
        let line = line.replace("MASK ", &format!("{mask} "));
        let line = line.replace("EXEC", exec).replace(" MOV ", &format!(" {mov} "));
        let line = line.replace(" +e", ", implicit $exec").replace(" +m", ", implicit $mode");
        let register = |word: &str| {
            let file = [('v', "vgpr"), ('a', "agpr"), ('s', "sgpr")]
                .into_iter()
                .find(|it| word.starts_with(it.0))?
                .1;
            let (first, last) = word[1..].split_once(':').unwrap_or((&word[1..], &word[1..]));
            let numbers = first.parse::<u8>().ok()?..=last.parse().ok()?;
            Some(format!("${}", Vec::from_iter(numbers.map(|number| format!("{file}{number}"))).join("_")))
        };
        let words = line.split(' ').map(|word| {
            let bare = word.trim_end_matches(',');
            register(bare).map_or(word.into(), |register| register + &word[bare.len()..])
        });
        Vec::from_iter(words).join(" ")
    }

    /// The assembly that LLVM makes of each sequence. Each is a block that no other leads to.
    fn pad(&self, sequences: &[Sequence]) -> Vec<Sequence> {
        let (mut body, mut block) = (String::new(), 0);
        for sequence in sequences {
            writeln!(body, "  bb.{block}:").unwrap();
            for line in sequence {
                if line == "BRANCH" {
                    block += 1;
                    writeln!(body, "    S_BRANCH %bb.{block}\n  bb.{block}:").unwrap();
                } else {
                    writeln!(body, "    {line}").unwrap();
                }
            }
            body += "    S_ENDPGM 0\n";
            block += 1;
        }
        let path = self.folder.join("k.mir");
        let head = "--- |\n  define amdgpu_cs void @k() { ret void }\n...\n---\nname: k\nbody: |\n";
        std::fs::write(&path, format!("{head}{body}...\n")).unwrap();
        let size = if self.is_wave64() { 64 } else { 32 };
        let features = format!("-mattr=+wavefrontsize{size}")
            + &self.xnack().map_or(String::new(), |it| format!(",{it}xnack"));
        let flags =
            ["-mtriple=amdgcn", "-start-before=post-RA-hazard-rec", "-amdgpu-enable-delay-alu=0", "-o", "-"];
        let mut llc = Command::new(format!("llc-{}", self.llvm));
        let assembly =
            run(llc.args(flags).args([format!("-mcpu={}", self.cpu()), features]).arg(path)).success();
        let lines = assembly.lines().filter_map(|line| line.strip_prefix('\t')?.split(" ;").next());
        let lines = lines.map(str::trim).filter(|line| line.starts_with(char::is_alphabetic));
        let lines = Vec::from_iter(
            lines.map(|line| if line.starts_with("s_branch") { "s_branch 0" } else { line }.to_owned()),
        );
        let padded =
            Vec::from_iter(lines.split(|line| line == "s_endpgm").take(sequences.len()).map(<[_]>::to_vec));
        assert_eq!(padded.len(), sequences.len());
        padded
    }

    /// The indices of those in which a hazard is found. They run with no lane active and every register zero, and a
    /// call parts each from the next.
    fn reported(&self, sequences: &[Sequence]) -> BTreeSet<usize> {
        let (cpu, no_lanes) =
            (self.cpu(), if self.is_wave64() { "s_mov_b64 exec, 0" } else { "s_mov_b32 exec_lo, 0" });
        let mut text = format!(
            ".ident \"clang version {}.0\"\n.text\n.globl k\n.p2align 8\n.type k,@function\nk:\nv_mov_b32 v0, 0\n{no_lanes}\n",
            self.llvm
        );
        text += &(2..16).map(|number| format!("s_mov_b32 s{number}, 0\n")).collect::<String>();
        let call = if cpu == "gfx1250" { "s_call_i64" } else { "s_call_b64" };
        for (index, sequence) in sequences.iter().enumerate() {
            writeln!(text, "{call} s[20:21], 0\ncase{index}:\n{}", sequence.join("\n")).unwrap();
        }
        text += "s_endpgm\n.rodata\n.p2align 6\n.amdhsa_kernel k\n.amdhsa_next_free_vgpr 128\n.amdhsa_next_free_sgpr 32\n";
        text += ".amdhsa_user_sgpr_kernarg_segment_ptr 1\n.amdhsa_kernarg_size 8\n";
        text += if ["gfx90a", "gfx942", "gfx950"].contains(&cpu) { ".amdhsa_accum_offset 64\n" } else { "" };
        let (source, code) = (self.folder.join("k.s"), self.folder.join("k.hsaco"));
        std::fs::write(&source, text + ".end_amdhsa_kernel\n").unwrap();
        let id = format!("-mcpu={cpu}") + &self.xnack().map_or(String::new(), |it| format!(":xnack{it}"));
        let size = if self.is_wave64() { "-mwavefrontsize64" } else { "-mno-wavefrontsize64" };
        common::compile_with(&format!("clang-{}", self.llvm), &source, cpu, &[&id, size, "-w"], &code);
        let flags = ["--arg", "u64:0", "--check=hazard", "--keep-going", "--batch"];
        let outcome = wavestub(["run", code.to_str().unwrap()].into_iter().chain(flags));
        assert_eq!(outcome.stderr, "", "{}", self.target);
        let places = outcome.stdout.lines().filter(|line| line.starts_with("  at:"));
        places
            .map(|line| line.split_once("(case").unwrap().1.split('+').next().unwrap().parse().unwrap())
            .collect()
    }

    /// What is wrong, and how many waits were taken out.
    fn compare(&self) -> (Vec<String>, usize) {
        let (singles, mut chosen) = self.pool();
        chosen.extend(
            singles.iter().flat_map(|first| singles.iter().map(|second| vec![first.clone(), second.clone()])),
        );
        let mut seed = 1u64;
        let mut pick = || {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            singles[(seed >> 33) as usize % singles.len()].clone()
        };
        let random = (0..RANDOM_SEQUENCES).map(|_| (0..8).map(|_| pick()).collect());
        let padded = self.pad(&Vec::from_iter(chosen.iter().cloned().chain(random)));
        let alarms = self
            .reported(&padded)
            .into_iter()
            .map(|index| format!("false alarm: {}", padded[index].join("; ")));
        let mut wrong = Vec::from_iter(alarms);
        let weakened = padded[..chosen.len()]
            .iter()
            .flat_map(|sequence| (0..sequence.len()).filter_map(|at| weaken(sequence, at)));
        let weakened = Vec::from_iter(weakened);
        for some in weakened.chunks(SEQUENCES_PER_RUN) {
            let reported = self.reported(some);
            let missed = some
                .iter()
                .enumerate()
                .filter(|(index, sequence)| !reported.contains(index) && !is_precaution(sequence));
            wrong.extend(missed.map(|(_, sequence)| format!("missed: {}", sequence.join("; "))));
        }
        (wrong, weakened.len())
    }
}

/// The sequence with one wait state less, or without the wait, if LLVM put in the instruction at `at`.
fn weaken(sequence: &[String], at: usize) -> Option<Sequence> {
    const WAITS: [&str; 5] = ["s_nop", "v_nop", "s_wait", "s_mov_b32 null", "v_mov_b32_e32 v41, v41"];
    WAITS.iter().find(|wait| sequence[at].starts_with(*wait))?;
    let mut weaker = sequence.to_vec();
    match sequence[at].strip_prefix("s_nop ").and_then(|count| count.parse::<u8>().ok()?.checked_sub(1)) {
        Some(count) => weaker[at] = format!("s_nop {count}"),
        None => weaker[at] = format!("/* {} */", sequence[at]),
    }
    Some(weaker)
}

/// A wait that nothing follows yet, or one between two scalar loads of which the second is a `missing-wait`.
fn is_precaution(sequence: &[String]) -> bool {
    let is_removed = |line: &String| line.starts_with("/*");
    let loads =
        |line: &String, register| line.starts_with("s_load_") && line.split(' ').nth(1) == Some(register);
    match sequence {
        [first, wait, second] if is_removed(wait) => loads(first, "s4,") && loads(second, "s10,"),
        _ => sequence.last().is_some_and(is_removed),
    }
}

#[test]
fn the_waits_that_llvm_puts_in_are_needed_and_enough() {
    let folder = tempfile::tempdir().unwrap();
    let (mut report, mut total) = (String::new(), 0);
    // LLVM 19 guards against less than 22 on these.
    let older = ["gfx942:w64", "gfx1100:w64", "gfx1201:w32"].map(|target| (target, 19));
    for (target, llvm) in TARGETS.map(|target| (target, 22)).into_iter().chain(older) {
        let (wrong, waits) = Oracle { target, llvm, folder: folder.path() }.compare();
        wrong.iter().for_each(|line| writeln!(report, "{target}, LLVM {llvm}: {line}").unwrap());
        total += waits;
    }
    println!("{total} waits were taken out");
    assert!(report.is_empty() && total > 1000, "{report}");
}
