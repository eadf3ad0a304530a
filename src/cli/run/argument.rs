//! `--arg SPEC`.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};

use super::{npy, parse_bytes};
use crate::model::parse_number;
use crate::sim::Argument;

/// A pipe's size is known only once it has been read.
const MAX_PIPE_BYTES: u64 = 1 << 30;

pub struct Given {
    pub argument: Argument,
    /// The file that a buffer comes from.
    pub path: Option<PathBuf>,
    /// What came before the data, if that is a `.npy` file.
    pub npy_header: Option<Vec<u8>>,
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
            "zeros" => Argument::Buffer(parse_bytes(value)?, Box::new(std::io::empty())),
            "local" => Argument::Local(parse_bytes(value)?.try_into().unwrap_or(u32::MAX)),
            "file" => return Self::open(value.into()),
            _ => bail!(
                "write KIND:VALUE, where KIND is i32, u32, i64, u64, f16, f32, f64, hex, file, zeros or local"
            ),
        };
        Ok(Self { argument, path: None, npy_header: None })
    }

    fn open(path: PathBuf) -> anyhow::Result<Self> {
        let unreadable = |error| anyhow::anyhow!("{error}; check the path");
        let file = File::open(&path).map_err(unreadable)?;
        let metadata = file.metadata()?;
        let (mut size, mut contents): (u64, Box<dyn Read>) = if metadata.is_file() {
            (metadata.len(), Box::new(file))
        } else {
            let mut bytes = Vec::new();
            let size = file.take(MAX_PIPE_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)? as u64;
            ensure!(size <= MAX_PIPE_BYTES, "a pipe may give at most 1 GiB: use a regular file");
            (size, Box::new(Cursor::new(bytes)))
        };
        let npy_header =
            npy::is_named_so(&path).then(|| npy::read_header(&mut contents, size)).transpose()?;
        size -= npy_header.as_ref().map_or(0, |header| header.len() as u64);
        Ok(Self { argument: Argument::Buffer(size, contents), path: Some(path), npy_header })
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
