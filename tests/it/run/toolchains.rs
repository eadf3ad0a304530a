//! What compilers ask of a launch: Triton's side files, generic targets, templates and HIP's `printf`.

use serde_json::json;

use super::{Program, read};
use crate::common::{self, assert_in_order, repository, wavestub};

/// With the keys that matter as Triton 3.9 spells them, among some that do not.
fn triton_json() -> serde_json::Value {
    json!({
        "target": {"backend": "hip", "arch": "gfx1100", "warp_size": 32}, "num_warps": 4, "num_ctas": 1,
        "arch": "gfx1100", "warp_size": 32, "triton_version": "3.9.0", "tensordesc_meta": [], "shared": 512,
        "global_scratch_size": 4096, "global_scratch_align": 1, "profile_scratch_size": 0, "name": "mirror"
    })
}

#[track_caller]
fn refused(program: &Program, kernel: &str, flags: &str, remedy: &str) {
    let outcome = program.batch(kernel, flags);
    assert!(outcome.status == 2 && outcome.stderr.contains(remedy), "{kernel} {flags}: {outcome:?}");
}

#[test]
fn a_triton_kernel_is_launched_as_its_json_file_says() {
    let program = Program::new("typed.hip", "gfx1100", &["-O2"]);
    let mirrored = Vec::from_iter((1000..1128).rev());
    for json in [program.path.replace(".hsaco", ".json"), program.file("mirror.json")] {
        std::fs::write(&json, triton_json().to_string()).unwrap();
        for flags in ["", "--block 128 --lds 512 --arg zeros:12K --arg u64:0"] {
            assert_eq!(
                program.result::<i32>("mirror", &format!("--grid 3 --arg zeros:512 {flags}")),
                mirrored
            );
        }
        std::fs::remove_file(json).unwrap();
    }

    std::fs::write(program.file("mirror.json"), triton_json().to_string()).unwrap();
    refused(&program, "mirror", "--arg zeros:512 --block 32", "leave out --block");
    refused(&program, "mirror", "--arg zeros:512 --lds 4", "leave out --lds");
    refused(&program, "mirror", "", "takes 1 argument, not 0");
    let ttir =
        "  tt.func public @mirror(%out: !tt.ptr<i32> {tt.divisibility = 16 : i32} loc(\"out\"(#loc))) {";
    std::fs::write(program.file("mirror.ttir"), ttir).unwrap();
    std::fs::write(program.file("in.npy"), super::arrays::npy("'<i8'", false, "(64,)", &[0; 512])).unwrap();
    refused(&program, "mirror", &format!("--arg file:{}", program.file("in.npy")), "astype(numpy.int32)");
    for stale in [triton_json().to_string().replace("gfx1100", "gfx942"), "{\"num_warps\": 4, ".into()] {
        std::fs::write(program.file("mirror.json"), stale).unwrap();
        refused(&program, "mirror", "--arg zeros:512", "copy both files");
    }
}

#[test]
fn a_template_goes_by_its_first_arguments() {
    let program = Program::new("typed.hip", "gfx942", &["-O2"]);
    for name in ["scale<float>", "scale<float,2>"] {
        assert_eq!(program.result::<f32>(name, "--block 1 --arg zeros:4 --arg f32:1.5"), [1.5]);
    }
    for name in ["scale<double>", "scale<float,3>", "scale<floa>", "cale<float>"] {
        refused(&program, name, "", "has no kernel");
    }
    refused(&program, "scale", "", "2 kernels fit");
}

#[test]
fn generic_code_runs_on_the_gpus_that_it_covers() {
    let folder = tempfile::tempdir().unwrap();
    let [object, saved] =
        ["generic.hsaco", "saved"].map(|name| folder.path().join(name).display().to_string());
    for (generic, covered, other) in [
        ("gfx9-generic", "gfx906", "gfx908"),
        ("gfx9-4-generic", "gfx950", "gfx90a"),
        ("gfx11-generic", "gfx1151", "gfx1200"),
    ] {
        let flags = ["-O2", "-mcode-object-version=6"];
        common::compile_with(
            "clang-22",
            &repository("tests/it/run/kernels.cl"),
            generic,
            &flags,
            object.as_ref(),
        );
        let save = format!("--save=0={saved}");
        let launch =
            ["run", &object, "--kernel=relocated", "--block=2", "--arg=zeros:8", &save, "--batch", "--gfx"];
        wavestub([&launch[..], &[covered]].concat()).success();
        assert_eq!(read::<i32>(&saved), [22, 11]);
        assert_in_order(&wavestub([&launch[..], &[other]].concat()).stderr, &["no code for", other]);
        assert!(wavestub(["disasm", &object, "--gfx", covered]).success().contains("s_endpgm"));
    }
}

#[test]
fn a_required_size_of_zeros_is_none() {
    let program = Program::new("kernels.cl", "gfx1030", &["-O2", "-g0", "-S"]);
    let (source, key) = (program.file("zeros.s"), "    .sgpr_count:");
    let text = std::fs::read_to_string(&program.path).unwrap();
    std::fs::write(&source, text.replace(key, &format!("    .reqd_workgroup_size: [0, 0, 0]\n{key}")))
        .unwrap();
    common::compile_with("clang-19", source.as_ref(), "gfx1030", &[], program.path.as_ref());
    for flags in ["--block 2 --arg zeros:8", "--arg zeros:128"] {
        program.batch("twice", flags).success();
    }
}

#[test]
fn hip_prints_through_the_buffer() {
    let program = Program::new("print.hip", "gfx942", &["-O1", "-mprintf-kind=buffered"]);
    assert_eq!(
        program.batch("greet", "--block 1 --arg i32:-6 --arg f32:2.5").success(),
        "-6: 4294967290, -6597069766656 -6||8 letter|four     |c 2.50%\\n\n  -6|2.5|less  |\nchosen -6\n"
    );
}

#[test]
fn a_failed_save_does_not_lose_what_was_printed() {
    let program = Program::new("print.hip", "gfx942", &["-O1", "-mprintf-kind=buffered"]);
    let outcome = program.batch("hello", "--block 1 --arg zeros:4 --save 0=/dev/full");
    assert_eq!((outcome.status, outcome.stdout.as_str()), (3, "hello\n"));
}

#[test]
fn an_object_of_bitcode_needs_linking() {
    let program = Program::new("typed.hip", "gfx942", &["-fgpu-rdc", "-c"]);
    refused(&program, "plain", "", "link it");
}

#[test]
fn forgotten_dynamic_lds_is_a_fault() {
    for (target, level) in [("gfx942", "-O2"), ("gfx1100", "-O0")] {
        let program = Program::new("typed.hip", target, &[level]);
        let launch = "--block 128 --arg zeros:512 --arg zeros:4K --arg u64:0";
        program.fails("mirror", launch, &["local#0x0", "--lds BYTES"]);
        program.batch("mirror", &format!("{launch} --lds 0")).success();
        program.fails(
            "both",
            "--block 1 --arg zeros:4",
            &["local#0x800", "--lds BYTES", &program.line("dynamic[0] =")],
        );
        assert_eq!(program.result::<i32>("both", "--block 1 --arg zeros:4 --lds 4"), [3]);
    }
}
