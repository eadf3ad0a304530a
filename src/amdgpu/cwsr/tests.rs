use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::amdgpu::trap::{Abi, Registers, RegistersMut};
use crate::model::{Address, Scalar, Space, Vector, WaveId};

const FAMILIES: [&str; 8] =
    ["gfx900", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201"];
/// Where the control stack ends and the waves' data starts.
const MIDDLE: u32 = 0x100;

/// An area in which each dword of the waves' data holds its own offset.
fn area(stack: &[u32], data_bytes: u32) -> Vec<u8> {
    let stack_bytes = 4 * (2 + stack.len() as u32);
    let mut words = vec![MIDDLE - stack_bytes, stack_bytes, MIDDLE + data_bytes, data_bytes];
    words.resize(MIDDLE as usize / 4 - stack.len(), 0);
    words.extend(stack);
    words.extend((MIDDLE..MIDDLE + data_bytes).step_by(4));
    bytemuck::cast_slice(&words).to_vec()
}

fn chip(name: &str) -> &'static Chip {
    Chip::named(name).unwrap()
}

#[test]
fn a_small_gfx9_allocation_keeps_vcc_and_flat_scratch_in_its_top_sgprs() {
    // An event, then 8 VGPRs, 32 SGPRs and 1 KiB of LDS for a workgroup of two waves.
    let stack = [1 << 30, 1 << 31 | 2 << 9 | 2 << 6 | 1, 1 << 17, 1 << 16];
    let wave_bytes = 8 * 256 + 32 * 4 + 128 + 64;
    let mut waves = parse(chip("gfx900"), &area(&stack, 2 * wave_bytes + 1024)).unwrap();
    let lds = u64::from(MIDDLE + 2 * wave_bytes - 64);
    for wave in &waves {
        assert_eq!(
            wave.locate(Address { space: Space::Lds(WaveId(1)), offset: 1000 }, 100).first(),
            Some(&(lds + 1000..lds + 1024))
        );
    }
    let (last, s0) = (&mut waves[1], u64::from(MIDDLE) + 8 * 256);
    assert_eq!(last.vector(Vector::Vgpr(7)), Some(s0 - 256..s0));
    assert_eq!((last.vector(Vector::Vgpr(8)), last.vector(Vector::Agpr(0))), (None, None));
    assert_eq!(last.get(Scalar::Vcc), Some((s0 + 4 * 31) << 32 | (s0 + 4 * 30)));
    assert_eq!(last.get(Scalar::FlatScratch), Some((s0 + 4 * 27) << 32 | (s0 + 4 * 26)));
    assert_eq!([Scalar::Sgpr(30), Scalar::Ttmp(0)].map(|register| last.get(register)), [None, None]);

    assert_eq!(last.changes(), None);
    last.set(Scalar::Sgpr(29), 7);
    let (address, bytes) = last.changes().unwrap();
    assert_eq!((address, bytes[4 * 29], bytes[4 * (32 + 8)]), (s0, 7, 7), "s29 is XNACK_MASK_HI");
}

#[test]
fn each_family_sizes_its_vector_registers_and_lds() {
    const STATE: u32 = 1 << 31;
    let gfx9 = [STATE | 1 << 24 | 1 << 9 | 7 << 6 | 2, 1 << 17];
    let gfx10 = |more: u32| [STATE | 1 << 10 | 2 | more, 0, 1 << 12];
    for (name, stack, lanes, vgprs, agprs, lds, other_bytes) in [
        ("gfx908", &gfx9[..], 64, 12, 12, 512, 112 * 4 + 64),
        ("gfx90a", &gfx9, 64, 8, 16, 512, 112 * 4 + 64),
        ("gfx950", &gfx9, 64, 8, 16, 1280, 112 * 4 + 64),
        ("gfx1030", &gfx10(1 << 24), 32, 24, 0, 512, 128 * 4),
        ("gfx1201", &gfx10(1 << 24 | 1 << 6), 32, 24, 0, 128 << 10, 128 * 4),
        ("gfx1030", &gfx10(1 << 26), 64, 12, 0, 512, 128 * 4 + 8 * 128),
    ] {
        let bytes = u32::from(vgprs + agprs) * u32::from(lanes) * 4 + lds + 128 + other_bytes;
        let waves = parse(chip(name), &area(stack, bytes)).unwrap();
        let info = waves[0].info(WaveId(1), &Abi::new(chip(name)).unwrap());
        assert_eq!(
            (info.lanes, info.vgprs, info.agprs, info.lds_bytes),
            (lanes, vgprs, agprs, lds),
            "{name}"
        );
        for wrong in [bytes - 4, bytes + 4] {
            assert!(parse(chip(name), &area(stack, wrong)).is_err(), "{name}");
        }
    }
}

#[test]
fn only_a_core_that_no_debugger_made_has_its_pc_after_the_breakpoint() {
    let (chip, abi) = (chip("gfx1030"), Abi::new(chip("gfx1030")).unwrap());
    for (number, pc) in [(0, 0x1000), (7, 0x1004)] {
        let mut wave = parse(chip, &area(&[1 << 31 | 1 << 24, 0, 1 << 12], 8 * 128 + 640)).unwrap().remove(0);
        Scalar::all().for_each(|register| wave.set(register, 0));
        abi.stop(&mut wave, 0);
        abi.set_wave_id(&mut wave, number);
        wave.set(Scalar::Pc, 0x1004);
        wave.set(Scalar::Ttmp(6), 1 << 30 | 1 << 25);
        assert_eq!(abi.accept_from_core(&mut wave).is_some(), number == 0);
        assert_eq!(wave.scalar(Scalar::Pc, &abi), Some(pc));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_area_causes_a_panic(
        family in proptest::sample::select(&FAMILIES[..]),
        stack in proptest::collection::vec(any::<u32>().prop_map(|word| word & 0x8102_17c3), 0..6),
        damage in proptest::option::of((0..16usize, any::<u8>())),
    ) {
        let (chip, abi) = (chip(family), Abi::new(chip(family)).unwrap());
        // Try sizes until the stack fits one, so that waves are found too.
        let fits = |bytes: &u32| Layout::of(chip).unwrap().records(&area(&stack, 0)[MIDDLE as usize - 4 * stack.len() - 8..], 0..(*bytes).into()).is_some();
        let mut bytes = area(&stack, (0..1 << 14).step_by(64).find(fits).unwrap_or(4096));
        damage.inspect(|&(at, byte)| bytes[at] = byte);
        for mut wave in parse(chip, &bytes).unwrap_or_default() {
            let info = wave.info(WaveId(1), &abi);
            Scalar::all().for_each(|register| wave.set_scalar(register, u64::MAX, &abi));
            prop_assert_eq!(wave.scalar(Scalar::Exec, &abi), Some(info.lane_mask()));
        }
    }
}
