//! Shaders under `exec`, against `run` and against lavapipe.
//!
//! The samples are those in WAVESTUB_SAMPLES.

use std::path::Path;
use std::process::Command;

use crate::common::{WAVESTUB, current_radv, repository, run};
use crate::report::{Report, least, least_of_each, seconds};

/// Neither driver keeps compiled shaders from one run to the next.
fn with_driver(name: &str, program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env("VK_ICD_FILENAMES", format!("/usr/share/vulkan/icd.d/{name}_icd.x86_64.json"));
    command.env("MESA_SHADER_CACHE_DISABLE", "true");
    command
}

fn compile_host(source: &Path, output: &Path) {
    let mut cc = Command::new("cc");
    run(cc.arg("-I").arg(repository("examples")).arg(source).arg("-o").arg(output).arg("-lvulkan")).success();
}

fn compile_shader(source: &Path, output: &Path) {
    let mut glslang = Command::new("glslangValidator");
    run(glslang.args(["--target-env", "vulkan1.2"]).arg(source).arg("-o").arg(output)).success();
}

pub fn figures(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let [host, shader, launch] = ["host", "shader.spv", "launch"].map(|name| folder.path().join(name));
    let exec = |flags: &[&str]| {
        let mut command = with_driver("radeon", WAVESTUB);
        command.arg("exec").args(flags).arg("--").args([&host, &shader]);
        command
    };
    compile_host(&repository("benches/figures/programs/long.c"), &host);
    compile_shader(&repository("benches/figures/programs/long.comp"), &shader);
    run(&mut exec(&["--capture", &format!("*={}", launch.display())])).success();
    for (jobs, cores) in [(&["--jobs=1"][..], "one core"), (&[], "every core")] {
        let whole = least(|| run(&mut exec(jobs)).success().trim().parse().unwrap());
        let mut alone = Command::new(WAVESTUB);
        alone.args(["run", "--batch"]).args(jobs).arg(&launch);
        let figure = format!("A long shader under `exec` on {cores}, against its capture under `run`");
        report.ratio(&figure, "s", whole, seconds(|| drop(run(&mut alone).success())), 1.2);
    }

    let Some(samples) = std::env::var_os("WAVESTUB_SAMPLES").map(|path| Path::new(&path).join("vulkan"))
    else {
        return;
    };
    compile_host(&samples.join("host.c"), &host);
    // Most of a short run on Debian's RADV is the driver compiling shaders of its own.
    let (with_current, current_host) = (current_radv().join("run"), folder.path().join("current-host"));
    let mut cc = Command::new(&with_current);
    run(cc.arg("cc").arg(samples.join("host.c")).arg("-o").arg(&current_host).arg("-lvulkan")).success();
    let mut sources = Vec::from_iter(std::fs::read_dir(samples).unwrap().map(|entry| entry.unwrap().path()));
    sources.retain(|path| path.extension().is_some_and(|end| end == "comp"));
    sources.sort();
    for source in sources {
        compile_shader(&source, &shader);
        let mut lavapipe = with_driver("lvp", &host);
        lavapipe.arg(&shader);
        let mut current = with_driver("radeon", &with_current);
        current.args([WAVESTUB, "exec", "--"]).args([&current_host, &shader]);
        let mut commands = [exec(&[]), current, lavapipe];
        let [debian, current, theirs] =
            least_of_each(|| commands.each_mut().map(|command| seconds(|| drop(run(command).success()))));
        let name = source.file_stem().unwrap().display();
        for (driver, ours) in [("Debian's", debian), ("a current", current)] {
            let figure = format!("The Vulkan sample `{name}` on {driver} RADV, against lavapipe");
            report.ratio(&figure, "s", ours, theirs, 3.0);
        }
    }
}
