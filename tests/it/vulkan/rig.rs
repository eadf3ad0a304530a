//! `scenes.c` and its shaders, built once for each driver.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

use crate::common::{WAVESTUB, current_radv, gdb_flags, repository, run, transcript};

pub struct Driver {
    /// The words that start a command with this driver.
    prefix: Vec<String>,
    /// Holds the program and its shaders.
    folder: PathBuf,
}

pub static DEBIAN: LazyLock<Driver> = LazyLock::new(|| {
    Driver::new("debian", &["env", "VK_ICD_FILENAMES=/usr/share/vulkan/icd.d/radeon_icd.x86_64.json"])
});
pub static CURRENT: LazyLock<Driver> =
    LazyLock::new(|| Driver::new("current", &[current_radv().join("run").to_str().unwrap()]));

impl Driver {
    fn new(name: &str, prefix: &[&str]) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("vulkan-{name}"));
        std::fs::create_dir_all(&folder).unwrap();
        let driver = Self { prefix: prefix.iter().map(|&word| word.into()).collect(), folder };
        let mut cc = driver.command("cc");
        cc.args(["-g", "-o", "scenes", "-I"])
            .args([repository("examples"), repository("tests/it/vulkan/scenes.c")]);
        run(cc.arg("-lvulkan")).success();
        for source in
            ["add.comp", "bytes.comp", "chase.comp", "mix.comp", "sort.comp", "texels.comp", "point.vert"]
        {
            driver.compile(source, &["-g", "-DLENGTH=300"], &Path::new(source).with_extension("spv"));
        }
        driver.compile("sort.comp", &["-g", "-DLENGTH=900"], Path::new("long_sort.spv"));
        driver
    }

    pub fn compile(&self, source: &str, flags: &[&str], output: &Path) {
        let mut glslang = self.command("glslangValidator");
        glslang.args(["--target-env", "vulkan1.2"]).args(flags).arg(shader(source)).arg("-o").arg(output);
        run(&mut glslang).success();
    }

    /// With no core file from a driver that aborts.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("prlimit");
        command
            .arg("--core=0")
            .args(&self.prefix)
            .arg(program)
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        command.env("MESA_SHADER_CACHE_DISABLE", "true");
        command
    }

    /// `exec`, up to its program.
    pub fn exec(&self, flags: &[impl AsRef<OsStr>]) -> Command {
        let mut command = self.command(WAVESTUB);
        command.arg("exec").args(flags).arg("--");
        command
    }

    pub fn play(&self, flags: &[impl AsRef<OsStr>], scenes: &str) -> Command {
        let mut command = self.exec(flags);
        command.arg(self.folder.join("scenes")).args(scenes.split(' '));
        command
    }

    pub fn gdb(&self, scene: &str, commands: &[&str]) -> String {
        transcript(&mut self.play(&gdb_flags(commands), scene))
    }
}

fn shader(name: &str) -> PathBuf {
    repository("tests/it/vulkan/shaders").join(name)
}

/// `FILE:LINE` of the line of a shader that ends with this comment.
pub fn line(file: &str, mark: &str) -> String {
    let text = std::fs::read_to_string(shader(file)).unwrap();
    format!("{file}:{}", text.lines().position(|line| line.ends_with(&format!("// {mark}"))).unwrap() + 1)
}
