//! The synthetic dumps, whose values `tests/fixtures/dumps/README.md` explains.

use super::*;
use crate::model::Scalar::{Exec, M0, Pc, Sgpr, Ttmp, Vcc};
use crate::model::Vector::{Agpr, Vgpr};
use crate::model::{HwReg, PageFault};

#[test]
fn every_form_of_umr() {
    // The file, its generation, the faulting wave's size, and how many SGPRs and VGPRs are printed.
    for (name, generation, lanes, sgprs, vgprs) in [
        ("umr_table_gfx8.txt", "gfx8", 64, 32, 0),
        ("umr_table_gfx10.txt", "gfx10", 32, 106, 0),
        ("umr_bits_gfx8.txt", "gfx8", 64, 32, 0),
        ("umr_bits_gfx9.txt", "gfx9", 64, 32, 4),
        ("umr_bits_gfx10.txt", "gfx10", 32, 106, 4),
        ("umr_block_gfx8.txt", "gfx8", 64, 16, 4),
        ("radv_hang/umr_waves.log", "gfx10", 32, 106, 4),
        ("umr_block_gfx11.txt", "gfx11", 32, 106, 4),
        ("umr_block_gfx12.txt", "gfx12", 32, 106, 4),
    ] {
        println!("{name}");
        let mut dump = open([fixture(name)]);
        assert_eq!((dump.chip.generation.as_str(), dump.evidence.chip_unknown), (generation, false));
        assert_eq!(dump.evidence.warnings.len(), 1);
        assert!(dump.warns("1 of 2 waves were not halted"));
        let (running, faulted) = (dump.info(0), dump.info(1));
        assert_eq!(
            (running.halted, running.lanes, dump.reason(0), dump.get(0, Sgpr(0))),
            (false, 64, None, None)
        );
        assert_eq!(
            (faulted.halted, faulted.lanes, faulted.vgprs, faulted.vmid),
            (true, lanes, vgprs, Some(3))
        );
        assert!(faulted.to_string().ends_with("2.simd1.wave1"));
        assert_eq!(dump.reason(1), Some(Reason::MemoryViolation));
        assert_eq!(dump.get(1, Exec), Some(faulted.lane_mask()));
        assert_eq!((dump.get(1, M0), dump.get(1, Scalar::Hw(HwReg::Mode))), (Some(0x8000_0001), Some(0x3c0)));
        assert_eq!(dump.get(1, Sgpr(sgprs - 1)), Some(0x5001_0000 + u64::from(sgprs) - 1));
        assert_eq!(
            (dump.get(1, Sgpr(sgprs)), dump.get(1, Vcc)),
            (None, (sgprs == 106).then_some(0x5001_006a))
        );
        assert_eq!((dump.get(1, Ttmp(0)), dump.get(1, Ttmp(11))), (Some(0x0071_0000), Some(0x0071_000b)));
        assert_eq!(dump.lane(1, Vgpr(3), 31), (vgprs > 0).then_some(0x7001_031f));
        assert_eq!(dump.lane(1, Vgpr(3), 32), (vgprs > 0 && lanes == 64).then_some(0x7001_0320));
        let pc = dump.get(1, Pc).unwrap();
        assert_eq!(pc, if generation == "gfx8" { 0x1_0020_0120 } else { 0x8000_0020_0120 });
        assert_eq!(
            (dump.word(Space::Global, pc - 28), dump.word(Space::Global, pc + 32)),
            (Some(0x1234), None)
        );
    }
}

#[test]
fn table_rows_without_their_header() {
    for name in ["umr_table_gfx8.txt", "umr_table_gfx10.txt"] {
        let whole = text(fixture(name));
        assert_eq!(parse(whole.split_once('\n').unwrap().1).everything(), parse(&whole).everything());
    }
}

#[test]
fn two_forms_of_one_hang_are_the_same_waves() {
    let dump = open(["umr_table_gfx10.txt", "umr_bits_gfx10.txt"].map(fixture));
    assert_eq!((dump.waves.len(), dump.lane(1, Vgpr(0), 1)), (2, Some(0x7001_0001)));
}

#[test]
fn each_vmid_has_its_own_code() {
    let first = text(fixture("umr_table_gfx10.txt"));
    let second =
        first.replace("[3@", "[4@").replace(" 03000000 ", " 04000000 ").replace("00001234", "00005678");
    // Other slots, and no header: more of the same dump.
    let rows = second.split_once('\n').unwrap().1;
    let mut dump = parse(&(first + &rows.replace(" 1  0   2 ", " 2  0   2 ")));
    for (wave, literal) in [(2, 0x1234), (4, 0x5678)] {
        let vm = dump.wave(WaveId(wave)).unwrap().vm();
        dump.use_vm(vm);
        assert_eq!(dump.word(Space::Global, 0x8000_0020_0104), Some(literal));
    }
}

#[test]
fn debug_agent_2() {
    for (name, generation, lanes) in
        [("agent_v2_gfx90a.txt", "gfx9", 64), ("agent_v2_gfx11.txt", "gfx11", 32)]
    {
        let mut dump = open([fixture(name)]);
        assert_eq!((dump.chip.generation.as_str(), dump.evidence.chip_unknown), (generation, false));
        assert_eq!(dump.evidence.warnings, [""; 0]);
        assert_eq!((dump.reason(0), dump.reason(1)), (Some(Reason::MemoryViolation), None));
        assert_eq!((dump.info(1).to_string().as_str(), dump.info(1).lanes), ("AMDGPU Wave (5,0,0)/2", lanes));
        assert_eq!((dump.get(1, Pc), dump.get(1, Vcc)), (Some(0x7f12_0000_5120), Some(0x5002_006a)));
        assert_eq!(
            (dump.get(1, Sgpr(25)), dump.lane(1, Vgpr(3), 31)),
            (Some(0x5002_0019), Some(0x7002_031f))
        );
        assert_eq!(dump.lane(0, Agpr(0), 63), dump.chip.agprs.then_some(0x7001_a03f));
        assert_eq!(dump.chip.agprs, lanes == 64);
        let lds = Space::Lds(WaveId(2));
        assert_eq!((dump.word(lds, 60), dump.word(lds, 64)), (Some(0x1d50_000f), None));
        assert_eq!(dump.dispatches[0].kernel.as_deref(), Some("void scale<float>(float*, Pair<int, 2>)"));
        assert_eq!((dump.dispatches.len(), dump.dispatches[0].kernarg), (1, Some(0x7f11_0000_0000)));
        assert_eq!(dump.evidence.listing[&0x7f12_0000_5120], "s_waitcnt vmcnt(0)");
        assert_eq!(dump.evidence.listing[&0x7f12_0000_513c], "s_endpgm");
        assert_eq!(dump.evidence.faults[0].address, 0x7f13_0000_0000);
    }
}

#[test]
fn debug_agent_1() {
    let mut dump = open([fixture("agent_v1.txt")]);
    assert_eq!((dump.waves.len(), dump.reason(0)), (3, Some(Reason::MemoryViolation)));
    assert_eq!((dump.get(2, Pc), dump.get(2, Exec)), (Some(0x7f12_0000_5120), None));
    assert_eq!((dump.get(0, Sgpr(15)), dump.lane(0, Vgpr(3), 63)), (Some(0x5001_000f), Some(0x7001_033f)));
    assert_eq!((dump.lane(0, Agpr(1), 1), dump.lane(0, Agpr(1), 2)), (Some(0x7001_a101), None));
    assert_eq!(dump.word(Space::Lds(WaveId(1)), 60), Some(0x1d50_000f));
    assert_eq!(dump.word(Space::Global, 0x7f12_0000_5104), Some(0x1234));
    assert_eq!(dump.evidence.faults[0].address, 0x7f13_0000_0000);
}

#[test]
fn a_listing_goes_where_the_dump_bears_it_out() {
    let [agent, listing] = ["agent_v2_gfx90a.txt", "objdump_gfx90a.txt"].map(|name| text(fixture(name)));
    for both in [format!("{agent}{listing}"), format!("{listing}{agent}")] {
        assert_eq!(parse(&both).word(Space::Global, 0x7f12_0000_5104), Some(0x1234));
    }
    let mut other_kernel = parse(&(agent.replace("s_", "s_other_") + &listing));
    assert!(other_kernel.regions().is_empty() && other_kernel.warns("a listing is left out"));

    // umr gives no load address. Its words are found in the listing.
    let longer = listing + "\ts_nop 7 // 000000001140: BF800007\n";
    let mut dump = parse(&(text(fixture("umr_bits_gfx9.txt")) + &longer));
    assert_eq!(dump.word(Space::Global, 0x8000_0020_0140), Some(0xbf80_0007));
}

#[test]
fn a_radv_hang_folder() {
    let mut dump = open([fixture("radv_hang")]);
    assert_eq!((dump.chip.name.as_str(), dump.waves.len()), ("gfx1031", 3));
    assert_eq!(dump.get(1, Sgpr(1)), Some(0x5001_0001));
    // Only `pipeline.log` has the third wave, and the end of the shader.
    assert_eq!(dump.info(2).to_string(), "AMDGPU Wave se0.sa1.wgp3.simd0.wave7");
    assert_eq!((dump.get(2, Pc), dump.get(2, Exec)), (Some(0x8000_0030_0040), Some(0xf)));
    assert_eq!(dump.regions()[0].range, 0x8000_0020_0100..0x8000_0020_0144);
    let fault = PageFault {
        address: 0x8001_0020_1000,
        status: Some(0x30_1030),
        client: Some("TCP".into()),
        ..PageFault::default()
    };
    assert_eq!(dump.evidence.faults, [fault]);
    assert!(
        dump.says("use after free") && dump.says("destroyed buffer object 0x800100200000-0x800100210000")
    );

    let overrun = text(fixture("radv_hang/bo_history.log")) + "Failing VM page: 0x800100411000\n";
    assert!(parse(&overrun).says("4096 bytes past the end of the live buffer object 0x800100400000"));
}

#[test]
fn an_old_radv_listing_miscounts_long_instructions() {
    let mut dump = parse(
        "v_fma_f32 v0, v1, v2, 0x1234 ; d54b0000 03fe0501 00001234 [PC=0x1000, off=0, size=8]
         s_endpgm ; bf810000 [PC=0x1008, off=8, size=4]",
    );
    assert_eq!([0x1008, 0x100c].map(|at| dump.word(Space::Global, at)), [Some(0x1234), Some(0xbf81_0000)]);
}

#[test]
fn a_radv_trap_handler_log() {
    let mut dump = open([fixture("radv_trap")]);
    assert_eq!((dump.chip.generation.as_str(), dump.reason(0)), ("gfx10", Some(Reason::MemoryViolation)));
    assert_eq!(dump.info(0).to_string(), "AMDGPU Wave se1.sa0.wgp2.simd1.wave1");
    assert_eq!((dump.get(0, Pc), dump.get(0, Sgpr(105))), (Some(0x8000_0020_0120), Some(0x5001_0069)));
    let state = [HwReg::Mode, HwReg::Status, HwReg::GprAlloc, HwReg::IbSts];
    assert_eq!(
        state.map(|register| dump.get(0, Scalar::Hw(register)).unwrap()),
        [0x3c0, 0x1_0060, 0x4000_0000, 1]
    );
    assert_eq!((dump.lane(0, Vgpr(3), 31), dump.lane(0, Vgpr(3), 32)), (Some(0x7001_031f), None));
    assert_eq!(dump.word(Space::Lds(WaveId(1)), 252), Some(0x1d50_003f));
    assert_eq!(dump.word(Space::Global, 0x8000_0020_0104), Some(0x1234));
}

#[test]
fn the_kernel_log_s_fault_for_these_waves_comes_first() {
    let dump = open(["dmesg.txt", "umr_block_gfx11.txt"].map(fixture));
    let faults: Vec<_> = dump
        .evidence
        .faults
        .iter()
        .map(|fault| (fault.address, fault.vmid, fault.client.as_deref()))
        .collect();
    let others = [
        (0x8001_0800_0000, Some(1), Some("VCN")),
        (0x7f00_0000_9000, Some(9), None),
        (0x1_0019_0000, Some(2), Some("TC5")),
    ];
    assert_eq!((faults[0], &faults[1..]), ((0x8001_0020_1000, Some(3), Some("TCP")), &others[..]));
    assert!(dump.says("process scale (pid 900)") && dump.says("ring gfx_0.0.0") && dump.says("multimedia"));
}

#[test]
fn a_status_takes_no_digits_from_the_next_line() {
    let status = |text: &str| parse(&format!("Failing VM page: 0x1000 {text}")).evidence.faults[0].status;
    assert_eq!(status("VM_L2_PROTECTION_FAULT_STATUS:0x00501430amdgpu: RW: 0x0"), Some(0x50_1430));
    assert_eq!(status("Protection fault status register: 0x501430\nFault"), Some(0x50_1430));
    assert_eq!(status("Protection fault status register: 0x501430Fault"), None);
}

#[test]
fn a_chopped_or_wrapped_fault_line_invents_nothing() {
    let runtime =
        "Memory access fault by GPU node-1 (Agent handle: 0x1) on address 0x7f1300001000. Reason: Unknown.";
    let others =
        "radv: GPUVM fault detected at address 0x2dcdf000.\n[faulting addr: 0x7000, kernel: scale]\n";
    let log = format!("{}{runtime}\n{others}", text(fixture("dmesg.txt")));
    let (whole, mut warned) = (parse(&log).evidence.faults, 0);
    for width in 30..130 {
        let (mut chopped, mut wrapped) = (String::new(), String::new());
        for line in log.lines() {
            let (head, tail) = line.split_at(width.min(line.len()));
            chopped += &format!("{head}{}\n", if tail.is_empty() { "" } else { ">" });
            wrapped += &format!("{head}\n{tail}\n");
        }
        for dump in [chopped, wrapped].iter().filter_map(|text| Dump::parse(text.as_bytes()).ok()) {
            for fault in &dump.evidence.faults {
                let original = whole.iter().find(|original| original.address == fault.address);
                let agrees = |original: &PageFault| {
                    let is_shaders = fault.client.as_deref().is_some_and(|client| client.starts_with("TC"));
                    fault.status.is_none_or(|status| original.status == Some(status))
                        && fault.vmid.is_none_or(|vmid| original.vmid == Some(vmid))
                        && (fault.mmhub == original.mmhub || fault.vmid.is_none() && !is_shaders)
                };
                assert!(original.is_some_and(agrees), "{width} columns: {fault:x?}");
            }
            warned += usize::from(dump.warns("cut off or wrapped"));
        }
    }
    assert!(warned > 50, "{warned}");
}

#[test]
fn a_dump_that_is_there_twice_counts_once() {
    let label_alone = "wave_1: pc=0x7f00000010e8 (stopped, reason: ASSERT_TRAP)\n\n".to_owned();
    for once in ["umr_block_gfx11.txt", "agent_v2_gfx90a.txt"]
        .map(|name| text(fixture(name)))
        .into_iter()
        .chain([label_alone])
    {
        let (single, double) = (parse(&once), parse(&once.repeat(2)));
        assert_eq!((double.waves.len(), single.evidence.comparison), (single.waves.len(), None));
        assert!(double.evidence.comparison.is_some_and(|it| it.other.is_none() && !it.waves.is_empty()));
    }
}

#[test]
fn shortened_rows_keep_the_lanes_whose_number_is_known() {
    let agent = "wave_1: pc=0x7f00000010e8 (stopped, reason: ASSERT_TRAP)
        v0: [0] 00000010 [1] 00000011 ... [59] 0000004b … [61] 0000004d ...  <- the index
        v1: [0] 00000020 [7] 00000027\n";
    let dump = parse(agent);
    assert_eq!(
        [1, 30, 59, 61].map(|lane| dump.lane(0, Vgpr(0), lane)),
        [Some(0x11), None, Some(0x4b), Some(0x4d)]
    );
    assert_eq!(dump.lane(0, Vgpr(1), 7), None, "without `...`, a gap is damage");
    let umr = parse(&text(fixture("umr_bits_gfx9.txt")).replace("70010102 70010103", "..."));
    assert_eq!([1, 2, 4].map(|lane| umr.lane(1, Vgpr(1), lane)), [Some(0x7001_0101), None, None]);
}

#[test]
fn what_umr_prints_around_the_code_is_no_damage() {
    let whole = text(fixture("umr_block_gfx11.txt"));
    let fields = "PGM_MEM:\n Shader registers:\n  VGPRS[0:5] == 0x0\n  SGPRS[6:9] == 0x1\n";
    let (before_code, _) = whole.rsplit_once("PGM_MEM").unwrap();
    let unreadable = format!("{before_code}PGM_MEM:\n[ERROR]: No valid mapping for 3@800000200000\n");
    for text in [whole.replace("PGM_MEM:", fields), unreadable] {
        assert_eq!(parse(&text).evidence.warnings, parse(&whole).evidence.warnings);
    }
}

#[test]
fn a_cache_policy_tells_the_gpu() {
    let agent =
        |text| format!("wave_1: pc=0x1008 (running)\n 0x1000 <+0>: {text}\n => 0x1008 <+8>: s_endpgm\n");
    for (text, chip) in [
        (agent("global_load_dword v3, v[8:9], off sc0 sc1"), "gfx942"),
        (agent("global_store_dword v[8:9], v3, off offset:4 nt"), "gfx942"),
        (agent("global_load_dword v3, v[8:9], off glc dlc"), "gfx1030"),
        (agent("global_load_b32 v3, v[8:9], off scope:SCOPE_SYS"), "gfx1201"),
        ("global_load_dword v3, v[8:9], off sc1 // 000000001000: DE508000 037F0008\n".into(), "gfx942"),
    ] {
        assert_eq!(parse(&text).chip.name, chip, "{text}");
    }
}

#[test]
fn an_assert_s_pc_goes_back_to_its_trap() {
    for pc in [0x1000, 0x1004] {
        let text = format!(
            "wave_1: pc={pc:#x} (stopped, reason: ASSERT_TRAP)\n 0x1000: s_trap 2\n 0x1004: s_endpgm\n"
        );
        assert_eq!(parse(&text).get(0, Pc), Some(0x1000));
    }
}

#[test]
fn a_session_of_rocgdb() {
    let dump = parse(
        r#"Thread 9 "app" received signal SIGILL, Illegal instruction.
        [Switching to thread 9, lane 0 (AMDGPU Lane 1:2:1:3/0 (7,0,0)[64,0,0])]
        0x00007fff41c01234 in blur<4> (p=<optimized out>,
            n=(4)) at src/blur.hip:12
        (gdb) info threads
          1    Thread 0x7ffff6288180 (LWP 5) "app" 0x00007ffff207d586 in ?? () from /lib/libhsa.so
          8    AMDGPU Wave 1:2:1:2 (7,0,0)/0 "app"  helper () at src/blur.hip:3
        * 9    AMDGPU Wave 1:2:1:3 (7,0,0)/1 "app"  0x00007fff41c01234 in blur<4> (p=0x0, n=4) at src/blur.hip:12
        "#,
    );
    assert_eq!((dump.waves.len(), dump.info(0).to_string().as_str()), (2, "AMDGPU Wave (7,0,0)/1"));
    assert_eq!((dump.reason(0), dump.reason(1)), (Some(Reason::IllegalInstruction), None));
    assert_eq!((dump.get(0, Pc), dump.get(1, Pc)), (Some(0x7fff_41c0_1234), None));
    assert_eq!(dump.evidence.sources[&0x7fff_41c0_1234].to_string(), "in blur<4> at src/blur.hip:12");
}

#[test]
fn waves_of_another_generation_are_warned_of() {
    let [gfx9, gfx11] = ["umr_bits_gfx9.txt", "umr_block_gfx11.txt"].map(fixture);
    assert!(open([gfx9.clone(), gfx11.clone()]).warns("misread"));
    assert!(Dump::open(&[gfx9], Some("gfx1030"), None).unwrap().warns("misread"));
    assert!(!Dump::open(&[gfx11], Some("gfx1102"), None).unwrap().warns("misread"));
}

#[test]
fn a_devcoredump_of_a_hang_has_no_fault() {
    let dump = open([fixture("devcoredump.txt")]);
    assert_eq!((dump.chip.generation.as_str(), dump.evidence.faults.len()), ("gfx11", 0));
    assert!(dump.says("ring comp_1.0.0 timed out") && dump.says("process scale (pid 900)"));
}

#[test]
fn a_snapshot_of_a_dump_is_that_dump() {
    let folder = tempfile::tempdir().unwrap();
    for (number, name) in
        ["radv_hang", "radv_trap", "agent_v1.txt", "agent_v2_gfx11.txt", "dmesg.txt", "devcoredump.txt"]
            .iter()
            .enumerate()
    {
        let path = folder.path().join(number.to_string());
        crate::target::snapshot::save(&mut open([fixture(name)]), Default::default(), &path).unwrap();
        assert_eq!(open([path]).everything(), open([fixture(name)]).everything(), "{name}");
    }
}

#[test]
fn a_snapshot_of_version_1_opens() {
    let mut source = open(["agent_v2_gfx90a.txt", "objdump_gfx90a.txt"].map(fixture));
    let mut saved = open([fixture("version1.snapshot")]);
    assert_eq!((saved.info(0), saved.info(1)), (source.info(0), source.info(1)));
    assert_eq!([1, 2].map(|id| saved.values(WaveId(id))), [1, 2].map(|id| source.values(WaveId(id))));
    assert_eq!((saved.code(), &saved.dispatches), (source.code(), &source.dispatches));
    assert_eq!(
        (saved.evidence.faults, saved.evidence.listing),
        (source.evidence.faults, source.evidence.listing)
    );
}
