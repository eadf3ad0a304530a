//! The helpers in `common` fail a test whose programs fail, even after the last line that it expects.

use std::process::Command;

use crate::common::{Stub, run, scripted_gdb, wait};

#[test]
#[should_panic = "the program crashed"]
fn a_client_that_crashes_at_the_end() {
    Stub::start(["demo"]).gdb(&["stepi", "python import os; os.abort()"]);
}

#[test]
#[should_panic = "the program crashed"]
fn a_client_that_crashes_under_the_stub() {
    scripted_gdb(&["demo"], &["stepi", "python import ctypes; ctypes.string_at(0)"]);
}

#[test]
#[should_panic = "the program crashed"]
fn a_stub_that_crashed_unnoticed() {
    let mut stub = Stub::start(["demo"]);
    run(Command::new("kill").args(["-ABRT", &stub.child.id().to_string()])).success();
    wait(&mut stub.child);
}
