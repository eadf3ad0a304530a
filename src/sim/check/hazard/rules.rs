//! The rules of `regdb/hazards.json`. `regdb/hazards.md` describes its keys.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::pattern::{Classes, Pattern, Subject, is_named};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::object::Toolchain;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Table {
    classes: Classes,
    waits: BTreeMap<String, Counts>,
    rules: Vec<RuleText>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleText {
    #[serde(rename = "in")]
    chips: String,
    what: String,
    first: String,
    #[serde(default)]
    via: Vec<StepText>,
    then: String,
    wait: Option<Wait>,
    counting: Option<String>,
    #[serde(default)]
    unless: Vec<String>,
    fix: Option<String>,
    #[serde(default)]
    only: Vec<Scope>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct StepText {
    is: String,
    wait: Option<Wait>,
    #[serde(default)]
    unless: Vec<String>,
    #[serde(default)]
    adds: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Wait {
    Always(u8),
    By(Counts),
    Named(String),
}

/// By the class of the instruction before.
type Counts = BTreeMap<String, u8>;

/// The code to which a rule is limited.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// LLVM's own output: it waits there though AMD's guides ask for nothing.
    Compiled,
    /// Code whose memory instructions may be replayed after a page fault.
    Xnack,
    /// From this version of LLVM on. Earlier ones never wait there, so each of their kernels would be reported.
    Llvm(u16),
}

pub struct Rule {
    chips: Vec<String>,
    pub what: String,
    pub first: Pattern,
    /// The last is the instruction that is reported.
    pub steps: Vec<Step>,
    /// The instructions that count towards a wait. `None` counts wait states.
    pub counting: Option<Pattern>,
    pub fix: Option<String>,
    pub only: Vec<Scope>,
}

pub struct Step {
    pub is: Pattern,
    /// How long after the step before it this one can come. With none, what is left of the last wait holds.
    waits: Vec<(Option<Pattern>, u8)>,
    pub unless: Vec<Pattern>,
    /// Its registers are new ones, and the last step must use both those and the earlier.
    pub adds: bool,
}

pub static RULES: LazyLock<Vec<Rule>> = LazyLock::new(|| {
    let Table { classes, waits, rules } =
        serde_json::from_str(include_str!("../../../../regdb/hazards.json"))
            .expect("regdb/hazards.json is valid");
    let parse = |text: &String| Pattern::parse(text, &classes);
    let by_class =
        |counts: &Counts| Vec::from_iter(counts.iter().map(|(class, &count)| (Some(parse(class)), count)));
    let step = |text: StepText| Step {
        is: parse(&text.is),
        waits: match text.wait {
            None => Vec::new(),
            Some(Wait::Always(count)) => vec![(None, count)],
            Some(Wait::By(counts)) => by_class(&counts),
            Some(Wait::Named(name)) => by_class(&waits[&name]),
        },
        unless: text.unless.iter().map(parse).collect(),
        adds: text.adds,
    };
    let rule = |text: RuleText| {
        let last = StepText { is: text.then, wait: text.wait, unless: text.unless, adds: false };
        Rule {
            chips: text.chips.split(' ').map(String::from).collect(),
            what: text.what,
            first: parse(&text.first),
            steps: text.via.into_iter().chain([last]).map(step).collect(),
            counting: text.counting.as_ref().map(parse),
            fix: text.fix,
            only: text.only,
        }
    };
    rules.into_iter().map(rule).collect()
});

impl Rule {
    pub fn applies(&self, chip: &Chip, toolchain: Toolchain) -> bool {
        let is_in_scope = |scope| match scope {
            Scope::Compiled => toolchain.is_compiled,
            Scope::Xnack => toolchain.allows_replay,
            Scope::Llvm(version) => toolchain.llvm >= Some(version),
        };
        self.chips.iter().any(|name| is_named(chip, name)) && self.only.iter().copied().all(is_in_scope)
    }
}

impl Step {
    /// `None` if it has no wait of its own.
    pub fn wait_after(&self, earlier: &Subject) -> Option<u8> {
        let mut waits = self.waits.iter();
        let found = waits.find(|(class, _)| class.as_ref().is_none_or(|class| class.matches(earlier)));
        (!self.waits.is_empty()).then(|| found.map_or(0, |(_, count)| *count))
    }
}
