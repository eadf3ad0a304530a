//! Breakpoint conditions in C, for a client that cannot compile them for the stub: lldb.

mod node;
mod parse;
mod typed;

use node::Node;

use super::thread::View;
use crate::model::{Error, Focus, Result, canonical};
use crate::target::Inspect;

/// An expression over the variables that are in scope at one address.
pub struct Condition(Node);

impl Condition {
    pub fn parse(view: &View, pc: u64, text: &str) -> Result<Self> {
        let scope = view
            .modules
            .iter()
            .zip(&view.translations)
            .find(|(loaded, _)| loaded.overlaps(&(pc..pc.saturating_add(1))));
        let (loaded, translation) = scope
            .ok_or_else(|| Error::Refused(format!("there is no code object at {pc:#x}, so no variables")))?;
        let scope = typed::Scope {
            tree: translation.tree(),
            address: canonical(pc.wrapping_sub(loaded.load_bias)),
            load_bias: loaded.load_bias,
        };
        parse::condition(&scope, text).map(Self)
    }

    /// The focused wave must be at the address that it was parsed for.
    pub fn holds(&self, view: &mut View, gpu: &mut dyn Inspect, focus: Focus) -> Result<bool> {
        Ok(self.0.evaluate(view, gpu, focus)? != 0)
    }
}
