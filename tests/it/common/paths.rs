//! Where the binary, the repository and the samples are.

use std::path::{Path, PathBuf};

pub const WAVESTUB: &str = env!("CARGO_BIN_EXE_wavestub");

/// `scripts/with-lldb-22` names another.
pub fn lldb_program() -> String {
    std::env::var("WAVESTUB_TEST_LLDB").unwrap_or("lldb-19".into())
}

/// A file of this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The folder that `scripts/current-radv` fills. Tests that use it are `#[ignore]`d too.
pub fn current_radv() -> PathBuf {
    let output = std::process::Command::new(repository("scripts/current-radv")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// A real sample. Tests that use one are `#[ignore]`d, and `.ci/run` includes them.
pub fn sample(path: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("WAVESTUB_SAMPLES").expect("WAVESTUB_SAMPLES names the samples' folder"))
        .join(path)
}
