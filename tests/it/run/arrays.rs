//! An array reaches the kernel with the values that it holds, or is refused with the remedy.

use std::io::Write;
use std::process::Command;

use bytemuck::cast_slice;

use super::{Program, read};
use crate::common::{self, Outcome, WAVESTUB};

pub fn npy(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}");
    [b"\x93NUMPY\x01\0\x76\0", format!("{header:117}\n").as_bytes(), data].concat()
}

fn npz(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Writes `bytes` to the file `name`, and runs a launch from Bash in that folder.
fn launch(program: &Program, name: &str, bytes: &[u8], flags: &str) -> Outcome {
    std::fs::write(program.file(name), bytes).unwrap();
    let script = format!("{WAVESTUB} run {} --batch {flags}", program.path);
    common::run(Command::new("bash").args(["-c", &script]).current_dir(&program.folder))
}

#[test]
fn every_form_of_an_array_gives_the_same_values() {
    let program = Program::new("kernels.cl", "gfx1030", &["-O2"]);
    let values = Vec::from_iter(0..24i32);
    let shaped = |descr, fortran, values: &[i32]| npy(descr, fortran, "(2, 3, 1, 4)", cast_slice(values));
    let by_column = Vec::from_iter((0..24).map(|at| at % 2 * 12 + at / 2 % 3 * 4 + at / 6));
    let swapped = |values: &[i32]| Vec::from_iter(values.iter().map(|value| value.swap_bytes()));
    let (plain, other) = (shaped("'<i4'", false, &values), shaped("'<i4'", false, &by_column));
    let doubled = shaped("'<i4'", false, &Vec::from_iter(values.iter().map(|value| 2 * value)));
    for (name, bytes, spec) in [
        ("in.npy", &shaped("'<i4'", true, &by_column), "in.npy"),
        ("in.npy", &shaped("'>i4'", false, &swapped(&values)), "in.npy"),
        ("in.npy", &shaped("'>i4'", true, &swapped(&by_column)), "in.npy"),
        ("in.npy", &[&plain[..], &other].concat(), "in.npy"),
        ("nameless", &plain, "nameless"),
        ("in.npy", &plain, "<(cat in.npy)"),
        ("in.npy", &plain, "<(xz < in.npy)"),
        ("in.npy", &plain, "<(pzstd -qc in.npy)"),
        ("in.npy", &plain, "- < in.npy"),
        ("in.npz", &npz(&[("arr_0.npy", &plain)]), "<(cat in.npz)"),
        ("in.npz", &npz(&[("x.npy", &other), ("y.npy", &plain)]), "in.npz:y"),
    ] {
        launch(
            &program,
            name,
            bytes,
            &format!("--kernel twice --block 24 --save 0=out.npy --arg file:{spec}"),
        )
        .success();
        assert_eq!(read::<u8>(program.file("out.npy")), doubled, "{spec}");
    }
    for (spec, first) in [("file:<(gzip < in)", 0x0202_0202), ("raw:<(gzip < in)", 0x0011_163e)] {
        launch(&program, "in", &[1; 4], &format!("--kernel twice --block 1 --save 0=out --arg {spec}"))
            .success();
        assert_eq!(read::<u8>(program.file("out"))[..4], i32::to_le_bytes(first));
    }
    let mut records = npy("[('?', '<i4'), ('', '|V4')]", false, "(1,)", &[0; 8]);
    records[23] = 0xe9; // An accented name, in Latin-1.
    launch(&program, "in.npy", &records, "--kernel twice --block 1 --arg file:in.npy --save 0=out.npy")
        .success();
    assert_eq!(read::<u8>(program.file("out.npy")), records);
    // What one run saves as bytes, the next reads as its own type.
    for spec in ["zeros:8", "file:bytes.npy"] {
        launch(&program, "in", &[], &format!("--kernel twice --block 2 --save 0=bytes.npy --arg {spec}"))
            .success();
    }
}

#[test]
fn what_is_no_usable_array_is_refused() {
    let program = Program::new("kernels.cl", "gfx1030", &["-O2"]);
    let one = npy("'<i4'", false, "(1,)", &[0; 4]);
    for (name, bytes, remedy) in [
        ("in.npy", npy("'|O'", false, "(1,)", b"pickle"), "Python objects"),
        ("in.npy", npy("[('a', '>i4')]", false, "(1,)", &[0; 4]), "newbyteorder"),
        ("in.npy", npy("'<i4'", false, "(4294967296, 4294967296)", &[]), "header is damaged"),
        ("in.npy", npy(&"[".repeat(60), false, "()", &[]), "header is damaged"),
        ("in.npy", vec![0; 200], "raw:PATH"),
        ("in.npz", npz(&[("x.npy", &one), ("y.npy", &one)]), "x, y: choose one"),
        ("in.npz", npz(&[("x.npy", &one)])[..99].into(), "cannot be read"),
        ("weights.pt", npz(&[("archive/data.pkl", &one)]), "numpy.save"),
        ("weights", b"\x02\0\0\0\0\0\0\0{\"x\":".into(), "safetensors"),
    ] {
        let outcome = launch(&program, name, &bytes, &format!("--kernel twice --arg file:{name}"));
        assert!(outcome.status == 2 && outcome.stderr.contains(remedy), "{remedy}: {outcome:?}");
    }
}

#[test]
fn a_type_that_differs_from_the_kernels_is_refused() {
    let opencl = Program::new("kernels.cl", "gfx1030", &["-O2", "-g0"]);
    let symbols = Program::new("typed.hip", "gfx1030", &["-O2", "-g0"]);
    let dwarf = Program::new("typed.hip", "gfx1030", &["-O2"]);
    for (program, flags, wanted, fitting, others) in [
        (&opencl, "twice", "int32", &["<i4", "<u4"][..], &["<i8", "<f4", "|u1"][..]),
        (&symbols, "'scale<float>' NEXT f32:1", "float32", &["<f4", "<c8"], &["<f8", "<i4", "<f2", "|V4"]),
        (&symbols, "'scale<short>' NEXT i16:1", "int16", &["<i2"], &["<f2", "|b1"]),
        (&dwarf, "plain", "float64", &["<f8"], &["<i8", "<f4"]),
    ] {
        let (kernel, rest) =
            flags.split_once(" NEXT ").map_or((flags, String::new()), |(a, b)| (a, format!("--arg {b}")));
        let flags = format!("--block 1 --kernel {kernel} --arg file:in.npy {rest}");
        let pass =
            |descr| launch(program, "in.npy", &npy(&format!("'{descr}'"), false, "(1,)", &[0; 8]), &flags);
        fitting.iter().for_each(|descr| drop(pass(descr).success()));
        for outcome in others.iter().map(pass) {
            assert!(
                outcome.status == 2 && outcome.stderr.contains(&format!("astype(numpy.{wanted})")),
                "{outcome:?}"
            );
        }
    }
    for (program, kernel, number, remedy) in
        [(&symbols, "scale<float>", "i32:2", "f32:"), (&opencl, "relay", "f32:2", "u32:")]
    {
        let outcome = program.batch(kernel, &format!("--arg zeros:4K --arg {number}"));
        assert!(outcome.status == 2 && outcome.stderr.contains(remedy), "{outcome:?}");
    }
}
