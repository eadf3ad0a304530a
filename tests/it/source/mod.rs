//! Source-level debugging in bare gdb and lldb, and the files that code comes in.

mod arguments;
mod awkward;
mod calls;
mod conditions;
mod containers;
mod foreign;
mod oddities;
mod optimized;
mod places;
mod pointers;
mod sessions;
mod walks;

use crate::common::{Stub, compile_with, repository};
use tempfile::TempDir;

/// One of `kernels/`, compiled.
struct Build {
    source: &'static str,
    code: String,
    folder: TempDir,
}

impl Build {
    /// `recipe` is a clang version, a language, a target and flags, such as `19 cl gfx900 -O0 -g`.
    fn new(source: &'static str, recipe: &str) -> Self {
        let [version, language, target, flags @ ..] = &recipe.split(' ').collect::<Vec<_>>()[..] else {
            panic!("bad recipe {recipe}")
        };
        let folder = tempfile::tempdir().unwrap();
        let (copy, code) =
            (folder.path().join(format!("kernel.{language}")), folder.path().join("code.hsaco"));
        std::fs::write(&copy, Self::text(source)).unwrap();
        compile_with(&format!("clang-{version}"), &copy, target, flags, &code);
        Self { source, code: code.display().to_string(), folder }
    }

    fn text(source: &str) -> String {
        std::fs::read_to_string(repository("tests/it/source/kernels").join(source)).unwrap()
    }

    /// The number of the line that ends in `// @tag`.
    fn line(&self, tag: &str) -> usize {
        1 + Self::text(self.source).lines().position(|line| line.ends_with(&format!("// @{tag}"))).unwrap()
    }

    /// Every kernel takes a buffer and the number 2.
    fn args<'a>(&'a self, kernel: &'a str, block: &'a str) -> Vec<&'a str> {
        let arguments = ["--grid", "1", "--block", block, "--arg", "zeros:1024", "--arg", "i32:2"];
        [&["run", &self.code, "--kernel", kernel], &arguments[..]].concat()
    }

    fn serve(&self, kernel: &str, block: &str) -> Stub {
        Stub::start(self.args(kernel, block))
    }
}
