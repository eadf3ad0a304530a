//! Dumps from real bug reports and manuals. The expected values are model-labelled: read off the files.

use super::*;
use crate::model::HwReg;
use crate::model::Reason::{Assert, IllegalInstruction, MemoryViolation};
use crate::model::Scalar::{Exec, Pc, Sgpr};
use crate::model::Vector::Vgpr;

#[test]
#[ignore = "needs the samples"]
fn waves_and_their_generation() {
    for (name, generation, count, pc, reason) in [
        ("umr_vega_five_graphics_waves", "gfx9", 5, 0x8001_0633_7e80, None),
        ("umr_vega_128_illegal", "gfx9", 128, 0x8001_0121_1400, Some(IllegalInstruction)),
        ("umr2025_gfx9_cezanne_bits_full", "gfx9", 42, 0x8000_0020_09dc, None),
        ("umr2025_doc_gfx9_bits_vgprs", "gfx9", 1, 0x8000_0020_0a48, None),
        ("umr2025_doc_gfx9_running", "gfx9", 1, 0x8000_0020_2128, None),
        ("umr2024_gfx1100_unhalted", "gfx11", 12, 0x7616_13e5_674c, None),
        ("umr2023_gfx103_bits_blog", "gfx10", 1, 0x8000_0000_4e30, None),
        ("umr2020_gfx1010_fault_fragments", "gfx10", 1, 0x8001_20e2_7190, Some(MemoryViolation)),
        ("umr2018apr_gfx8_table", "gfx8", 1, 0x1_000e_10cc, None),
        ("umr2018apr_gfx8_bits", "gfx8", 1, 0x1_0058_09c8, None),
        ("umr2018jan_gfx8or9_table", "gfx8", 1, 0x1_0004_0a30, None),
        ("umr2018jan_gfx8or9_bits", "gfx8", 1, 0x1_0004_0a30, None),
        ("rocm_agent_v1_gfx900_memfault", "gfx9", 64, 0x11_00e0_1310, Some(MemoryViolation)),
        ("rocm_agent_v2_gfx9_assert_trap", "gfx9", 1, 0x7fd4_f100_d0e8, Some(Assert)),
        ("rocm_agent_v2_gfx950_memfault_wave", "gfx9", 1, 0x7d16_68ef_27bc, Some(MemoryViolation)),
        ("rocm_agent_v2_gfx950_interleaved_8ranks", "gfx9", 1, 0x731f_d505_99c8, Some(Assert)),
    ] {
        let dump = open([sample(&format!("{name}.txt"))]);
        assert_eq!(
            (dump.chip.generation.as_str(), dump.evidence.chip_unknown),
            (generation, false),
            "{name}"
        );
        assert_eq!((dump.waves.len(), dump.get(0, Pc)), (count, Some(pc)), "{name}");
        assert!((0..count).all(|index| dump.reason(index) == reason), "{name}");
    }
}

#[test]
#[ignore = "needs the samples"]
fn the_vega_hangs_with_and_without_line_breaks() {
    for name in ["umr_vega_five_graphics_waves.txt", "umr_vega_128_illegal.txt"] {
        let line = text(sample(name));
        let starts = [" >SGPRS", " pgm[", " [ERROR]", " End of"];
        let lines =
            starts.iter().fold(line.clone(), |text, start| text.replace(start, &format!("\n{start}")));
        let lines = lines.replace("disassembly. ", "disassembly.\n").replace(" M0 ", " M0\n");
        assert_eq!(parse(&lines).everything(), parse(&line).everything());
        assert_eq!(parse(&line).evidence.warnings, [""; 0]);
    }
    let mut five = open([sample("umr_vega_five_graphics_waves.txt")]);
    assert_eq!((five.get(0, Exec), five.get(2, Exec)), (Some(0xfff), Some(0xffff_3333_ffff_ffff)));
    assert_eq!((five.get(0, Sgpr(47)), five.get(0, Sgpr(48))), (Some(0x3f80_0000), None));
    assert_eq!((five.get(3, Sgpr(63)), five.get(3, Scalar::Hw(HwReg::Mode))), (Some(0x3f64_6465), None));
    assert_eq!(five.word(Space::Global, 0x8001_0622_9644), Some(0x8128_9006));
    let all = open([sample("umr_vega_128_illegal.txt")]);
    let mut groups: Vec<_> = (0..128).map(|index| all.get(index, Sgpr(8)).unwrap()).collect();
    groups.sort();
    assert_eq!(groups, Vec::from_iter(0..128));
}

#[test]
#[ignore = "needs the samples"]
fn registers_and_what_is_not_there() {
    let cezanne = open([sample("umr2025_gfx9_cezanne_bits_full.txt")]);
    assert_eq!(cezanne.waves.iter().filter(|wave| wave.info.halted && wave.info.vgprs == 20).count(), 21);
    assert_eq!((cezanne.get(0, Sgpr(3)), cezanne.lane(0, Vgpr(0), 0)), (Some(0x2_7fac), Some(0x3f11_d3fd)));
    let unhalted = open([sample("umr2024_gfx1100_unhalted.txt")]);
    let trapsts = [9, 10, 11].map(|index| unhalted.get(index, Scalar::Hw(HwReg::Trapsts)));
    assert_eq!(trapsts, [Some(0), None, None]);
    assert_eq!(open([sample("umr2020_gfx1010_fault_fragments.txt")]).get(0, Sgpr(48)), Some(0x130_a000));
    let elided = open([sample("rocm_agent_v1_gfx900_memfault.txt")]);
    assert_eq!([3, 4, 60].map(|lane| elided.lane(0, Vgpr(0), lane)), [Some(6), None, Some(0x1f)]);
    let reduced = open([sample("rocm_agent_v2_rocm631_reduced.txt")]);
    assert_eq!((reduced.get(2, Pc), reduced.get(2, Sgpr(1))), (Some(0x7ff7_7e25_33fc), Some(0x8000_7ffe)));
    let mut interleaved = open([sample("rocm_agent_v2_gfx950_interleaved_8ranks.txt")]);
    assert!(interleaved.warns("interleaved") && interleaved.evidence.listing.is_empty());
    assert_eq!(Vec::from_iter(interleaved.values(WaveId(1)).into_keys()), [Place::Scalar(Pc), Place::Stop]);
}

#[test]
#[ignore = "needs the samples"]
fn three_files_of_one_fault_in_any_order() {
    let parts =
        ["wave", "tail", "objdump"].map(|part| sample(&format!("rocm_agent_v2_gfx950_memfault_{part}.txt")));
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let mut dump = open(order.map(|index| parts[index].clone()));
        assert_eq!(dump.word(Space::Global, 0x7d16_68ef_279c), Some(0xdc5c_8000));
        assert_eq!((dump.lane(0, Vgpr(10), 0), dump.lane(0, Vgpr(1), 0)), (Some(0x1ac0_0200), None));
        assert_eq!(dump.evidence.faults[0].address, 0x7cc6_1ac0_0000);
        assert_eq!(dump.evidence.images[0].start, 0x7d16_68ef_0000);
    }
}

#[test]
#[ignore = "needs the samples"]
fn faults_without_waves() {
    for (name, address, vmid, status, client) in [
        ("dmesg_gfx1030_sqc_fault", 0x8000_e040_0000, Some(4), Some(0x40_1431), Some("SQC (data)")),
        ("dmesg_gfx1201_sqc_fault", 0x8000_4083_e000, Some(5), Some(0x50_1430), Some("SQC (data)")),
        ("dmesg_gfx1031_tcp_fault_hip", 0x7a58_9522_7000, None, None, None),
        ("radv_stderr_gfx1100_vm_fault", 0x8000_2dcd_f000, None, Some(0x40_1431), Some("SQC (data)")),
        ("devcoredump_2024_patch_example", 0, None, Some(0x30_1031), None),
    ] {
        let dump = open([sample(&format!("{name}.txt"))]);
        let fault = &dump.evidence.faults[0];
        assert_eq!(
            (fault.address, fault.vmid, fault.status, fault.client.as_deref()),
            (address, vmid, status, client)
        );
        assert!(dump.evidence.chip_unknown && dump.waves.is_empty(), "{name}");
    }
}
