//! Makes one function again of an OpenCL kernel that clang 21 and later split in two.
//!
//! The kernel's body becomes `__clang_ocl_kern_imp_NAME`, and the kernel a wrapper that calls or inlines it. Left
//! like that, `break NAME` would stop twice and `next` would step over the whole body.

use std::ops::Range;

use gimli::constants::*;

use super::carrier::Caller;
use super::image::Image;
use super::tree::{Id, Row, Tree, Value};
use crate::amdgpu::object::KERNEL_BODY_PREFIX;
use crate::source::unwind::Program;

impl Tree {
    pub fn merge_kernel_wrappers(&mut self, program: &Program, image: &mut Image) {
        let functions: Vec<_> = self
            .ids()
            .filter(|&id| self[id].tag == DW_TAG_subprogram && !self[id].ranges.is_empty())
            .collect();
        for &wrapper in &functions {
            let entry = self[wrapper].ranges[0].start;
            let Some(kernel) = program.object.kernel_at(entry) else { continue };
            let body_name = format!("{KERNEL_BODY_PREFIX}{}", kernel.name);
            let is_body = |id: &&Id| self.text(**id, DW_AT_linkage_name) == Some(&body_name);
            let inlined = self[wrapper].children.iter().find(is_body).copied();
            let body = functions.iter().find(is_body).copied();
            if let Some(inlined) = inlined {
                self.dissolve(inlined, wrapper);
            }
            let Some(body) = body else { continue };
            let code = self[body].ranges[0].clone();
            let mut callers = program.object.functions.iter().map(|function| function.range.start);
            let has_other_callers =
                callers.any(|at| at != entry && program.callees(at).contains(&code.start));
            if inlined.is_none() {
                let launcher = format!("{}.launch", kernel.name);
                self[wrapper].set(DW_AT_name, Value::Text(launcher.as_str().into()));
                self[body].remove(DW_AT_linkage_name);
                // The wrapper repeats the body's first and last lines, and a breakpoint there would stop twice.
                let own = self[wrapper].ranges[0].clone();
                let first = self.rows_in(wrapper, own.clone()).next().map(|row| row.line);
                for row in self.rows_in(wrapper, own) {
                    (row.line, row.is_statement) = (first.unwrap_or(0), false);
                }
                image.rename(entry, launcher, Caller::Dispatch);
                let caller = if has_other_callers { Caller::Function } else { Caller::Wrapper };
                image.rename(code.start, kernel.name.clone(), caller);
            } else if !has_other_callers {
                // Nothing runs this copy, and it would give every breakpoint a second location.
                self.rows_in(body, code).for_each(|row| (row.line, row.is_statement) = (0, false));
            }
        }
    }

    fn rows_in(&mut self, function: Id, code: Range<u64>) -> impl Iterator<Item = &mut Row> {
        let unit = self[function].unit;
        let rows = self.units[unit].sequences.iter_mut().flat_map(|sequence| &mut sequence.rows);
        rows.filter(move |row| code.contains(&row.address))
    }

    /// Replaces the wrapper's variables with those of its inlined body.
    fn dissolve(&mut self, inlined: Id, wrapper: Id) {
        let mut children = std::mem::take(&mut self[inlined].children);
        self[inlined].ranges.clear();
        // Variables that were optimized out, and those in LDS, are only in the body's other entries.
        let mut described: Vec<_> = children.iter().flat_map(|&child| self.origins(child).last()).collect();
        let origin = self.origins(inlined).last();
        let bodies =
            self.ids().filter(|&id| self[id].tag == DW_TAG_subprogram && self.origins(id).last() == origin);
        let variables =
            bodies.flat_map(|body| &self[body].children).filter(|&&child| self[child].is_variable());
        for variable in variables.flat_map(|&variable| self.origins(variable).last()).collect::<Vec<_>>() {
            if !described.contains(&variable) {
                described.push(variable);
                let attributes = vec![(DW_AT_abstract_origin, Value::Reference(variable))];
                children.push(self.add(Some(wrapper), self[variable].tag, attributes));
            }
        }
        children.sort_by_key(|&child| (!self[child].is_variable(), self.origins(child).last()));
        for &child in &children {
            self[child].parent = Some(wrapper);
        }
        self[wrapper].children = children;
    }
}
