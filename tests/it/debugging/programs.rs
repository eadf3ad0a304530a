//! Lanes, conditions and variables in a kernel that a program loads while it runs.

use super::launch::{Launch, Route};
use crate::common::{assert_in_order, scripted_gdb, scripted_lldb};

#[test]
fn gdb_sees_every_lane() {
    let commands = [
        r#"dprintf kernels.cl:7,"odd %d\n", i"#,
        "condition 1 i > 252",
        "break kernels.cl:6 if (float) product == 207.0 && threadIdx.x == 69",
        "continue",
        "print $lane",
        "lane print i / 16",
        "print sizeof $v0.u / 4",
        "next",
        "next",
        "print product",
        "continue",
    ];
    let text = scripted_gdb(&Launch::new(Route::EXEC, "scale", "-O0").args(), &commands);
    let parts = ["(0,0,0)/2\" hit", "$1 = 5", "lanes 0-15: 4", "$2 = 32", "$3 = -207", "exited normally"];
    assert_in_order(&text, &parts);
    assert_eq!(Vec::from_iter(text.lines().filter(|line| line.starts_with("odd "))), ["odd 253", "odd 255"]);
}

#[test]
fn both_clients_show_an_optimized_kernel_s_argument() {
    let launch = Launch::new(Route::EXEC, "scale", "-O2");
    let commands = ["break kernels.cl:8 if threadIdx.x == factor", "continue", "print $lane"];
    assert_in_order(&scripted_gdb(&launch.args(), &commands), &["factor=3", "$1 = 3"]);
    let commands = ["breakpoint set -f kernels.cl -l 8 -c 'threadIdx.x == 3'", "continue", "lane"];
    assert_in_order(&scripted_lldb(&launch.args(), &commands), &["factor=3", "[Current lane is 3]"]);
}
