//! Registers as users type and read them.

use super::{Database, Field, Register};
use crate::model::{Error, Result, parse_number, printable};

impl Database {
    /// By a name in any case, with or without `mm`, `reg`, `ix` or `SQ_WAVE_`. The error suggests similar names.
    pub fn find(&self, typed: &str) -> Result<&Register> {
        let name = typed.to_ascii_uppercase();
        let bare =
            ["MM", "REG", "IX", "$"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(&name);
        [&name, bare, &format!("SQ_WAVE_{bare}")].iter().find_map(|name| self.register(name)).ok_or_else(
            || {
                let similar = similar(bare, self.registers.keys().map(String::as_str));
                let remedy = match similar.is_empty() {
                    true => "`wavestub regs list` shows the names".to_owned(),
                    false => format!("did you mean {}?", similar.join(", ")),
                };
                Error::Input(format!("this GPU has no register {}: {remedy}", printable(typed)))
            },
        )
    }
}

/// Up to five of `names` that hold `typed` or are a few slips away from it, nearest first.
fn similar<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let distance = |name: &str| {
        let short = name.strip_prefix("SQ_WAVE_").unwrap_or(name);
        strsim::osa_distance(typed, name).min(strsim::osa_distance(typed, short))
    };
    let mut near: Vec<_> = names
        .filter(|name| typed.len() <= 2 * name.len())
        .map(|name| (distance(name), name))
        .filter(|(distance, name)| *distance <= 1 + typed.len() / 6 || name.contains(typed))
        .collect();
    near.sort_unstable();
    near.into_iter().take(5).map(|(_, name)| name).collect()
}

impl Register {
    /// One `FIELD = VALUE` a line, then the value's name if it has one. Empty if the register has no fields.
    pub fn decode(&self, value: u32) -> String {
        let line = |field: &Field| match (field.get(value), field.name_of(field.get(value))) {
            (value, Some(name)) => format!("{} = {value} {}\n", field.name, printable(name)),
            (value, None) => format!("{} = {value}\n", field.name),
        };
        self.fields.iter().map(line).collect()
    }

    /// The bits of `value` that no field covers.
    pub fn stray_bits(&self, value: u32) -> u32 {
        self.fields.iter().fold(value, |rest, field| rest & !field.mask())
    }

    /// The value that `FIELD=VALUE` settings make. Other fields are zero.
    pub fn encode(&self, settings: &[String]) -> Result<u32> {
        let (mut all, mut taken) = (0, 0);
        for setting in settings {
            let (name, text) = setting
                .split_once('=')
                .ok_or_else(|| Error::Input(format!("`{setting}` sets nothing: write FIELD=VALUE")))?;
            let field = self.find(name.trim())?;
            if taken & field.mask() != 0 {
                return Err(Error::Input(format!("the bits of {} are set twice: drop one", field.name)));
            }
            taken |= field.mask();
            all = field.set(all, field.parse(text.trim())?);
        }
        Ok(all)
    }

    fn find(&self, typed: &str) -> Result<&Field> {
        self.fields.iter().find(|field| field.name.eq_ignore_ascii_case(typed)).ok_or_else(|| {
            let names = || self.fields.iter().map(|field| field.name.as_str());
            let similar = similar(&typed.to_ascii_uppercase(), names());
            let remedy = match similar.is_empty() {
                true if self.fields.is_empty() => "it is one number".to_owned(),
                true => format!("it has {}", names().collect::<Vec<_>>().join(", ")),
                false => format!("did you mean {}?", similar.join(", ")),
            };
            Error::Input(format!("{} has no field {typed}: {remedy}", self.name))
        })
    }
}

impl Field {
    /// A number that fits, or the name of a value.
    fn parse(&self, text: &str) -> Result<u32> {
        let value = parse_number(text).or_else(|error| match self.value_of(text) {
            Some(value) => Ok(value.into()),
            None if self.values.is_empty() => Err(error),
            None => Err(Error::Input(format!(
                "{} has no value {text}: give a number, or a name that `wavestub regs list REGISTER` shows",
                self.name
            ))),
        })?;
        let most = self.get(u32::MAX);
        u32::try_from(value).ok().filter(|&value| value <= most).ok_or_else(|| {
            let width = most.count_ones();
            Error::Input(format!(
                "{text} is too wide for the {width}-bit field {}: the most is {most}",
                self.name
            ))
        })
    }
}
