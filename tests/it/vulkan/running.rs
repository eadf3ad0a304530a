//! Results, refusals, faults and checks, with no debugger.

use super::rig::{CURRENT, DEBIAN, Driver, line};
use crate::common::{assert_in_order, run};

const SOUND: &str = "sums grids secondary transfers mix scratch texels queries events conditions semaphores sync_file \
                     host_memory bytes";

fn gives_right_results_and_no_findings(driver: &Driver, gpus: &[&str]) {
    for gfx in gpus {
        for flags in [&["--gfx", gfx][..], &["--gfx", gfx, "--check"]] {
            let outcome = run(&mut driver.play(flags, SOUND));
            assert!(!outcome.stderr.contains("wavestub"), "{}", outcome.stderr);
            assert_eq!(outcome.success(), "ok\n");
        }
    }
}

#[test]
fn every_kind_of_compute_work_runs_on_both_rings() {
    gives_right_results_and_no_findings(&DEBIAN, &["gfx1030", "gfx1100"]);
}

#[test]
#[ignore = "needs a current RADV"]
fn it_runs_on_a_current_driver_too() {
    gives_right_results_and_no_findings(&CURRENT, &["gfx1030", "gfx1100", "gfx1201"]);
}

#[test]
fn a_program_runs_without_the_layer_and_with_two_gpus() {
    let mut command = DEBIAN.play(&["--gpus", "2"], "sums");
    assert_eq!(run(command.env("WAVESTUB_NO_LAYER", "1")).success(), "ok\n");
}

#[test]
fn a_gpu_without_graphics_refuses_work_for_the_graphics_ring() {
    let outcome = run(&mut DEBIAN.play(&["--gfx", "gfx90a"], "sums"));
    assert_in_order(&outcome.stderr, &["no graphics ring"]);
    assert!(outcome.status != 0 && !outcome.stdout.contains("ok"), "{outcome:?}");
}

#[test]
fn what_cannot_run_is_named_and_loses_the_device() {
    for (scene, status, cause) in [
        ("draw", 3, "the simulator lacks the PM4 packet 0x2d (DRAW_INDEX_AUTO, a draw)"),
        ("image", 1, "the simulator cannot execute `image_load"),
        ("endless", 1, "deadlock: no wave can get on (1 spinning)"),
        ("lost_query", 1, "memory violation: lane 8 reads"),
    ] {
        let outcome = run(&mut DEBIAN.play(&["--gfx", "gfx1030"], scene));
        assert_in_order(&outcome.stderr, &[cause]);
        assert_in_order(&outcome.stdout, &["device lost"]);
        assert_eq!(outcome.status, status, "{scene}");
    }
}

#[test]
fn a_fault_names_its_shader_and_its_buffer_and_says_why_it_has_no_line() {
    let outcome = run(&mut DEBIAN.play(&["--gfx", "gfx1100"], "wild"));
    let parts =
        ["lane 8 reads 0x8", "of VkBuffer \"", "chase+0x", "Wave (1,0,0)/1", "that of Mesa 26.1 does"];
    assert_in_order(&outcome.stderr, &parts);
}

#[test]
#[ignore = "needs a current RADV"]
fn a_fault_names_its_line_whichever_way_the_spirv_gives_it() {
    let folder = tempfile::tempdir().unwrap();
    for (flags, expected) in [
        (&["-g"][..], line("chase.comp", "CHASE")),
        (&["-gVS"], line("chase.comp", "CHASE")),
        (&[], "compile it with -g".into()),
    ] {
        CURRENT.compile("chase.comp", flags, &folder.path().join("chase.spv"));
        let outcome = run(CURRENT.play(&["--gfx", "gfx1201"], "wild").current_dir(&folder));
        assert_in_order(&outcome.stderr, &["lane 8 reads", &expected]);
    }
}

#[test]
fn checks_know_each_buffer_within_one_allocation() {
    for (scene, finding) in [
        ("stray", "byte 1032 of VkBuffer \"in\", which has 1024 bytes"),
        ("overrun", "lanes 0-63 read byte 1024 of a descriptor that has 1024 bytes of VkBuffer \"in\""),
        ("destroyed", "of VkBuffer \"gone\", which has 1024 bytes and was freed by vkDestroyBuffer"),
    ] {
        let outcome = run(&mut DEBIAN.play(&["--check"], scene));
        assert_in_order(&outcome.stderr, &["check failed: out-of-bounds", finding]);
        assert_eq!(outcome.status, 1);
    }
}

#[test]
fn robust_access_may_pass_the_end_of_a_descriptor() {
    assert_eq!(run(DEBIAN.play(&["--check"], "overrun").env("ROBUST", "1")).success(), "ok\n");
}

#[test]
fn names_and_bounds_are_known_below_the_validation_layer() {
    let mut command = DEBIAN.play(&["--check"], "stray");
    let outcome =
        run(command.env("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation").env("VK_LOADER_DEBUG", "layer"));
    assert_in_order(
        &outcome.stderr,
        &["Inserted device layer \"VK_LAYER_KHRONOS_validation", "VkBuffer \"in\"", "chase+0x"],
    );
}
