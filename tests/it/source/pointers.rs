//! A pointer that is reached through another stays its lane's.

use super::Build;
use crate::common::{Stub, assert_in_order};

fn serve(build: &Build) -> Stub {
    Stub::start(["run", &build.code, "--grid=2", "--block=8", "--arg=zeros:64", "--arg=i32:2"])
}

#[test]
fn gdb_keeps_and_watches_it_across_a_change_of_lane() {
    let build = Build::new("pointers.hip", "19 hip gfx1100 -O0 -g");
    let stop = format!("tbreak {}", build.line("touch"));
    let commands = [
        &stop,
        "continue",
        "set $lane = 3",
        "print span.mine",
        "print (*again)->shared",
        "print *numbers",
        "watch -l *span.mine",
        "set $lane = 5",
        "print *$1",
        "thread 2",
        "print *$2",
        "continue",
    ];
    let values =
        ["$3 = {low = 16, high = 131072}", "$4 = 103", "$5 = 0", "Old value = 103", "New value = 104"];
    assert_in_order(&serve(&build).gdb(&commands), &values);
}

#[test]
fn the_program_can_use_one_that_the_user_assigns() {
    let build = Build::new("pointers.hip", "22 hip gfx942 -O0 -g");
    let stop = format!("tbreak {}", build.line("touch"));
    let commands =
        [&stop, "continue", "set var span.mine = &other", "print span.mine == &other", "next", "print other"];
    assert_in_order(&serve(&build).gdb(&commands), &["$1 = true", "$2 = 0"]);
}

#[test]
fn lldb_follows_it_in_each_lane() {
    let build = Build::new("pointers.hip", "19 hip gfx1100 -O0 -g");
    let stop = format!("b {}", build.line("touch"));
    let commands = [&stop, "continue", "v *span.mine", "register write lane 5", "v *span.mine"];
    assert_in_order(&serve(&build).lldb(&commands), &["mine = 100", "mine = 105"]);
}
