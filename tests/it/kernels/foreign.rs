//! Binaries that others built: rocRAND's Philox generator and Triton's output.

use std::path::Path;

use bytemuck::Pod;
use half::f16;

use super::oracle::read_values;
use crate::common::{repository, wavestub};

/// Saves `values` in `folder`, and returns the flag that passes them as a buffer.
pub fn buffer<T: Pod>(folder: &Path, name: &str, values: &[T]) -> String {
    std::fs::write(folder.join(name), bytemuck::cast_slice(values)).unwrap();
    format!("--arg=file:{}", folder.join(name).display())
}

/// Runs a kernel under `--check`, and returns the buffer of argument `output`.
pub fn launch<T: Pod>(code: &Path, flags: &[&str], output: usize) -> Vec<T> {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("out");
    let save = format!("--save={output}={}", saved.display());
    wavestub([&["run", code.to_str().unwrap(), "--batch", "--check", &save], flags].concat()).success();
    read_values(&saved)
}

/// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3" (SC11).
fn philox(mut counter: [u32; 4], mut key: [u32; 2]) -> [u32; 4] {
    for _ in 0..10 {
        let (a, b) = (u64::from(counter[0]) * 0xd251_1f53, u64::from(counter[2]) * 0xcd9e_8d57);
        counter = [
            (b >> 32) as u32 ^ counter[1] ^ key[0],
            b as u32,
            (a >> 32) as u32 ^ counter[3] ^ key[1],
            a as u32,
        ];
        key = [key[0].wrapping_add(0x9e37_79b9), key[1].wrapping_add(0xbb67_ae85)];
    }
    counter
}

#[test]
fn rocrand_gives_the_published_philox_stream() {
    const KERNEL: &str = "_ZN12rocrand_host6detailL15generate_kernelIj20uniform_distributionIjEEEvNS0_27philox4x32_10_device_engineEPT_mT0_";
    // The known answer that Random123 publishes for a zero counter and key.
    assert_eq!(philox([0; 4], [0; 2]), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
    let library = Path::new("/usr/lib/x86_64-linux-gnu/librocrand.so.1");
    for (gpu, key) in [("gfx900", [0, 0]), ("gfx90a", [0xa409_3822, 0x299f_31d0]), ("gfx1030", [7, u32::MAX])]
    {
        // The engine is its counter, its current result, its key, its place in that result, and padding.
        let engine = [&[0; 4][..], &philox([0; 4], key), &key, &[0; 2]].concat();
        let engine = format!("--arg=hex:{}", hex::encode(bytemuck::cast_slice(&engine)));
        let flags = ["--gfx", gpu, "--kernel", KERNEL, "--grid=2", "--block=256", &engine];
        let flags = [&flags[..], &["--arg=zeros:16384", "--arg=u64:4096", "--arg=hex:00"]].concat();
        let stream: Vec<_> = (0..1024).flat_map(|counter| philox([counter, 0, 0, 0], key)).collect();
        assert!(launch::<u32>(library, &flags, 1) == stream, "{gpu}");
    }
}

/// Runs one of `tests/fixtures/triton` on each GPU, and compares its first argument with `right`.
fn triton(kernel: &str, flags: &[&str], right: &[f32], tolerance: f32) {
    for (gpu, block) in [("gfx942", "--block=256"), ("gfx1100", "--block=128"), ("gfx1201", "--block=128")] {
        let code = repository(&format!("tests/fixtures/triton/{kernel}-{gpu}.hsaco"));
        let output = format!("--arg=zeros:{}", size_of_val(right));
        let results = launch::<f32>(&code, &[&[block, &output], flags, &["--arg=zeros:4"; 2]].concat(), 0);
        for (index, (result, right)) in results.iter().zip(right).enumerate() {
            assert!(
                (result - right).abs() <= tolerance * right.abs(),
                "{gpu}: {index} is {result}, not {right}"
            );
        }
    }
}

/// Eighths between -4 and 4, whose products and sums are exact.
fn samples(count: u32, seed: u32) -> Vec<f32> {
    (0..count).map(|index| (philox([index, 0, 0, 0], [seed, 0])[0] % 64) as f32 / 8.0 - 4.0).collect()
}

#[test]
fn triton_adds_vectors() {
    let (folder, x, y) = (tempfile::tempdir().unwrap(), samples(2500, 1), samples(2500, 2));
    let sums: Vec<_> = x.iter().zip(&y).map(|(x, y)| x + y).collect();
    let (x, y) = (buffer(folder.path(), "x", &x), buffer(folder.path(), "y", &y));
    triton("add", &["--grid=3", &x, &y, "--arg=i32:2500"], &sums, 0.0);
}

#[test]
fn triton_computes_softmax() {
    let (folder, x) = (tempfile::tempdir().unwrap(), samples(5 * 389, 3));
    let softmax = |row: &[f32]| -> Vec<f32> {
        let total: f64 = row.iter().map(|&x| f64::from(x).exp()).sum();
        row.iter().map(|&x| (f64::from(x).exp() / total) as f32).collect()
    };
    let right: Vec<_> = x.chunks(389).flat_map(softmax).collect();
    triton(
        "softmax",
        &["--grid=5", "--lds=16", &buffer(folder.path(), "x", &x), "--arg=i32:389"],
        &right,
        2e-6,
    );
}

#[test]
fn triton_multiplies_matrices() {
    const M: usize = 64;
    const N: usize = 128;
    const K: usize = 96;
    let (folder, a, b) =
        (tempfile::tempdir().unwrap(), samples((M * K) as u32, 4), samples((K * N) as u32, 5));
    let product: Vec<f32> =
        (0..M * N).map(|at| (0..K).map(|k| a[at / N * K + k] * b[k * N + at % N]).sum()).collect();
    let [a, b] = [("a", a), ("b", b)].map(|(name, values)| {
        buffer(
            folder.path(),
            name,
            &values.into_iter().map(|value| f16::from_f32(value).to_bits()).collect::<Vec<_>>(),
        )
    });
    let sizes = [N, K].map(|size| format!("--arg=i32:{size}"));
    triton("matmul", &["--grid=1,2", "--lds=8192", &a, &b, &sizes[0], &sizes[1]], &product, 0.0);
}
