//! `tile`, on matrices whose every element is known.

use super::{Program, read};
use crate::common::{Stub, assert_in_order, offset_in, scripted_gdb};

/// The pixels of a picture, and its width.
pub fn pixels(path: &str) -> (Vec<[u8; 3]>, usize) {
    let mut reader =
        png::Decoder::new(std::io::Cursor::new(std::fs::read(path).unwrap())).read_info().unwrap();
    let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
    let width = reader.next_frame(&mut bytes).unwrap().width as usize;
    (bytes.as_chunks().0.to_vec(), width)
}

/// The elements of a 16 by 16 array of a NumPy type.
fn array(path: &str, descr: &str) -> Vec<f32> {
    let file = npyz::NpyFile::new(std::fs::File::open(path).unwrap()).unwrap();
    assert_eq!((file.dtype().descr(), file.shape()), (format!("'{descr}'"), &[16, 16][..]));
    match descr {
        "<f2" => {
            read::<u16>(path).into_iter().skip(64).map(|bits| half::f16::from_bits(bits).into()).collect()
        }
        _ => file.into_vec().unwrap(),
    }
}

fn matrix(element: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    (0..256).map(|at| element(at / 16, at % 16)).collect()
}

#[test]
fn the_operands_of_a_product_are_the_kernels_matrices() {
    let (a, b) = (matrix(|i, k| (16 * i + k) as f32), matrix(|k, j| k as f32 - 2.0 * j as f32));
    let c = matrix(|i, j| (100 * i + j) as f32);
    let d = matrix(|i, j| c[16 * i + j] + (0..16).map(|k| a[16 * i + k] * b[16 * k + j]).sum::<f32>());
    for (target, mnemonic) in
        [("gfx90a", "v_mfma"), ("gfx942", "v_mfma"), ("gfx1100", "v_wmma"), ("gfx1201", "v_wmma")]
    {
        let program = Program::new("origins.cl", target, &["-O2"]);
        let flags = format!("--arg zeros:1024 --arg f32:41 --save-dir {}", program.file(""));
        let stop = format!("break *product+{}", offset_in(&program.path, "product", mnemonic));
        let save =
            |prefix: &str| ["a", "b", "c", "d"].map(|name| format!("tile {name} --save {prefix}{name}.npy"));
        let commands = [
            &[stop, "continue".into(), "tile".into(), "monitor save saved".into()][..],
            &save("next-"),
            &["stepi 3".into()],
            &save("last-"),
        ]
        .concat();
        let text = scripted_gdb(
            &program.command("product", &flags),
            &Vec::from_iter(commands.iter().map(String::as_str)),
        );
        assert_in_order(
            &text,
            &[
                "is about to run",
                "A, 16x16 f16",
                " 1:  16  17  18",
                "B, 16x16",
                "C,",
                "D, 16x16 f32",
                "ran last",
            ],
        );
        let dump = Stub::start(["dump", &program.file("saved"), "--save-dir", &program.file("")]);
        dump.gdb(&save("dump-").map(|command| format!("monitor {command}")).each_ref().map(String::as_str));
        for prefix in ["next-", "last-", "dump-"] {
            for (name, descr, expected) in
                [("a", "<f2", &a), ("b", "<f2", &b), ("c", "<f4", &c), ("d", "<f4", &d)]
            {
                assert_eq!(
                    &array(&program.file(&format!("{prefix}{name}.npy")), descr),
                    expected,
                    "{target} {prefix}{name}"
                );
            }
        }
    }
}

#[test]
fn a_nan_is_drawn_and_is_followed_through_a_product() {
    for target in ["gfx942", "gfx1100"] {
        let program = Program::new("origins.cl", target, &["-O2"]);
        let flags = format!("--arg zeros:1024 --arg f32:nan --save-dir {}", program.file(""));
        let commands = [
            "break kernel_end",
            "continue",
            "tile f32 0x102000000000 16x16 --save d.png",
            "origin 0x102000000000 + 4 * 37",
            "tile f32 0x102000000000 16x16 --save d.png",
            "tile f32 0x102000000000 2x2 --save d.txt",
            "tile f32 0x102000000000 2x2 2000",
            "tile f32 0x102000000000 99999x99999",
            "tile f31 0 2x2",
        ];
        let text = scripted_gdb(&program.command("product", &flags), &commands);
        let refusals = [
            "exists already",
            "NAME.npy or NAME.png",
            "row 1 reaches",
            "1 to 4194304 elements",
            "`f31` is no type",
        ];
        let origin = [
            "NaN is magenta",
            "passed on from v",
            ".h of lane",
            "ma_f32_16x16x16",
            "v_cvt_f16_f32",
            "when the run began",
        ];
        assert_in_order(&text, &[&origin[..], &refusals].concat());
        let (pixels, width) = pixels(&program.file("d.png"));
        let is_marked =
            matrix(|row, column| (pixels[(row * width + column) * (width / 16)] == [255, 0, 255]).into());
        assert_eq!(is_marked, matrix(|row, _| (row == 2).into()));
    }
}

#[test]
fn lds_is_shown_with_a_shape_and_a_stride() {
    let program = Program::new("origins.cl", "gfx1030", &["-O0"]);
    let stop = format!("break {}", program.line("// RESULT"));
    let commands = [&*stop, "continue", "monitor tile i32 local#8 2x3 16", "tile u16 ring + 1 1x2"];
    let text = scripted_gdb(
        &program.command("relay", "--block 128 --arg zeros:512 --arg zeros:512 --arg i32:1"),
        &commands,
    );
    assert_in_order(
        &text,
        &["local#8, 2x3 i32:", " 0: 1002 1003 1004\n 1: 1018 1019 1020\n", "1x2 u16", "0: 1001   0\n"],
    );
}
