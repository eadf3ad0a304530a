//! Expressions in the forms that AMD's clang writes, and arbitrary bytes.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::location::{Storage, space};
use super::probe::locate;

const LANE_OF_V2: [u8; 9] = [0x90, 0x82, 0x0c, 0xe9, 3, 0x34, 0x1e, 0xe9, 4];

#[test]
fn a_composite_can_be_read_as_a_pointer_into_an_address_space() {
    let code = [&LANE_OF_V2[..], &[0x93, 2, 0x90, 33, 0x93, 2, 0xe9, 10, 0x94, 4, 0x33, 0xe9, 2]].concat();
    assert_eq!(locate(&code, 4), Some(vec![(Storage::Memory(space::LDS), 0x0100_0d0c, 4)]));
}

#[test]
fn a_fragment_keeps_its_own_pieces_apart_from_the_whole() {
    let inner = [&[0x30][..], &LANE_OF_V2, &[0x93, 4, 0xe9, 10, 0x16, 0x13]].concat();
    let pieces = locate(&[&[0x93, 4][..], &inner, &[0x93, 4]].concat(), 8);
    assert_eq!(pieces, Some(vec![(Storage::Undefined, 0, 4), (Storage::Register(1538), 12, 4)]));
}

#[test]
fn a_mask_selects_each_element() {
    let code = [0xe9, 8, 0xe9, 11, 32, 2, 0x9c, 0xe9, 5, 8, 0x32, 0xe9, 12, 32, 2];
    let spilled = (Storage::Memory(space::PRIVATE_WAVE), 0x4c, 4);
    assert_eq!(locate(&code, 8), Some(vec![(Storage::Undefined, 0, 4), spilled]));
}

#[test]
fn branches_are_followed_and_an_endless_loop_ends() {
    let memory = |address| Some(vec![(Storage::Memory(space::GLOBAL), address, 1)]);
    assert_eq!(locate(&[0x37, 0x31, 0x28, 1, 0, 0x35], 1), memory(7));
    assert_eq!(locate(&[0x37, 0x30, 0x28, 1, 0, 0x35], 1), memory(5));
    assert_eq!(locate(&[0x2f, 0xfd, 0xff], 1), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_expression_is_survived(
        code in prop::collection::vec(prop_oneof![Just(0xe9), Just(0x93), 0u8..0x34, any::<u8>()], 0..24),
    ) {
        locate(&code, 8);
    }
}
