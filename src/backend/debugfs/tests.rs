//! What this route takes for granted, against the kernel's own sources.

use std::mem::offset_of;

use super::nodes::*;
use super::{sq, tables};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::regdb::Location;
use crate::os::headers::{assert_claims, kernel_source};

const AMD: &str = "drivers/gpu/drm/amd";

/// A chip, the version of its register headers, and that of its `gfx_v*.c`.
const CHIPS: [(&str, &str, &str); 9] = [
    ("gfx900", "9_0", "9_0"),
    ("gfx90a", "9_4_2", "9_0"),
    ("gfx942", "9_4_3", "9_4_3"),
    ("gfx1010", "10_1_0", "10_0"),
    ("gfx1030", "10_3_0", "10_0"),
    ("gfx1100", "11_0_0", "11_0"),
    ("gfx1101", "11_0_3", "11_0"),
    ("gfx1150", "11_5_0", "11_0"),
    ("gfx1201", "12_0_0", "12_0"),
];

fn source(path: &str) -> String {
    std::fs::read_to_string(kernel_source(&format!("{AMD}/{path}"))).unwrap()
}

/// A header that gcc can take outside the kernel: `text` without the lines that include others.
fn standalone(text: &str) -> tempfile::NamedTempFile {
    let lines: Vec<&str> = text.lines().filter(|line| !line.starts_with("#include")).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    let types = "typedef __u32 u32; typedef __u64 uint64_t; struct mutex { int unused; };\n";
    std::fs::write(&file, types.to_owned() + &lines.join("\n")).unwrap();
    file
}

/// From `start` to the end of that function.
fn function<'a>(source: &'a str, start: &str) -> &'a str {
    source.split_once(start).unwrap().1.split_once("\n}").unwrap().0
}

#[test]
fn ioctls_are_the_kernels() {
    let mut claims: Vec<(String, u64)> = [
        ("AMDGPU_DEBUGFS_REGS2_IOC_SET_STATE_V2", REGS2_SET_STATE_V2),
        ("AMDGPU_DEBUGFS_GPRWAVE_IOC_SET_STATE", GPRWAVE_SET_STATE),
        ("DRM_IOCTL_AMDGPU_CTX", DRM_IOCTL_AMDGPU_CTX),
        ("AMDGPU_CTX_OP_ALLOC_CTX", CTX_OP_ALLOC_CTX),
        ("AMDGPU_CTX_OP_QUERY_STATE2", CTX_OP_QUERY_STATE2),
        ("AMDGPU_CTX_QUERY2_FLAGS_RESET", CTX_RESET),
        ("AMDGPU_CTX_QUERY2_FLAGS_VRAMLOST | AMDGPU_CTX_QUERY2_FLAGS_RESET_IN_PROGRESS", CTX_FULL_RESET),
        ("offsetof(union drm_amdgpu_ctx, in.op)", 0),
        ("offsetof(union drm_amdgpu_ctx, in.ctx_id)", 8),
        ("offsetof(union drm_amdgpu_ctx, out.alloc.ctx_id)", 0),
        ("offsetof(union drm_amdgpu_ctx, out.state.flags)", 0),
    ]
    .map(|(expression, value)| (expression.into(), value.into()))
    .into();
    macro_rules! layout {
        ($ours:ty, $theirs:literal, $($field:ident $name:literal)*) => {
            claims.push((format!("sizeof(struct {})", $theirs), size_of::<$ours>() as u64));
            $(claims.push((format!("offsetof(struct {}, {})", $theirs, $name), offset_of!($ours, $field) as u64));)*
        };
    }
    layout!(Regs2State, "amdgpu_debugfs_regs2_iocdata_v2",
        use_grbm "use_grbm" se "grbm.se" sh "grbm.sh" instance "grbm.instance" xcc_id "xcc_id");
    layout!(GprWaveState, "amdgpu_debugfs_gprwave_iocdata", gpr_or_wave "gpr_or_wave" se "se" sh "sh" cu "cu"
        wave "wave" simd "simd" xcc_id "xcc_id" thread "gpr.thread" vgpr "gpr.vpgr_or_sgpr");
    let umr = standalone(&source("amdgpu/amdgpu_umr.h"));
    assert_claims(&[umr.path().to_str().unwrap(), "include/uapi/drm/amdgpu_drm.h"], &claims);
}

#[test]
fn registers_are_where_the_kernels_headers_put_them() {
    let mut names =
        vec!["SQ_CMD", "SQ_IND_INDEX", "SQ_IND_DATA", "SQC_CACHES", "SQ_DEBUG_STS_LOCAL", "MC_VM_FB_OFFSET"];
    names.extend(["SQ_WAVE_STATUS", "SQ_WAVE_MODE", "SQ_WAVE_PC_LO", "SQ_WAVE_EXEC_LO", "SQ_WAVE_M0"]);
    let parts =
        ["CNTL", "PAGE_TABLE_BASE_ADDR_LO32", "PAGE_TABLE_START_ADDR_LO32", "PAGE_TABLE_END_ADDR_LO32"];
    let contexts: Vec<String> =
        [0, 1, 15].iter().flat_map(|n| parts.map(|part| format!("VM_CONTEXT{n}_{part}"))).collect();
    names.extend(contexts.iter().map(String::as_str));
    for (chip, version, _) in CHIPS {
        let prefix = if ["9_0", "10_1_0", "10_3_0"].contains(&version) { "mm" } else { "reg" };
        let mut claims = vec![
            (format!("{prefix}SQ_IND_DATA - {prefix}SQ_IND_INDEX"), 1),
            ("ixSQ_WAVE_PC_HI - ixSQ_WAVE_PC_LO".into(), 1),
            ("ixSQ_WAVE_TTMP0 - 108".into(), sq::SGPR_INDEX.into()),
        ];
        for register in
            names.iter().map(|name| Chip::named(chip).unwrap().registers().register(name).unwrap())
        {
            let name = &register.name;
            match register.location {
                Location::Mmio { segment, offset } => claims.extend([
                    (format!("{prefix}{name}"), offset.into()),
                    (format!("{prefix}{name}_BASE_IDX"), segment.into()),
                ]),
                Location::Indirect(index) => claims.push((format!("ix{name}"), index.into())),
                Location::None => panic!("{chip} cannot reach {name}"),
            }
            let used = |field: &&crate::amdgpu::regdb::Field| {
                name.starts_with("SQ_CMD")
                    || name.starts_with("SQ_IND")
                    || field.name.starts_with("PAGE_TABLE_")
            };
            let fields = register.fields.iter().filter(used);
            claims.extend(fields.map(|field| (format!("{name}__{}_MASK", field.name), field.mask().into())));
        }
        let headers =
            ["offset", "sh_mask"].map(|kind| format!("{AMD}/include/asic_reg/gc/gc_{version}_{kind}.h"));
        assert_claims(&[&headers[0], &headers[1]], &claims);
    }
}

#[test]
fn records_are_in_the_order_that_the_kernel_writes_them() {
    for (chip, _, version) in CHIPS {
        let layout = tables::layout(Chip::named(chip).unwrap()).unwrap();
        let source = source(&format!("amdgpu/gfx_v{version}.c"));
        let body = function(&source, "_read_wave_data(");
        let names: Vec<&str> =
            body.split("ixSQ_WAVE_").skip(1).map(|rest| rest.split_once(')').unwrap().0).collect();
        assert_eq!(names[..layout.record.len()], layout.record, "{chip}");
        assert!(body.contains(&format!("dst[(*no_fields)++] = {};", layout.record_type)), "{chip}");
    }
    let claims = [
        ("SQIND_WAVE_SGPRS_OFFSET".into(), sq::SGPR_INDEX.into()),
        ("SQIND_WAVE_VGPRS_OFFSET".into(), sq::VGPR_INDEX.into()),
    ];
    for family in ["vega10", "navi10", "soc21", "soc24"] {
        assert_claims(&[&format!("{AMD}/include/{family}_enum.h")], &claims);
    }
}

#[test]
fn page_table_entries_are_the_kernels() {
    let text = source("amdgpu/amdgpu_vm.h").replace("\\\n", "");
    let defines: Vec<&str> = text.lines().filter(|line| line.starts_with("#define AMDGPU_P")).collect();
    let header = standalone(&defines.join("\n"));
    let mut claims = Vec::new();
    for (chip, ..) in CHIPS {
        let format = tables::layout(Chip::named(chip).unwrap()).unwrap().entries;
        let suffix = if chip == "gfx1201" { "_GFX12" } else { "" };
        claims.extend([
            (format!("AMDGPU_PDE_PTE{suffix}"), 1 << format.is_page),
            (format!("AMDGPU_PTE_PRT{suffix}"), 1 << format.prt),
            (format!("AMDGPU_PDE_BFS{suffix}(1)"), 1 << format.block_fragment_size),
        ]);
        claims.extend(format.translate_further.map(|bit| ("AMDGPU_PTE_TF".into(), 1 << bit)));
    }
    assert_claims(&[header.path().to_str().unwrap()], &claims);
}

#[test]
fn every_gc_version_that_kfd_knows_has_its_chip() {
    let source = source("amdkfd/kfd_device.c");
    let (mut pending, mut compared) = (Vec::new(), 0);
    for line in function(&source, "*kgd2kfd_probe(").lines().map(str::trim) {
        if let Some(version) = line.strip_prefix("case IP_VERSION(") {
            pending.push(version.split_once(')').unwrap().0.replace(", ", "."));
        } else if let Some(target) = line.strip_prefix("gfx_target_version = ") {
            let target: u32 = target.split_once(';').unwrap().0.parse().unwrap();
            let name = format!("gfx{}{}{:x}", target / 10000, target / 100 % 100, target % 100);
            for gc in pending.drain(..) {
                assert_eq!(tables::chip_of_gc(&gc), Some(name.as_str()), "GC {gc}");
                compared += 1;
            }
        }
    }
    assert!(compared > 30);
}
