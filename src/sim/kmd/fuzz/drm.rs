//! The render node's ioctls, PM4 and the shaders' line tables.

use std::time::Duration;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use super::program::{BUFFER, Flat, chip, config, topology};
use crate::amdgpu::object::{BareShader, SHADER_ADDRESS};
use crate::amdgpu::spirv::Module;
use crate::model::Address;
use crate::os::SysResult;
use crate::sim::kmd::drm::Call;
use crate::sim::kmd::drm::uapi::{self, Chunk, Cs, Ctx, GemCreate, GemVa, Ib};
use crate::sim::kmd::process::Process;
use crate::sim::kmd::vulkan::radv;

const ARGUMENT_BYTES: usize = 48;

fn ioctl(process: &mut Process, number: u8, argument: &[u8]) -> SysResult<()> {
    let (request, argument) = (u32::from_le_bytes([number, b'd', 0, 0]), &mut argument.to_vec());
    process
        .drm_ioctl(&mut Call { descriptor: 0, gpu: 0, request, argument, waited: Duration::ZERO })
        .map(drop)
}

/// It has context 1, and object 1 at `BUFFER`.
fn process(memory: Vec<u8>) -> Process {
    fn call(process: &mut Process, number: u8, argument: impl Pod) {
        ioctl(process, number, bytes_of(&argument)).expect("the call is sound");
    }
    let mut process = Process::new(Flat::client(memory), topology(), config()).expect("there is memory");
    call(&mut process, uapi::CTX, Ctx { op: uapi::CTX_ALLOC, ..Ctx::default() });
    call(&mut process, uapi::GEM_CREATE, GemCreate { bo_size: BUFFER, ..GemCreate::default() });
    let (operation, flags) = (uapi::VA_MAP, uapi::PAGE_WRITEABLE | uapi::PAGE_EXECUTABLE);
    let map = GemVa { handle: 1, operation, flags, va_address: BUFFER, map_size: BUFFER, ..GemVa::default() };
    call(&mut process, uapi::GEM_VA, map);
    process
}

/// Returns whether it came to rest.
fn run(process: &mut Process) -> bool {
    (0..8).any(|_| !(process.run_jobs() | process.run_waves(256)))
}

/// Ioctls, each a number in a dword and then its argument. The same bytes are the process's memory.
pub fn ioctls(bytes: &[u8]) {
    let mut process = process(bytes.into());
    for call in bytes.chunks_exact(4 + ARGUMENT_BYTES) {
        let _ = ioctl(&mut process, call[0], &call[4..]);
        run(&mut process);
    }
}

/// An indirect buffer, at the start of the only memory that is mapped.
pub fn pm4(bytes: &[u8]) {
    run(&mut submit(bytes));
}

fn submit(bytes: &[u8]) -> Process {
    let bytes = &bytes[..bytes.len().min(BUFFER as usize)];
    let buffer = Ib { va_start: BUFFER, ib_bytes: bytes.len() as u32, ..Ib::default() };
    let chunk = Chunk { chunk_id: uapi::CHUNK_IB, length_dw: 8, chunk_data: 24 };
    let mut process = process([bytes_of(&8u64), bytes_of(&chunk), bytes_of(&buffer)].concat());
    process.device.write(Address::global(BUFFER), bytes).expect("it is mapped");
    let cs = Cs { ctx_id: 1, num_chunks: 1, ..Cs::default() };
    ioctl(&mut process, uapi::CS, bytes_of(&cs)).expect("the call is sound");
    process
}

/// A count, so many rows of RADV's table, and a SPIR-V module. A table that is accepted gives the code its lines.
pub fn line_table(bytes: &[u8]) -> Option<()> {
    const CODE_BYTES: usize = 256;
    let (&count, rest) = bytes.split_first()?;
    let (rows, spirv) = rest.split_at_checked(usize::from(count) * size_of::<radv::Row>())?;
    let module = Module::parse(spirv);
    let rows = Vec::from_iter(rows.chunks(size_of::<radv::Row>()).map(pod_read_unaligned));
    let lines = radv::lines(&rows, &module, CODE_BYTES)?;
    let (code, files, resources) = (&[0; CODE_BYTES + 4], &module.files, [0; 3]);
    let shader = BareShader {
        chip: chip(),
        name: "s",
        code,
        wave32: false,
        resources,
        directory: "",
        files,
        lines: &lines,
    };
    let object = shader.code_object().expect("we have written it");
    for (offset, line) in lines {
        let found = object.line_at(SHADER_ADDRESS + u64::from(offset));
        assert_eq!(found.map(|line| line.line), line.map(|line| line.number));
    }
    Some(())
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

    fn packet(opcode: u32, body: &[u32]) -> Vec<u32> {
        [&[3 << 30 | (body.len() as u32 - 1) << 16 | opcode << 8], body].concat()
    }

    /// Each line is an OpLine and an OpNop. Returns the bytes, and the offset of each OpNop.
    fn spirv(lines: &[u32]) -> (Vec<u8>, impl Iterator<Item = u64> + use<>) {
        let mut words = vec![0x0723_0203, 0x1_0000, 0, 2, 0, 3 << 16 | 7, 1, b'f'.into()];
        words.extend(lines.iter().flat_map(|&line| [4 << 16 | 8, 1, line, 0, 1 << 16]));
        (cast_slice(&words).into(), (48..).step_by(20))
    }

    fn table(rows: impl Iterator<Item = (u32, u64, u64)>, spirv: &[u8]) -> Vec<u8> {
        let rows = Vec::from_iter(rows.map(|(line, at, code)| [0, 0, line.into(), at, code]));
        [&[rows.len() as u8][..], cast_slice(&rows), spirv].concat()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(21), failure_persistence: None, ..Default::default() })]

        #[test]
        fn no_ioctl_ends_the_driver(
            calls in vec((prop_oneof![0..0xdu32, 0x40..0x4au32, Just(0x51), 0xbf..0xceu32], vec(word(), ARGUMENT_BYTES / 4)), 1..60),
        ) {
            let words: Vec<u32> = calls.into_iter().flat_map(|(number, words)| [vec![number], words].concat()).collect();
            ioctls(cast_slice(&words));
        }

        #[test]
        fn no_packet_ends_the_driver(
            packets in vec((select(&[0x11, 0x15, 0x16, 0x20, 0x22, 0x37, 0x3c, 0x3f, 0x40, 0x46, 0x49, 0x50, 0x58, 0x63, 0x76, 0xba][..]), vec(word(), 1..8)), 1..4),
            registers in vec(word(), 0x50),
        ) {
            let setup = packet(0x76, &[vec![0x200], registers].concat());
            for (opcode, body) in packets {
                pm4(cast_slice(&[setup.clone(), packet(opcode, &body)].concat()));
            }
        }

        #[test]
        fn dma_fills_and_copies_exactly_its_bytes(from in 0..4000u32, to in 0..4000u32, length in 0..9000u32, value: u32) {
            let (from, to) = (0x1_1000 + from, 0x1_8000 + to);
            let packets = [packet(0x50, &[2 << 29, value, 0, from, 0, length]), packet(0x50, &[0, from, 0, to, 0, length])];
            let mut process = submit(cast_slice(&packets.concat()));
            prop_assert!(run(&mut process) && process.reports.is_empty());
            let mut found = vec![0; length as usize + 2];
            process.device.memory().read((to - 1).into(), &mut found);
            let pattern = value.to_le_bytes().into_iter().cycle().take(length as usize);
            prop_assert!(found.into_iter().eq([0].into_iter().chain(pattern).chain([0])));
        }

        #[test]
        fn one_row_that_does_not_fit_the_spirv_spoils_a_table(rows in vec((1..99u32, 1..64u64), 1..20), spoilt: usize) {
            let (spirv, offsets) = spirv(&Vec::from_iter(rows.iter().map(|row| row.0)));
            let rows = Vec::from_iter(rows.iter().zip(offsets).map(|(&(line, dword), at)| (line, at, 4 * dword)));
            prop_assert!(line_table(&table(rows.iter().copied(), &spirv)).is_some());
            for (lines, bytes) in [(1, 0), (0, 4 + 4), (0, 2)] {
                let mut rows = rows.clone();
                let index = spoilt % rows.len();
                rows[index] = (rows[index].0 + lines, rows[index].1 + bytes, rows[index].2);
                prop_assert!(line_table(&table(rows.into_iter(), &spirv)).is_none());
            }
        }

        #[test]
        fn no_module_ends_the_driver(
            instructions in vec((select(&[2, 3, 7, 8, 11, 12, 15, 43][..]), vec(word(), 0..7)), 0..30),
        ) {
            let (mut bytes, _) = spirv(&[5]);
            for (opcode, operands) in instructions {
                let first = (operands.len() as u32 + 1) << 16 | opcode;
                bytes.extend_from_slice(cast_slice(&[vec![first], operands].concat()));
            }
            prop_assert!(line_table(&table([(5, 48, 4)].into_iter(), &bytes)).is_some());
        }
    }
}
