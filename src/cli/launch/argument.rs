//! `--arg SPEC`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::buffer::{Buffer, has_extension};
use super::npy::Array;
use crate::amdgpu::object::{self, NumberType};
use crate::cli::size::parse_bytes;
use crate::model::parse_number;
use crate::model::printable;
use crate::sim::Argument;

pub struct Given {
    pub argument: Argument,
    /// The file that a buffer comes from.
    pub path: Option<PathBuf>,
    pub array: Option<Array>,
    /// What the kernel takes it for, or its elements.
    pub number: Option<NumberType>,
    /// That of a captured shader's buffer, which is no argument.
    pub name: Option<String>,
}

impl Given {
    pub fn parse(spec: &str) -> anyhow::Result<Self> {
        let (kind, value) = spec.split_once(':').unwrap_or_default();
        let argument = match kind {
            "i8" | "i16" | "i32" | "i64" | "u8" | "u16" | "u32" | "u64" => {
                Argument::Integer(integer(value, kind.starts_with('i'), kind[1..].parse()?)?)
            }
            "f16" => Argument::Float(half::f16::from_f64(float(value)?).to_le_bytes().into()),
            "f32" => Argument::Float(float::<f32>(value)?.to_le_bytes().into()),
            "f64" => Argument::Float(float::<f64>(value)?.to_le_bytes().into()),
            "hex" => Argument::Bytes(hex::decode(value).ok().context("write two hex digits for each byte")?),
            "zeros" => Argument::Buffer(parse_bytes(value)?, Vec::new().into()),
            "local" => Argument::Local(parse_bytes(value)?.try_into().unwrap_or(u32::MAX)),
            "file" => {
                let (path, member) = split_member(value);
                return Ok(Self::of_file(path, Buffer::open(path, member)?));
            }
            "raw" => return Ok(Self::of_file(value.as_ref(), Buffer::open_raw(value.as_ref())?)),
            _ => bail!(
                "write KIND:VALUE, where KIND is i32, u32, i64, u64, f16, f32, f64, hex, file, raw, zeros or local"
            ),
        };
        Ok(Self { argument, path: None, array: None, number: None, name: None })
    }

    /// A buffer of zeros, or a null pointer in place of an empty one.
    pub fn scratch(bytes: u64) -> Self {
        let argument = match bytes {
            0 => Argument::Integer(vec![0; 8]),
            _ => Argument::Buffer(bytes, Vec::new().into()),
        };
        Self { argument, path: None, array: None, number: None, name: None }
    }

    fn of_file(path: &Path, buffer: Buffer) -> Self {
        let argument = Argument::Buffer(buffer.data().len(), buffer.data().clone());
        let array = if let Buffer::Array(array) = buffer { Some(array) } else { None };
        Self { argument, path: Some(path.into()), array, number: None, name: None }
    }

    /// Refuses what would reach the kernel as other numbers than the user gave.
    pub fn check_type(&self, parameter: &object::Argument, wanted: NumberType) -> anyhow::Result<()> {
        let bits = 8 * u32::from(wanted.bytes());
        let is_number = parameter.value_kind == "by_value" && parameter.size == u32::from(wanted.bytes());
        let remedy = match (&self.argument, wanted) {
            _ if !is_number => return self.array.as_ref().map_or(Ok(()), |array| array.check_type(wanted)),
            (Argument::Integer(_) | Argument::Buffer(..), NumberType::Float(_)) => format!("f{bits}:VALUE"),
            (Argument::Float(_), NumberType::Signed(_)) => format!("i{bits}:VALUE"),
            (Argument::Float(_), NumberType::Unsigned(_)) => format!("u{bits}:VALUE"),
            (Argument::Float(_), NumberType::Bfloat16) => "u16:BITS".into(),
            _ => return Ok(()),
        };
        bail!("the kernel takes {wanted} here: pass --arg {remedy}, or hex:BYTES for these very bits")
    }
}

/// For `N=PATH`: the index of a buffer among the arguments, its size, and the path.
pub fn numbered<'a>(spec: &'a str, given: &[Given]) -> anyhow::Result<(u32, u64, &'a str)> {
    let named = |name: &str| {
        given.iter().position(|one| one.name.as_ref().is_some_and(|own| own.contains(&format!("\"{name}\""))))
    };
    let parts = spec
        .split_once('=')
        .and_then(|(index, path)| Some((index.parse().ok().or_else(|| Some(named(index)? as u32))?, path)));
    let buffers = (0..)
        .zip(given)
        .filter_map(|(index, one)| Some(format!("{index} for {}", printable(one.name.as_ref()?))));
    let buffers = Vec::from_iter(buffers).join(", ");
    ensure!(
        buffers.is_empty() || parts.is_some_and(|(index, _)| (index as usize) < given.len()),
        "write N=PATH, where N is a buffer's name, or {buffers}"
    );
    let (index, path) = parts.context("write N=PATH, where N counts the --arg flags from 0")?;
    let Some(&Given { argument: Argument::Buffer(size, _), .. }) = given.get(index as usize) else {
        bail!("argument {index} is not a buffer: name a file: or zeros: argument, counting from 0");
    };
    Ok((index, size, path))
}

/// `PATH.npz:NAME` names one array of an archive.
pub fn split_member(value: &str) -> (&Path, Option<&str>) {
    match value.rsplit_once(':') {
        Some((archive, member)) if has_extension(archive.as_ref(), &["npz"]) => {
            (archive.as_ref(), Some(member))
        }
        _ => (value.as_ref(), None),
    }
}

/// In hexadecimal, a signed number may also be given by its bits.
fn integer(text: &str, signed: bool, bits: u32) -> anyhow::Result<Vec<u8>> {
    let value = match text.strip_prefix('-') {
        Some(digits) => -i128::from(parse_number(digits)?),
        None => parse_number(text)?.into(),
    };
    let least = if signed && !text.starts_with("0x") { -1 << (bits - 1) } else { 0 };
    let most = least + (1 << bits) - 1;
    ensure!((least..=most).contains(&value), "the value does not fit: write one from {least} to {most}");
    Ok(value.to_le_bytes()[..bits as usize / 8].into())
}

fn float<T: std::str::FromStr>(text: &str) -> anyhow::Result<T> {
    text.parse().ok().context("write a number, as in 2.5, -1e-3, inf or nan")
}
