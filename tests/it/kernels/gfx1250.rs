//! gfx1250's own instructions, as clang 22 emits them. So LLVM lays out the buffer descriptors, and not we.

use super::foreign::{buffer, launch};

fn rows(kernel: &str, count: usize, arguments: &[&str]) -> Vec<Vec<u32>> {
    let folder = tempfile::tempdir().unwrap();
    let code = crate::common::compile("tests/it/kernels/gfx1250.cl", "gfx1250", &["-O2"], folder.path());
    let out = format!("--arg=zeros:{}", 128 * count);
    let values: Vec<u32> = launch(code.as_ref(), &[&["--kernel", kernel, &out], arguments].concat(), 0);
    values.chunks(32).map(<[_]>::to_vec).collect()
}

fn row(value: impl Fn(u32) -> u32) -> Vec<u32> {
    (0..32).map(value).collect()
}

#[test]
fn a_buffer_ends_where_its_descriptor_says() {
    let folder = tempfile::tempdir().unwrap();
    let input = buffer(folder.path(), "in", &Vec::from_iter(1..=128u32));
    let within = |dword: u32| if dword < 50 { dword + 1 } else { 0 };
    // Lane 12 has two dwords in range, of which an access that crosses the end keeps one.
    let wanted = [
        row(|lane| within(2 * lane)),
        row(|lane| if lane % 2 == 1 { 0 } else { within(lane + 25) }),
        row(|lane| within(4 * lane)),
        row(|lane| if lane < 12 { 12 * lane + 9 } else { 0 }),
        row(|lane| if lane < 10 { 7 } else { 0 }),
    ];
    assert_eq!(rows("buffers", 5, &[&input, "--arg=u64:200"]), wanted);
}

#[test]
fn lanes_are_permuted_within_groups() {
    let wanted = [
        row(|lane| lane / 8 * 8 + 3),
        row(|lane| if lane % 8 < 3 { lane } else { lane - 3 }),
        row(|lane| if lane % 8 > 4 { lane } else { lane + 3 }),
        row(|lane| lane ^ 3),
        row(|lane| 4 * (lane / 8 * 8 + (lane + 3) % 8)),
    ];
    assert_eq!(rows("lanes", 5, &["--arg=u32:3", "--arg=u32:8"]), wanted);
}

#[test]
fn small_numbers_are_looked_up_packed_and_converted() {
    let looked_up = [0xfdb9_7531, 0x5400_0000, 0x8899_aabb];
    let packed = [0x83e7, 0xf3f0];
    // -3; 1 and 448; -1.25 and infinity; 1 and -3; two ties, which go to the even neighbour.
    let converted = [0xc200, 0x5f00_3c00, 0x7c00_bd00, 0xc438, 0x3e3c];
    let found = Vec::from_iter(rows("bytes", 10, &["--arg=u32:0"]).iter().map(|row| row[5]));
    assert_eq!(found, [&looked_up[..], &packed, &converted].concat());
}
