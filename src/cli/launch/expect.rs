//! `--expect N=PATH`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};

use super::argument::{Given, numbered, split_member};
use super::buffer::{Buffer, has_extension};
use super::save::{ranges_of, read_buffer};
use crate::amdgpu::object::NumberType;
use crate::analysis::values::compare::{Comparison, Terms, Tolerance};
use crate::file::{Contents, Output};
use crate::model::{Address, Element, Error, Mismatch};
use crate::sim::Device;

#[derive(clap::Args)]
pub struct ExpectArgs {
    /// Compare the buffer of argument N with a NumPy array or a --save when the kernel ends, and name the store
    /// behind the first wrong element. A debugger stops at that store
    #[arg(long, value_name = "N=PATH")]
    expect: Vec<String>,
    /// The error that --expect allows a float, relative to the expected value
    #[arg(long, value_name = "REL", default_value = "0", requires = "expect", value_parser = parse_tolerance)]
    tolerance: f64,
    /// What it allows besides, for values near zero
    #[arg(long, value_name = "ABS", default_value = "0", requires = "expect", value_parser = parse_tolerance)]
    absolute_tolerance: f64,
    /// Draw what --expect finds in argument N: wrong elements yellow, and wrong NaNs magenta
    #[arg(long, value_name = "N=PATH.png", requires = "expect")]
    mismatches: Vec<String>,
}

fn parse_tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0).ok_or("write a number such as 1e-5")
}

pub struct Expectation {
    index: u32,
    pub path: PathBuf,
    reference: Contents,
    terms: Terms,
    picture: Option<Output>,
}

impl ExpectArgs {
    pub fn is_empty(&self) -> bool {
        self.expect.is_empty()
    }

    /// How many references come from standard input.
    pub fn piped(&self) -> usize {
        self.expect.iter().filter(|spec| matches!(spec.split_once('='), Some((_, "-")))).count()
    }

    /// Refuses now whatever could not be compared once the kernel has run.
    pub fn plan(&self, given: &[Given], code_object: &Path) -> anyhow::Result<Vec<Expectation>> {
        let tolerance = Tolerance { relative: self.tolerance, absolute: self.absolute_tolerance };
        let plan =
            |spec| Expectation::parse(spec, given, tolerance).with_context(|| format!("--expect {spec}"));
        let mut all = self.expect.iter().map(|spec| plan(spec)).collect::<anyhow::Result<Vec<_>>>()?;
        for spec in &self.mismatches {
            let planned = numbered(spec, given).and_then(|(index, _, path)| {
                ensure!(has_extension(path.as_ref(), &["png"]), "name a .png file");
                let output = Output::replace(path.as_ref())?;
                let inputs = given.iter().filter_map(|given| given.path.as_deref()).chain([code_object]);
                let is_input =
                    inputs.chain(all.iter().map(|one| &*one.path)).any(|path| output.overwrites(path));
                ensure!(!is_input, "that file is in use for something else here: name another");
                let of = all
                    .iter_mut()
                    .find(|one| one.index == index)
                    .context("no --expect names that argument")?;
                of.picture = Some(output);
                Ok(())
            });
            planned.with_context(|| format!("--mismatches {spec}"))?;
        }
        Ok(all)
    }
}

impl Expectation {
    fn parse(spec: &str, given: &[Given], tolerance: Tolerance) -> anyhow::Result<Self> {
        let (index, size, path) = numbered(spec, given)?;
        let (path, member) = split_member(path);
        let (argument, buffer) = (&given[index as usize], Buffer::open(path, member)?);
        let reference = buffer.data().clone();
        let [ours, theirs] =
            [argument.array.as_ref(), if let Buffer::Array(array) = &buffer { Some(array) } else { None }]
                .map(|array| array?.numbers().and_then(|(number, shape)| Some((element(number)?, shape))));
        let own = argument.number.and_then(element).or(ours.as_ref().map(|ours| ours.0));
        let elements = match (own, theirs.as_ref().map(|theirs| theirs.0)) {
            // NumPy has no bfloat16, so such arrays are saved as integers.
            (Some(Element::Bf16), Some(Element::I16 | Element::U16)) => [Element::Bf16; 2],
            (Some(own), Some(theirs))
                if own.is_float() && own.bytes() == theirs.bytes() && !theirs.is_float() =>
            {
                [own, theirs]
            }
            (_, Some(theirs)) if reference.len() == size => [theirs; 2],
            (Some(own), Some(theirs)) => [own, theirs],
            (Some(only), None) | (None, Some(only)) if size.is_multiple_of(only.bytes() as u64) => [only; 2],
            _ => [if size.is_multiple_of(4) { Element::Hex } else { Element::U8 }; 2],
        };
        let count = size / elements[0].bytes() as u64;
        if (count * elements[0].bytes() as u64, count * elements[1].bytes() as u64) != (size, reference.len())
        {
            bail!(
                "the file has {} bytes of data, and the buffer {size}: give one of its size",
                reference.len()
            );
        }
        let is_tolerant = tolerance.relative + tolerance.absolute > 0.0;
        ensure!(
            !is_tolerant || own.is_some() || theirs.is_some(),
            "a tolerance needs the elements' type, which nothing gives: save the reference with numpy.save"
        );
        let mut shapes = theirs.into_iter().chain(ours).map(|(_, shape)| shape);
        let shape = shapes.find(|shape| !shape.is_empty() && shape.iter().product::<u64>() == count);
        let terms = Terms { elements, shape: shape.unwrap_or(vec![count]), tolerance };
        Ok(Self { index, path: path.into(), reference, terms, picture: None })
    }

    pub fn check(&self, device: &Device) -> crate::model::Result<Option<Mismatch>> {
        let (memory, [own, theirs]) = (device.memory(), self.terms.elements.map(Element::bytes));
        let (mut comparison, mut expected, mut offset) =
            (Comparison::new(&self.terms, device.chip()), Vec::new(), 0);
        let compared = read_buffer(memory, self.index, |found| {
            expected.resize(found.len() / own * theirs, 0);
            self.reference.read_at(offset, &mut expected)?;
            offset += expected.len() as u64;
            comparison.add(found, &expected);
            Ok(())
        });
        compared.map_err(|error| {
            Error::System(format!("cannot compare with {}: {error}", self.path.display()))
        })?;
        self.picture.iter().try_for_each(|picture| picture.write(|out| comparison.draw(out)))?;
        let buffer = ranges_of(memory, self.index).into_iter().next();
        Ok(comparison.first.zip(buffer).map(|(first, buffer)| Mismatch {
            summary: comparison.summary(&format!(
                "argument {} differs from {}",
                self.index,
                self.path.display()
            )),
            first: comparison.describe(first),
            address: Address::global(buffer.start + first.0 * own as u64),
            bytes: own as u32,
        }))
    }
}

fn element(number: NumberType) -> Option<Element> {
    match number {
        NumberType::Signed(bytes) => Element::integer(bytes.into(), true),
        NumberType::Unsigned(bytes) => Element::integer(bytes.into(), false),
        NumberType::Float(bytes) => Element::float(bytes.into()),
        NumberType::Bfloat16 => Some(Element::Bf16),
    }
}
