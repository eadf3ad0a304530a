//! Whether this machine allows this back end.

use super::card::{self, Card};
use super::journal::Abandoned;
use crate::model::Result;
use crate::os::Check;

/// Opens what `attach` opens, and touches no register.
pub fn doctor(card: &Card) -> Vec<Check> {
    let check = |what: &str, outcome| Check { what: what.into(), outcome };
    let lockdown = card::lockdown(&card.sys);
    let open = || -> Result<String> {
        for node in ["amdgpu_regs2", "amdgpu_gprwave", "amdgpu_gfxoff", "amdgpu_vram", "amdgpu_iomem"] {
            card.open(node, true)?;
        }
        card.open_render_node().map(|_| "all can be opened".into())
    };
    let mut checks = vec![check("lockdown", lockdown)];
    // Each check would only repeat the failure of the one before.
    if checks[0].outcome.is_ok() {
        checks.push(check("nodes", open().map_err(|error| error.to_string())));
    }
    if checks.iter().all(|check| check.outcome.is_ok()) {
        let chip = card.identify().map(|identity| identity.chip.name.clone());
        checks.push(check("chip", chip.map_err(|error| error.to_string())));
    }
    if !Abandoned::on(card).is_empty() {
        let remedy = format!("run `wavestub doctor --resume {}`", card.number);
        checks.push(check(
            "halts",
            Err(format!("a wavestub was killed before it could undo its halt; {remedy}")),
        ));
    }
    checks
}
