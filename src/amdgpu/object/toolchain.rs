//! What built a code object, as far as it says.

use object::{Object, ObjectSection};

use super::code_object::CodeObject;
use super::target::Setting;

#[derive(Clone, Copy, Default)]
pub struct Toolchain {
    /// The major version of its clang, or else of its linker.
    pub llvm: Option<u16>,
    /// Whether LLVM chose its instructions, rather than only assembled them.
    pub is_compiled: bool,
    /// Whether it is meant to survive XNACK, the replay of memory instructions after a page fault. Assembly that
    /// says "any" has mostly not thought of that.
    pub allows_replay: bool,
}

impl CodeObject {
    pub fn toolchain(&self) -> Toolchain {
        let file = self.file();
        let text = |name| {
            String::from_utf8_lossy(
                file.section_by_name(name).and_then(|it| it.data().ok()).unwrap_or_default(),
            )
        };
        let comment = text(".comment");
        let version = |tool| comment.split_once(tool)?.1.split('.').next()?.parse().ok();
        let clang = version("clang version ");
        // llc and Triton leave no comment, but LLVM's back end always writes this key of the metadata.
        let is_compiled = clang.is_some() || text(".note").contains(".uses_dynamic_stack");
        let allows_replay =
            self.target.xnack == Setting::On || self.target.xnack == Setting::Any && is_compiled;
        Toolchain { llvm: clang.or_else(|| version("LLD ")), is_compiled, allows_replay }
    }
}
