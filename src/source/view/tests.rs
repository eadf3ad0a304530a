//! Damaged code objects and conditions get an answer or an error, never a panic.

use std::ops::Range;
use std::path::Path;

use object::{Object, ObjectSection};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use super::*;
use crate::model::{Error, LoadedCode};

const DEMO: &[u8] = include_bytes!("../../../examples/demo/smooth.hsaco");
const TRITON: &[u8] = include_bytes!("../../../tests/fixtures/triton/softmax-gfx1100.hsaco");

fn view_of(elf: &[u8], directory: &Path) -> View {
    let mut view = View::new(Client::Gdb, directory).unwrap();
    view.load(vec![LoadedCode { name: "../\x1b".into(), load_bias: 0, elf: elf.into() }]).unwrap();
    view
}

/// Where the headers and each section are, so that a small one is damaged as often as a large one.
fn parts(elf: &[u8]) -> Vec<Range<usize>> {
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(elf).unwrap();
    let sections = file.sections().filter_map(|section| section.file_range());
    let sections = sections.map(|(start, bytes)| start as usize..(start + bytes) as usize);
    sections.chain([0..512, elf.len() - 1024..elf.len()]).filter(|part| !part.is_empty()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_damage_is_survived(
        original in prop::sample::select(&[DEMO, TRITON][..]).prop_map(<[u8]>::to_vec).no_shrink(),
        part: Index,
        damage in prop::collection::vec((any::<Index>(), prop_oneof![Just(0u8), Just(0xff), any::<u8>()]), 1..6),
    ) {
        let (part, mut elf) = (part.get(&parts(&original)).clone(), original);
        for (place, byte) in damage {
            elf[part.start + place.index(part.len())] = byte;
        }
        for object in crate::amdgpu::object::extract(&elf, None).unwrap_or_default() {
            let _ = (object.segments(1 << 40), object.line_at(0x1800));
        }
        let directory = tempfile::tempdir().unwrap();
        for library in view_of(&elf, directory.path()).libraries() {
            prop_assert_eq!(library.path.parent(), Some(directory.path()));
            let written = std::fs::read(&library.path).unwrap();
            prop_assert!(object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*written).is_ok());
        }
    }

    #[test]
    fn any_condition_is_survived(texts in prop::collection::vec("(in|out|i|0x|1e|[0-9.ulfé ]|[-+*/%<>=!&|^~()\\[\\]]){0,12}", 20)) {
        thread_local!(static VIEW: View = view_of(DEMO, tempfile::tempdir().unwrap().path()));
        VIEW.with(|view| {
            let code = &view.modules[0].program.object.functions[0].range;
            for text in texts {
                if let Err(error) = Condition::parse(view, code.start.midpoint(code.end), &text) {
                    assert!(matches!(error, Error::Input(_)), "{error}");
                }
            }
        });
    }
}
