//! A step in an editor, through `wavestub dap`.

use serde_json::{Value, json};

use crate::common::{Editor, compile};
use crate::report::{Report, seconds};

const STEPS: usize = 50;

pub fn figures(report: &mut Report) {
    let folder = tempfile::tempdir().unwrap();
    let code = compile("benches/figures/debugger.cl", "gfx1030", &["-g", "-O0"], folder.path());
    let [full, one] = [10_240, 1].map(|waves| {
        let flags = format!("--kernel=endless --grid={waves} --wave-slots={waves} --block=32 --arg=zeros:2M");
        let mut editor = Editor::start();
        let command = Vec::from_iter(["run", &code].into_iter().chain(flags.split(' ')));
        editor.ask("launch", json!({"command": command, "stopOnEntry": true}));
        editor.ask("configurationDone", Value::Null);
        let thread = editor.event("stopped")["threadId"].clone();
        seconds(|| (0..STEPS).for_each(|_| step_and_refresh(&mut editor, &thread)))
    });
    report.ratio("A step and an editor's refresh with 10,240 waves, against one", "s", full, one, 2.0);
}

/// What VS Code asks for after each stop: the threads, the stack, the scopes and the locals.
fn step_and_refresh(editor: &mut Editor, thread: &Value) {
    let stop = editor.go("next", thread);
    editor.threads();
    let scopes = editor.scopes(&stop["threadId"]);
    editor.children(&scopes[0]);
}
