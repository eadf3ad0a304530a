//! Backtraces and variables at every instruction of a kernel: see `walk.py`.

use super::Build;
use crate::common::repository;

fn walk(source: &'static str, recipe: &str, depth: usize) {
    let kernel = source.split('.').next().unwrap();
    let optimized = if recipe.contains("-O0") { "False" } else { "True" };
    let text = Build::new(source, &format!("{recipe} -g"))
        .serve(kernel, if kernel == "tour" { "128" } else { "32" })
        .gdb(&[
            "set suppress-cli-notifications on",
            &format!("source {}", repository("tests/it/source/walk.py").display()),
            &format!("python walk({kernel}, {optimized})"),
        ]);
    assert!(!text.contains("WRONG"), "{text}");
    let summary =
        text.split_once(&format!("walked: {depth} calls deep, ")).unwrap_or_else(|| panic!("{text}")).1;
    let right: usize = summary.split(' ').next().unwrap().parse().unwrap();
    assert!(right > 100, "nearly everything is optimized out: {text}");
}

macro_rules! walks {
    ($source:literal, $depth:literal: $($name:ident $recipe:literal)*) => {
        $(#[test] fn $name() { walk($source, $recipe, $depth) })*
    };
}

walks! { "tour.cl", 2:
    opencl_19_gfx900 "19 cl gfx900 -O0"
    opencl_19_gfx1100_wave64 "19 cl gfx1100:w64 -O0"
    opencl_22_gfx942 "22 cl gfx942 -O0"
    opencl_22_gfx1030 "22 cl gfx1030 -O0"
    hip_19_gfx1201 "19 hip gfx1201 -O0"
    hip_22_gfx1010_wave64 "22 hip gfx1010:w64 -O0"
    optimized_opencl_19_gfx1030 "19 cl gfx1030 -O2"
    optimized_opencl_19_gfx1201 "19 cl gfx1201 -O2 -gdwarf-4"
    optimized_opencl_22_gfx90a "22 cl gfx90a -O2"
    optimized_opencl_22_gfx1100 "22 cl gfx1100 -O2"
    optimized_hip_19_gfx942 "19 hip gfx942 -O2"
    optimized_hip_19_gfx1100 "19 hip gfx1100 -O2"
    optimized_hip_22_gfx1030_wave64 "22 hip gfx1030:w64 -O2"
    optimized_hip_22_gfx1201_wave64 "22 hip gfx1201:w64 -O2"
}

walks! { "calls.hip", 5:
    recursion_19_gfx908 "19 hip gfx908 -O0"
    recursion_22_gfx1201 "22 hip gfx1201 -O0"
    optimized_recursion_19_gfx900 "19 hip gfx900 -O2"
    optimized_recursion_19_gfx1100 "19 hip gfx1100 -O2"
    optimized_recursion_22_gfx90a "22 hip gfx90a -O2"
    optimized_recursion_22_gfx1030 "22 hip gfx1030 -O2"
}
