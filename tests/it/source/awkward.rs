//! Types and code that stock debuggers misread without help.

use super::Build;
use crate::common::{assert_in_order, scripted_gdb};

fn build() -> Build {
    Build::new("awkward.hip", "19 hip gfx900 -O0 -g")
}

#[test]
fn conditions_take_references_bf16_and_scoped_enumerators() {
    let build = build();
    for (place, condition, lane) in [
        ("choose", "seed == 9", 9),
        ("choose", "seed != 0", 3),
        ("lambda", "l == 9", 9),
        ("ready", "halved == 4.5", 9),
        ("ready", "far == Far::One", 11),
    ] {
        let stop = format!("break {} if {condition}", build.line(place));
        let text = scripted_gdb(&build.args("awkward", "64"), &[&stop, "continue", "p $lane"]);
        assert!(text.contains(&format!("$1 = {lane}\n")), "{condition}: {text}");
    }
}

#[test]
fn lldb_shows_the_bits_of_a_bf16() {
    let build = build();
    let stop = format!("b {}", build.line("ready"));
    let text = build.serve("awkward", "64").lldb(&[&stop, "continue", "register write lane 9", "v halved"]);
    assert!(text.contains(&format!("halved = {}\n", 4.5f32.to_bits() >> 16)), "{text}");
}

#[test]
fn a_reverse_step_keeps_its_lane_through_a_spill() {
    let build = build();
    let stop = format!("break {} if l == 3", build.line("after"));
    let back = [&stop, "continue", "delete", "reverse-step", "reverse-step", "p $lane", "p seed"];
    assert_in_order(&scripted_gdb(&build.args("awkward", "64"), &back), &["$1 = 3\n", ": 3\n"]);
}

#[test]
fn globals_do_not_turn_to_zero_after_the_end() {
    let commands = ["set var primes[0] = 1", "p primes", "continue", "p primes"];
    let text = build().serve("awkward", "64").gdb(&commands);
    assert_in_order(&text, &["{1, 3, 5, 7}", "exited normally", "Cannot access memory"]);
}
