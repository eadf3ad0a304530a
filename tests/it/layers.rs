//! Modules depend one way: at the top in the order of `src/lib.rs`, and inside every folder without a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::common::repository;

/// A module or an item, from the crate's root.
type Name = Vec<String>;

/// The paths in one file, as written.
#[derive(Default)]
struct File {
    used: Vec<Name>,
    /// A `pub use` only passes a name on, and is no dependency.
    exported: Vec<Name>,
    defined: BTreeSet<String>,
}

/// Words, `::` and single marks, without comments and without the unit tests at the end.
fn tokens(text: &str) -> Vec<String> {
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    let mut tokens = Vec::new();
    for line in code.lines() {
        let chars = Vec::from_iter(line.split("//").next().unwrap().chars());
        let runs = chars.chunk_by(|&a, &b| is_word(a) && is_word(b) || a == ':' && b == ':');
        tokens.extend(runs.map(String::from_iter).filter(|token| !token.trim().is_empty()));
    }
    tokens
}

/// Reads `a::{b, c::d}` into `paths`, and returns the tokens after it.
fn read_paths<'a>(mut tokens: &'a [String], mut path: Name, paths: &mut Vec<Name>) -> &'a [String] {
    while tokens[0] != "{" {
        path.push(tokens[0].clone());
        if tokens.get(1).is_none_or(|next| next != "::") {
            paths.push(path);
            return &tokens[1..];
        }
        tokens = &tokens[2..];
    }
    while tokens[0] != "}" && tokens[1] != "}" {
        tokens = read_paths(&tokens[1..], path.clone(), paths);
        tokens = &tokens[if tokens[0] == "as" { 2 } else { 0 }..];
    }
    &tokens[if tokens[0] == "}" { 1 } else { 2 }..]
}

impl File {
    fn parse(text: &str) -> Self {
        let (mut file, tokens) = (Self::default(), tokens(text));
        let mut rest = &tokens[..];
        while let [first, second, ..] = rest {
            rest = match (first.as_str(), second.as_str()) {
                ("pub", "use") => read_paths(&rest[2..], Name::new(), &mut file.exported),
                (_, "::") => read_paths(rest, Name::new(), &mut file.used),
                ("struct" | "enum" | "trait" | "type" | "fn" | "const" | "static", _) => {
                    file.defined.insert(second.clone());
                    &rest[1..]
                }
                _ => &rest[1..],
            };
        }
        file
    }
}

struct Crate(BTreeMap<Name, File>);

impl Crate {
    fn read() -> Self {
        let mut this = Self(BTreeMap::new());
        this.add(&repository("src"), Name::new());
        this
    }

    fn add(&mut self, folder: &Path, module: Name) {
        for path in std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let stem = path.file_stem().unwrap().display().to_string();
            let name = module.iter().cloned().chain((stem != "mod").then(|| stem.clone())).collect();
            if stem.ends_with("tests") {
                continue;
            } else if path.is_dir() {
                self.add(&path, name);
            } else if path.extension().is_some_and(|end| end == "rs") {
                self.0.insert(name, File::parse(&std::fs::read_to_string(path).unwrap()));
            }
        }
    }

    /// The file that defines what `path` names in the file `from`; `None` if it is not of this crate.
    fn resolve(&self, from: &Name, path: &[String]) -> Option<Name> {
        let mut module = from.clone();
        for (index, word) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(word)].concat();
            match word.as_str() {
                "crate" => module.clear(),
                "super" => _ = module.pop(),
                "self" => {}
                _ if self.0.contains_key(&child) => module = child,
                _ if index == 0 => return None,
                _ => return Some(self.origin(&module, word).unwrap_or(module)),
            }
        }
        Some(module)
    }

    /// The file from which `module` has `item`, if it only passes it on.
    fn origin(&self, module: &Name, item: &String) -> Option<Name> {
        self.0.get(module)?.exported.iter().find_map(|export| {
            let (last, parent) = export.split_last()?;
            let source = self.resolve(module, &[parent, std::slice::from_ref(item)].concat())?;
            (last == item || last == "*" && self.0.get(&source)?.defined.contains(item)).then_some(source)
        })
    }

    /// Each file with each other file that it uses.
    fn uses(&self) -> BTreeSet<(Name, Name)> {
        let of = |(name, file): (&Name, &File)| {
            Vec::from_iter(
                file.used.iter().filter_map(|path| Some((name.clone(), self.resolve(name, path)?))),
            )
        };
        self.0.iter().flat_map(of).filter(|(user, used)| user != used).collect()
    }

    /// The uses that lie on a circle among the files and subfolders of one folder.
    fn circles(&self) -> Vec<String> {
        let mut edges = BTreeMap::new();
        for (user, used) in self.uses() {
            let depth = user.iter().zip(&used).take_while(|(a, b)| a == b).count();
            let entry = |name: &Name| Vec::from_iter(name.iter().take(depth + 1).cloned()).join("/");
            edges.insert((entry(&user), entry(&used)), format!("{} uses {}", user.join("/"), used.join("/")));
        }
        let reaches = |from: &String, to: &String, folder: usize| {
            let (mut seen, mut next) = (BTreeSet::new(), vec![from]);
            while let Some(node) = next.pop() {
                let inside =
                    edges.keys().filter(|(user, used)| user == node && depth_of(user, used) == folder);
                next.extend(inside.map(|(_, used)| used).filter(|&used| seen.insert(used)));
            }
            seen.contains(to)
        };
        let on_circle = edges.iter().filter(|((user, used), _)| reaches(used, user, depth_of(user, used)));
        on_circle.map(|(_, text)| text.clone()).collect()
    }
}

/// The depth of the folder that holds both entries, one of which may be its `mod.rs`.
fn depth_of(user: &str, used: &str) -> usize {
    user.matches('/').count().max(used.matches('/').count())
}

#[test]
fn a_module_uses_only_those_before_it() {
    let root = tokens(include_str!("../../src/lib.rs"));
    let order = Vec::from_iter(root.windows(2).filter(|pair| pair[0] == "mod").map(|pair| &pair[1]));
    let rank = |name: &Name| order.iter().position(|&module| Some(module) == name.first());
    let uses = Crate::read().uses();
    assert!(uses.len() > 100);
    for (user, used) in uses.iter().filter(|(user, _)| rank(user).is_some()) {
        assert!(rank(used) <= rank(user), "{user:?} uses {used:?}");
    }
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    let circles = Crate::read().circles();
    assert!(circles.is_empty(), "{}", circles.join("\n"));
}

#[test]
fn a_circle_is_seen_through_groups_and_exports() {
    let circles = |last: &str| {
        let files = [
            ("a", "pub use b::B; pub use c::*;"),
            ("a/b", "use super::{C as D, c::{self}}; pub struct B;"),
            ("a/c", "pub struct C; fn f() { super::d::e::g() }"),
            ("a/d", ""),
            ("a/d/e", last),
        ];
        let parse =
            |(name, text): (&str, _)| (name.split('/').map(String::from).collect(), File::parse(text));
        Crate(files.map(parse).into()).circles()
    };
    assert_eq!(circles("use std::fmt; // crate::a::B"), [""; 0]);
    assert_eq!(circles("use crate::a::B;"), ["a/b uses a/c", "a/c uses a/d/e", "a/d/e uses a/b"]);
}

#[test]
fn only_the_command_line_names_a_back_end() {
    for (user, used) in
        Crate::read().uses().into_iter().filter(|(_, used)| used.len() > 1 && used[0] == "backend")
    {
        assert!(
            ["cli", "fuzz"].contains(&&*user[0]) || user.starts_with(&used[..2]),
            "{user:?} uses {used:?}"
        );
    }
}

#[test]
fn gdbstub_and_tokio_stay_in_the_server() {
    for (name, file) in Crate::read().0.iter().filter(|(name, _)| name[0] != "server") {
        assert!(!file.used.iter().any(|path| ["gdbstub", "tokio"].contains(&&*path[0])), "{name:?}");
    }
}
