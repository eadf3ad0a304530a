//! Where an optimized kernel's arguments still have the values that it was launched with.
//!
//! Clang gives them no location, so they are read from the kernarg segment. How far that is right only the source
//! tells. We open no path that a code object names: the text is embedded, or comes from the client.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use gimli::constants::*;
use rustc_hash::FxHashMap;

use super::assignments::{Parameter, SourceFile};
use super::tree::{File, Id, Md5, Tree, Value};

/// A source file, as the line table names it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceName {
    pub path: PathBuf,
    pub md5: Option<Md5>,
}

#[derive(Default)]
pub struct Arguments {
    /// For each parameter, the last line at whose start it is known to be unchanged.
    unchanged_through: FxHashMap<Id, u32>,
    /// Those whose source has not been seen.
    unread: BTreeSet<Id>,
}

impl Arguments {
    /// Without the source, a parameter is known only down to the line after the signature.
    pub fn new(tree: &Tree, parameters: BTreeSet<Id>) -> Self {
        let after_signature = |id: Id| {
            let siblings = tree[id].parent.iter().flat_map(|&kernel| &tree[kernel].children);
            let all = siblings.filter(|&&it| tree[it].tag == DW_TAG_formal_parameter);
            all.map(|&it| tree.line_of(it)).max().unwrap_or(0).saturating_add(1)
        };
        let unchanged_through = parameters.iter().map(|&id| (id, after_signature(id))).collect();
        let mut arguments = Self { unchanged_through, unread: parameters };
        let embedded = arguments.unread.iter().filter_map(|&id| file_of(tree, id)?.1.text.as_deref());
        for text in BTreeSet::from_iter(embedded) {
            arguments.read(tree, text, |id| {
                file_of(tree, id).is_some_and(|(_, file)| file.text.as_deref() == Some(text))
            });
        }
        arguments
    }

    pub fn is_unchanged(&self, parameter: Id, line: u32) -> bool {
        self.unchanged_through.get(&parameter).is_some_and(|&last| line <= last)
    }

    /// The files that would tell more. A line table has the checksums of all its files or of none, and clang has none
    /// for some of libstdc++'s.
    pub fn wanted_sources(&self, tree: &Tree) -> impl Iterator<Item = SourceName> {
        self.unread.iter().filter_map(|&id| source_of(tree, id))
    }

    pub fn read_source(&mut self, tree: &Tree, source: &SourceName, text: &str) {
        self.read(tree, text, |id| source_of(tree, id).as_ref() == Some(source));
    }

    /// Takes `text` for the source of the parameters that it `declares`.
    fn read(&mut self, tree: &Tree, text: &str, declares: impl Fn(Id) -> bool) {
        let declared = self.unread.extract_if(.., |&id| declares(id));
        let mut source = None;
        for id in declared {
            let parameter = Parameter {
                name: tree.name(id).unwrap_or_default(),
                line: tree.line_of(id),
                ty: tree.type_of(id),
            };
            let last = source.get_or_insert_with(|| SourceFile::new(tree, text)).unchanged_through(parameter);
            self.unchanged_through.extend(last.map(|last| (id, last)));
        }
    }
}

fn source_of(tree: &Tree, id: Id) -> Option<SourceName> {
    let (root, file) = file_of(tree, id)?;
    let folder = Path::new(tree.text(root, DW_AT_comp_dir).unwrap_or_default()).join(&*file.directory);
    Some(SourceName { path: folder.join(&*file.name), md5: file.md5 })
}

/// The file that declares `id`, after the root of the unit that lists it.
fn file_of(tree: &Tree, id: Id) -> Option<(Id, &File)> {
    tree.origins(id).find_map(|id| {
        let (&Value::File(index), unit) = (tree[id].get(DW_AT_decl_file)?, &tree.units[tree[id].unit]) else {
            return None;
        };
        Some((unit.root, unit.files.get(index)?))
    })
}
