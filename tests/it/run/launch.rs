//! Correct kernels give the right answers and pass every check, and wrong launches are refused in one line.

use std::process::Command;

use super::{Program, read};
use crate::common;

fn check_shape(program: &Program) {
    let got =
        program.result::<[u32; 7]>("shape", "--grid 2,3,2 --block 9,5,3 --arg zeros:45360 --wave-slots 16");
    let items = (0..6).flat_map(|z| (0..15).flat_map(move |y| (0..18).map(move |x| (x, y, z))));
    let want: Vec<_> = items.map(|(x, y, z)| [x % 9, y % 5, z % 3, x / 9, y / 5, z / 3, 6]).collect();
    assert_eq!(got, want, "{}", program.name);
}

#[test]
fn every_target_launches_and_schedules() {
    for program in Program::builds("kernels.cl") {
        check_shape(&program);

        let values = "--arg zeros:56 --arg i8:-3 --arg i32:-5 --arg u64:0x100000000 --arg f32:0.5 --arg f64:1e300 \
                      --arg hex:feff000007000000";
        assert_eq!(program.result::<f64>("values", values), [-3., -5., 4294967296., 0.5, 1e300, -2., 7.]);

        let locals =
            program.result::<i32>("locals", "--block 128 --arg zeros:512 --arg local:129 --arg local:512");
        assert_eq!(
            locals,
            (0..128).map(|own| 1001 * (127 - own) + 3).collect::<Vec<_>>(),
            "{}",
            program.name
        );

        assert_eq!(program.result::<i32>("relocated", "--block 2 --arg zeros:8"), [22, 11]);
        assert_eq!(
            program.result::<i32>("relay", "--grid 3 --block 128 --arg zeros:12 --arg u32:3"),
            [3, 2, 1]
        );
    }
}

#[test]
fn hip_kernels_get_a_stack_and_dynamic_lds() {
    for (target, level) in [("gfx900", "-O0"), ("gfx942", "-O2"), ("gfx1030", "-O2"), ("gfx1201", "-O0")] {
        let program = Program::new("stack.hip", target, &[level]);
        let numbers =
            program.result::<[i32; 8]>("recurse", "--grid 3 --block 72 --arg zeros:864 --wave-slots 4");
        assert_eq!(numbers, [[0, 1, 1, 2, 3, 5, 8, 13]; 27], "{target}");
        let reversed = program.result::<i32>("reverse", "--block 100 --lds 400 --arg zeros:400");
        assert_eq!(reversed, (0..100).rev().collect::<Vec<_>>(), "{target}");
    }
}

#[test]
fn code_object_versions_3_to_6_launch() {
    for target in ["gfx900", "gfx1100"] {
        check_shape(&Program::new("kernels.cl", target, &["-O1", "-mcode-object-version=6"]));
        let old = Program::new("kernels.cl", target, &["-O1", "-mcode-object-version=4"]);
        check_shape(&old);
        // No clang at hand writes version 3, which launches as 4 does. EI_ABIVERSION is two less than the version.
        let mut elf = read::<u8>(&old.path);
        elf[8] = 1;
        std::fs::write(&old.path, elf).unwrap();
        check_shape(&old);
    }
}

#[test]
fn preloaded_arguments_arrive_in_sgprs() {
    let program = Program::new("kernels.cl", "gfx942", &["-O2", "-mllvm", "-amdgpu-kernarg-preload-count=2"]);
    assert_eq!(program.result::<i32>("patient", "--block 1 --arg zeros:8 --arg u32:77"), [77, 0]);
}

#[test]
fn printf_reaches_standard_output() {
    let printed = Program::new("print.cl", "gfx1030", &["-O2", "-g0"])
        .batch("greet", "--check --block 2 --arg f32:3")
        .success();
    assert_eq!(printed, "row -1: 1.50 3,-4\nrow 0: 1.50 3,-4\n");
}

#[test]
fn a_long_wait_is_no_deadlock() {
    let program = Program::new("kernels.cl", "gfx1030", &["-O2"]);
    assert_eq!(program.result::<i32>("patient", "--block 1 --arg zeros:8 --arg u32:30000"), [30000, 0]);
}

#[test]
fn npy_files_keep_their_type_and_inputs_stay_as_they_were() {
    let program = Program::new("kernels.cl", "gfx1030", &["-O2"]);
    let header = format!("{:117}\n", "{'descr': '<i4', 'fortran_order': False, 'shape': (2, 2), }");
    let npy = |values: [i32; 4]| {
        [b"\x93NUMPY\x01\0\x76\0", header.as_bytes(), bytemuck::bytes_of(&values)].concat()
    };
    let [input, output, raw] = ["in.npy", "out.npy", "out.bin"].map(|name| program.file(name));
    std::fs::write(&input, npy([1, 2, 3, -4])).unwrap();
    program
        .batch("twice", &format!("--block 4 --arg file:{input} --save 0={output} --save 0={raw}"))
        .success();
    assert_eq!(read::<u8>(&input), npy([1, 2, 3, -4]));
    assert_eq!(read::<u8>(&output), npy([2, 4, 6, -8]));
    assert_eq!(read::<i32>(&raw), [2, 4, 6, -8]);
}

#[test]
fn buffers_are_saved_when_the_kernel_ends_under_a_debugger() {
    let program = Program::new("kernels.cl", "gfx900", &["-O2"]);
    let flags = format!("--block 2 --arg zeros:8 --save 0={}", program.file("out"));
    common::Stub::start(program.command("relocated", &flags)).gdb(&["continue"]);
    assert_eq!(read::<i32>(program.file("out")), [22, 11]);
}

#[test]
fn a_wrong_launch_gets_one_line() {
    let program = Program::new("kernels.cl", "gfx1030", &["-O2", "-cl-kernel-arg-info"]);
    let cut = program.file("cut.npy");
    std::fs::write(&cut, super::arrays::npy("'<i4'", false, "(9,)", b"1234")).unwrap();
    for (kernel, flags, remedy) in [
        ("twice", "", "takes 1 argument, not 0: pass --arg file:PATH|zeros:BYTES"),
        ("relay", "--arg zeros:4 --arg u64:1", "argument 1 (groups) does not fit: pass --arg u32:VALUE"),
        ("locals", "--arg zeros:4 --arg u32:1 --arg local:4", "pass --arg local:BYTES"),
        ("twice", "--arg 5", "write KIND:VALUE"),
        ("relay", "--arg zeros:4 --arg u32:-1", "write one from 0 to 4294967295"),
        ("twice", "--arg file:/no/such/file", "check the path"),
        ("twice", &format!("--arg file:{cut}"), "cut short"),
        ("twice", "--arg zeros:33G", "the limit is 32 GiB"),
        ("twice", "--arg zeros:4 --block 32,32", "allows 256 work-items in a workgroup, not 1024"),
        ("twice", "--arg zeros:4 --grid 4294967295", "lower --grid"),
        ("twice", "--arg zeros:4 --grid 65536,65536,65536", "lower --grid"),
        ("twice", "--arg zeros:4 --block 256 --wave-slots 7", "raise --wave-slots"),
        ("twice", "--arg zeros:4 --lds 65537", "lower --lds"),
        ("relay", "--arg zeros:4 --arg u32:1 --save 1=x", "argument 1 is not a buffer"),
        ("twice", "--arg zeros:4 --save 0=/no/such/file", "writable directory"),
        ("twice", &format!("--arg zeros:4 --save 0={}", program.path), "in use for something else"),
    ] {
        let outcome = program.batch(kernel, flags);
        assert_eq!((outcome.status, outcome.stderr.lines().count()), (2, 1), "{flags}: {outcome:?}");
        assert!(outcome.stderr.contains(remedy), "{flags}: {outcome:?}");
    }
    let old = Program::new("waits.cl", "gfx803", &["-O2"]).batch("waits", "--arg zeros:4");
    assert!(old.status == 2 && old.stderr.contains("cannot run gfx803"), "{old:?}");
}

#[test]
fn the_trap_handler_is_what_its_source_assembles_to() {
    let assembled = common::run(&mut Command::new(common::repository("scripts/gen-trap-handler"))).success();
    assert_eq!(assembled, std::fs::read_to_string(common::repository("regdb/trap_handler.json")).unwrap());
}
