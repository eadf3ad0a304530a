//! Launches of `kernels.cl`.

use tempfile::TempDir;

use crate::common::{Stub, compile, wavestub};

#[derive(Clone, Copy)]
pub struct Route {
    /// A live back end over the simulated driver.
    pub via: Option<&'static str>,
    pub target: &'static str,
}

impl Route {
    pub const SIMULATOR: Self = Self { via: None, target: "gfx1030" };

    pub fn lanes(self) -> usize {
        if self.target.starts_with("gfx9") { 64 } else { 32 }
    }
}

pub const GROUPS: usize = 2;
pub const BLOCK: usize = 128;

pub struct Launch {
    folder: TempDir,
    kernel: &'static str,
    code: String,
    args: Vec<String>,
    pub waves: usize,
}

impl Launch {
    pub fn new(route: Route, kernel: &'static str, level: &str) -> Self {
        Self::of(route, kernel, level, GROUPS)
    }

    pub fn of(route: Route, kernel: &'static str, level: &str, groups: usize) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let code = compile("tests/it/debugging/kernels.cl", route.target, &["-g", level], folder.path());
        let (bytes, output) = (4 * groups * BLOCK + 4, folder.path().join("out.bin"));
        let flags = format!("--kernel {kernel} --grid {groups} --block {BLOCK} --arg zeros:{bytes}");
        let mut args = vec!["run".into(), code.clone(), "--save".into(), format!("0={}", output.display())];
        args.extend(flags.split(' ').map(String::from));
        args.extend((kernel == "scale").then(|| "--arg=i32:3".into()));
        args.extend(route.via.map(|via| format!("--via={via}")));
        Self { folder, kernel, code, args, waves: groups * BLOCK / route.lanes() }
    }

    pub fn with(mut self, flag: &str) -> Self {
        self.args.push(flag.into());
        self
    }

    pub fn args(&self) -> Vec<&str> {
        self.args.iter().map(String::as_str).collect()
    }

    pub fn code(&self) -> &str {
        &self.code
    }

    pub fn serve(&self) -> Stub {
        Stub::start(&self.args)
    }

    /// The distance from the kernel's entry to its first instruction that starts with `mnemonic`.
    pub fn offset_of(&self, mnemonic: &str) -> u64 {
        let listing = wavestub(["disasm", &self.code]).success();
        let body = listing.lines().skip_while(|line| *line != format!("{}:", self.kernel)).skip(1);
        let mut instructions = body.map_while(|line| line.split_once(": ")).peekable();
        let address = |text: &str| u64::from_str_radix(text.trim().trim_start_matches("0x"), 16).unwrap();
        let entry = address(instructions.peek().unwrap().0);
        address(instructions.find(|(_, text)| text.starts_with(mnemonic)).expect(mnemonic).0) - entry
    }

    /// The instruction at which a wave waits for its workgroup.
    pub fn barrier(&self, route: Route) -> u64 {
        self.offset_of(if route.target.starts_with("gfx12") { "s_barrier_wait" } else { "s_barrier" })
    }

    pub fn output(&self) -> Vec<i32> {
        let bytes = std::fs::read(self.folder.path().join("out.bin")).unwrap();
        bytes.as_chunks().0.iter().copied().map(i32::from_le_bytes).collect()
    }

    /// Asserts that the stub ends well, with what `scale` or `exchange` should have written.
    #[track_caller]
    pub fn assert_right_output(&self, stub: Stub) {
        let (status, log) = stub.finish();
        assert_eq!(status, 0, "{log}");
        let block = BLOCK as i32;
        let right = |i: i32| match self.kernel {
            "scale" => i * if i % 2 == 1 { -3 } else { 3 },
            _ => block - 1 - i % block + 1000 * (i / block),
        };
        let output = self.output();
        assert_eq!(output[..output.len() - 1], Vec::from_iter((0..output.len() as i32 - 1).map(right)));
    }
}

/// The PC of each wave in each `monitor waves` table of a transcript.
pub fn pc_tables(transcript: &str) -> Vec<Vec<u64>> {
    let tables = transcript.split("id  wave").skip(1).map(|table| table.split("waves match").next().unwrap());
    let pc = |row: &str| u64::from_str_radix(row.split(" 0x").nth(1)?.trim(), 16).ok();
    tables.map(|table| table.lines().filter_map(pc).collect()).collect()
}

/// The names of the waves on the lines that hold `marker`, sorted.
pub fn waves_with(transcript: &str, marker: &str) -> Vec<String> {
    let lines = transcript.lines().filter(|line| line.contains(marker));
    let name = |line: &str| Some(line.split_once("AMDGPU Wave ")?.1.split(['"', '\'']).next()?.to_owned());
    let mut names: Vec<_> = lines.filter_map(name).collect();
    names.sort();
    names
}

/// Asserts that these are `count` different waves.
#[track_caller]
pub fn assert_each_once(mut names: Vec<String>, count: usize) {
    assert_eq!(names.len(), count, "{names:?}");
    names.dedup();
    assert_eq!(names.len(), count, "{names:?}");
}
