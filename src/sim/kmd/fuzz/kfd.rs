//! KFD's ioctls, and the packets of its queues.

use std::time::Duration;

use bytemuck::{Pod, bytes_of};

use super::program::{BUFFER, Flat, config, topology};
use crate::model::Address;
use crate::sim::kmd::Driver;
use crate::sim::kmd::uapi::{self, Allocate, CreateQueue, Map};

const PID: i32 = 1;
const ARGUMENT_BYTES: usize = size_of::<CreateQueue>();
/// The ring is the buffer's first page, and its `amd_queue_t` is on the second.
const RING_BYTES: u32 = 4096;
const WRITE_POINTER: u64 = BUFFER + RING_BYTES as u64 + 0x38;
const READ_POINTER: u64 = BUFFER + RING_BYTES as u64 + 0x80;

fn gpu_id() -> u32 {
    topology().gpu_ids().next().expect("there is a GPU")
}

fn request(number: u8) -> u32 {
    u32::from_le_bytes([number, b'K', 0, 0])
}

fn call<T: Pod>(driver: &mut Driver, number: u8, mut argument: T) -> T {
    let result = driver.ioctl(PID, request(number), bytemuck::bytes_of_mut(&mut argument), Duration::ZERO);
    assert!(result.expect("the call is sound").is_ready());
    argument
}

/// With one process, which has mapped `BUFFER` and has the GPU's id at address 0, before `memory`.
fn driver(memory: &[u8]) -> Driver {
    let mut driver = Driver::new(topology(), config());
    driver.open(PID, || Ok(Flat::client([bytes_of(&gpu_id()), memory].concat()))).expect("there is memory");
    let flags = uapi::MEMORY_GTT | uapi::MEMORY_WRITABLE | uapi::MEMORY_EXECUTABLE;
    let buffer = Allocate { va_addr: BUFFER, size: BUFFER, gpu_id: gpu_id(), flags, ..Allocate::default() };
    let handle = call(&mut driver, uapi::ALLOC_MEMORY_OF_GPU, buffer).handle;
    call(&mut driver, uapi::MAP_MEMORY_TO_GPU, Map { handle, n_devices: 1, ..Map::default() });
    driver
}

/// Returns whether it came to rest.
fn run(driver: &mut Driver) -> bool {
    (0..8).any(|_| !driver.run(256))
}

/// Ioctls, each a number in a dword and then its argument. The same bytes are the process's memory.
pub fn ioctls(bytes: &[u8]) {
    let mut driver = driver(bytes);
    for call in bytes.chunks_exact(4 + ARGUMENT_BYTES) {
        let _ = driver.ioctl(PID, request(call[0]), &mut call[4..].to_vec(), Duration::ZERO);
        run(&mut driver);
    }
}

/// Eight AQL packets, and after them whatever they point to.
pub fn aql(bytes: &[u8]) {
    run(&mut submit(uapi::QUEUE_AQL, bytes, 8));
}

pub fn sdma(bytes: &[u8]) {
    run(&mut submit(uapi::QUEUE_SDMA, bytes, bytes.len() as u64));
}

/// `bytes` start the buffer.
fn submit(queue_type: u32, bytes: &[u8], write_pointer: u64) -> Driver {
    let mut driver = driver(&[]);
    let queue = CreateQueue {
        ring_base_address: BUFFER,
        ring_size: RING_BYTES,
        write_pointer_address: WRITE_POINTER,
        read_pointer_address: READ_POINTER,
        gpu_id: gpu_id(),
        queue_type,
        queue_percentage: 100,
        ..CreateQueue::default()
    };
    call(&mut driver, uapi::CREATE_QUEUE, queue);
    let device = &mut driver.processes.get_mut(&PID).expect("it is open").device;
    let bytes = &bytes[..bytes.len().min(BUFFER as usize)];
    for (address, bytes) in
        [(BUFFER, bytes), (READ_POINTER, &[0; 8]), (WRITE_POINTER, bytes_of(&write_pointer))]
    {
        device.write(Address::global(address), bytes).expect("it is mapped");
    }
    driver
}

#[cfg(test)]
mod tests {
    use bytemuck::cast_slice;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::sim::kmd::fuzz::program::word;

    /// A copy of `rows` rows of `width` bytes, which lie `pitch` apart at the destination.
    fn window(width: u32, rows: u32, pitch: u32) -> Driver {
        let pitch = (pitch - 1) << topology().asic.sdma_pitch_shift;
        let packet =
            [0x401, 0x1_2000, 0, 0, 0, 0, 0x1_4000, 0, 0, pitch, 0, (rows - 1) << 16 | (width - 1), 0];
        submit(uapi::QUEUE_SDMA, cast_slice(&packet), size_of_val(&packet) as u64)
    }

    #[test]
    fn a_copy_to_rows_that_overlap_is_refused() {
        for (rows, pitch, is_refused) in [(4, 16, false), (4, 15, true), (1, 1, false)] {
            let mut driver = window(16, rows, pitch);
            assert!(run(&mut driver));
            assert_eq!(!driver.processes[&PID].reports.is_empty(), is_refused, "{rows} rows, {pitch} apart");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(14), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_ioctl_ends_the_driver(
            calls in vec((prop_oneof![4 => 0..0x27u32, 1 => Just(0x26)], vec(prop_oneof![6 => word(), 1 => Just(gpu_id())], ARGUMENT_BYTES / 4)), 1..60),
        ) {
            let words: Vec<u32> = calls.into_iter().flat_map(|(number, words)| [vec![number], words].concat()).collect();
            ioctls(cast_slice(&words));
        }

        #[test]
        fn no_aql_packet_ends_the_driver(header in select(&[0x1_0000, 0x2_0000, 0x1_0002, 0x3_0002, 3, 4, 5][..]), body in vec(word(), 200)) {
            aql(cast_slice(&[vec![header], body].concat()));
        }

        #[test]
        fn no_sdma_packet_ends_the_driver(header in select(&[1, 0x401, 2, 5, 6, 8 | 1 << 31, 10 | 47 << 25, 11, 0x20d][..]), body in vec(word(), 12)) {
            sdma(cast_slice(&[vec![header], body].concat()));
        }

        #[test]
        fn sdma_fills_and_copies_exactly_its_bytes(from in 0..4000u32, to in 0..4000u32, length in 1..9000u32, value: u8) {
            let (from, to) = (0x1_2000 + from, 0x1_8000 + to);
            let packets = [11, from, 0, value.into(), length - 1, 1, length - 1, 0, from, 0, to, 0];
            let mut driver = submit(uapi::QUEUE_SDMA, cast_slice(&packets), size_of_val(&packets) as u64);
            prop_assert!(run(&mut driver));
            let mut found = vec![0; length as usize + 2];
            driver.processes[&PID].device.memory().read((to - 1).into(), &mut found);
            prop_assert_eq!(found, [vec![0], vec![value; length as usize], vec![0]].concat());
        }
    }
}
