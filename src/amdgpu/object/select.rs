//! Picks the kernel that the user names.

use std::collections::BTreeSet;
use std::path::Path;

use super::code_object::{CodeObject, demangle};
use super::container::{list, open};
use super::kernel::Kernel;
use crate::amdgpu::chip::Chip;
use crate::model::{Error, Result, printable};

/// How many names an error message lists.
const LISTED: usize = 12;

/// One kernel and its code object. A C++ kernel goes by its symbol, its full signature or its bare name.
pub fn open_kernel(path: &Path, gfx: Option<&str>, name: Option<&str>) -> Result<(CodeObject, Kernel)> {
    let mut objects = open(path, gfx)?;
    let (index, kernel) = choose_kernel(&objects, name)
        .map_err(|error| Error::Input(format!("{}: {error}", path.display())))?;
    let mut object = objects.swap_remove(index);
    // Generic code gets the limits of the GPU that it is to run on, such as the size of its LDS.
    object.target.chip = gfx.map_or(Ok(object.target.chip), Chip::named)?;
    Ok((object, kernel))
}

fn choose_kernel(objects: &[CodeObject], name: Option<&str>) -> Result<(usize, Kernel)> {
    let all = || {
        let numbered = objects.iter().enumerate();
        numbered.flat_map(|(index, object)| object.kernels.iter().map(move |kernel| (index, kernel)))
    };
    if all().next().is_none() {
        let old = objects.iter().any(|object| object.target.version == Some(2));
        return Err(Error::Input(if old {
            "code object version 2 is not supported: rebuild it with clang 12 or later".into()
        } else {
            "it has no kernel: mark one `kernel` or `__global__`, and build for amdgcn-amd-amdhsa".into()
        }));
    }
    let mut matches: Vec<_> = all()
        .filter(|(_, kernel)| name.map_or(kernel.kind() == "normal", |name| kernel.name == name))
        .collect();
    for fits in [is_called, is_instance_of] {
        if let (Some(name), []) = (name, &matches[..]) {
            matches = all().filter(|(_, kernel)| fits(&demangle(&kernel.name), name)).collect();
        }
    }
    // A template's kernel can be in several of a library's objects.
    let names: BTreeSet<_> = matches.iter().map(|(_, kernel)| &kernel.name).collect();
    match names.len() {
        1 => Ok((matches[0].0, matches[0].1.clone())),
        0 => {
            let name = name.unwrap_or_default();
            let mut names: Vec<_> = all().map(|(_, kernel)| demangle(&kernel.name)).collect();
            names.sort_by_key(|candidate| !candidate.contains(name));
            let (name, names) = (printable(name), list(names, LISTED));
            Err(Error::Input(format!("it has no kernel `{name}`: give --kernel one of {names}")))
        }
        count => {
            let names = list(names.into_iter().map(|name| demangle(name)), LISTED);
            Err(Error::Input(format!("{count} kernels fit: give --kernel one of {names}")))
        }
    }
}

/// Whether `name` could pick the kernel with this symbol.
pub fn is_named(symbol: &str, name: &str) -> bool {
    let signature = demangle(symbol);
    symbol == name || is_called(&signature, name) || is_instance_of(&signature, name)
}

/// Whether `name` is `signature`, perhaps less its result, namespaces, template arguments or parameters.
fn is_called(signature: &str, name: &str) -> bool {
    signature.match_indices(name).any(|(at, _)| {
        let (before, after) = (&signature[..at], &signature[at + name.len()..]);
        let outermost = before.matches(['(', '<']).count() == before.matches([')', '>']).count();
        outermost
            && (before.is_empty() || before.ends_with([' ', ':']))
            && (after.is_empty() || after.starts_with(['(', '<']))
    })
}

/// Whether `name` is the template of `signature` with its first arguments, as a caller would write them.
fn is_instance_of(signature: &str, name: &str) -> bool {
    let Some((template, wanted)) = name.split_once('<') else { return false };
    let Some((_, own)) = signature.split_once(&format!("{template}<")) else { return false };
    let (own, wanted) = (plain_arguments(own), plain_arguments(wanted));
    let rest = wanted.strip_suffix('>').and_then(|wanted| own.strip_prefix(wanted));
    is_called(signature, template) && rest.is_some_and(|rest| rest.starts_with([',', '>']))
}

/// Without spaces, and without the casts that the demangler puts before numbers, as in `(unsigned int)64`.
fn plain_arguments(arguments: &str) -> String {
    let mut plain = String::new();
    for part in arguments.replace(' ', "").split_inclusive(')') {
        let uncast = part.strip_suffix(')').and_then(|part| part.rsplit_once('(')).map(|(before, _)| before);
        plain += uncast.unwrap_or(part);
    }
    plain
}
