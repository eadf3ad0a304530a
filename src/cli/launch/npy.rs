//! NumPy's `.npy` files, as the arrays that a kernel reads: little-endian and in C order.

use std::io::{self, Read, Write};

use anyhow::{Context, bail, ensure};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, TypeStr};

use crate::amdgpu::object::NumberType;
use crate::file::Contents;
use crate::file::npy::{self, MAGIC, wrap_header};

/// NumPy itself reads no header of over 10,000 bytes by default.
const MAX_HEADER_BYTES: u64 = 64 << 10;
/// The header's parser takes twice as long for each level of brackets.
const MAX_NESTING: i32 = 10;
/// An array is reordered in memory.
const MAX_REORDERED_BYTES: u64 = 1 << 30;

pub struct Array {
    pub data: Contents,
    /// What makes a `.npy` file of `data`.
    pub header: Vec<u8>,
    dtype: DType,
    shape: Vec<u64>,
}

impl Array {
    pub fn read(file: &Contents) -> anyhow::Result<Self> {
        let (parsed, mut header) = read_header(file)?;
        let (mut dtype, shape) = (parsed.dtype(), parsed.shape());
        ensure!(!dtype.uses_pickled_array(), "the array holds Python objects: save numbers");
        let item = dtype.num_bytes().unwrap_or(usize::MAX);
        let bytes = shape.iter().fold(item as u64, |bytes, &size| bytes.saturating_mul(size));
        let mut data = file.slice(header.len() as u64..u64::MAX).slice(0..bytes);
        ensure!(data.len() == bytes, "the array is cut short: save it again");

        let is_transposed =
            parsed.order() == Order::Fortran && shape.iter().filter(|&&size| size > 1).count() > 1;
        let is_swapped = numbers_in(&dtype).iter().any(|number| number.endianness() == Endianness::Big);
        if is_transposed && bytes > 0 {
            ensure!(
                bytes <= MAX_REORDERED_BYTES,
                "the array is in Fortran order, and over 1 GiB: save numpy.ascontiguousarray of it"
            );
            let items = data.to_vec()?;
            data = Contents::collect(|out| write_in_c_order(&items, item, shape, parsed.strides(), out))?;
        }
        if is_swapped {
            let DType::Plain(number) = &dtype else {
                bail!("the array's records are big-endian: save array.astype(array.dtype.newbyteorder('<'))");
            };
            data = Contents::collect(|out| write_swapped(&data, word_bytes(number), out))?;
            dtype = DType::Plain(number.to_string().replace('>', "<").parse()?);
        }
        if is_transposed || is_swapped {
            header = npy::header(&dtype.descr(), shape);
        }
        Ok(Self { data, header, dtype, shape: shape.into() })
    }

    /// The type of its elements and its shape, if it holds numbers. A complex one counts as a pair.
    pub fn numbers(&self) -> Option<(NumberType, Vec<u64>)> {
        let DType::Plain(number) = &self.dtype else { return None };
        let is_text = matches!(number.type_char(), TypeChar::ByteStr | TypeChar::UnicodeStr);
        let pair = (number.type_char() == TypeChar::Complex).then_some(2);
        let element =
            number_type(number).filter(|_| !is_text && self.header != header_for_bytes(self.data.len()))?;
        Some((element, self.shape.iter().copied().chain(pair).collect()))
    }

    /// Refuses an array whose bits would be other numbers to a kernel that reads `wanted`.
    pub fn check_type(&self, wanted: NumberType) -> anyhow::Result<()> {
        if self.header == header_for_bytes(self.data.len())
            || numbers_in(&self.dtype).iter().all(|number| can_be_read_as(number, wanted))
        {
            return Ok(());
        }
        let found = match &self.dtype {
            DType::Plain(number) => {
                number_type(number).map_or(self.dtype.descr(), |number| number.to_string())
            }
            _ => "records of other types".into(),
        };
        let module = if wanted == NumberType::Bfloat16 { "ml_dtypes" } else { "numpy" };
        bail!(
            "the array holds {found}, and the kernel reads {wanted}: save array.astype({module}.{wanted}), or \
             array.view({module}.{wanted}) to pass its bits"
        )
    }
}

/// The header, and its bytes.
fn read_header(file: &Contents) -> anyhow::Result<(NpyHeader, Vec<u8>)> {
    let damaged =
        "its .npy header is damaged: save it again with numpy.save, or pass its bytes with raw:PATH";
    let mut header = file.slice(0..MAX_HEADER_BYTES).to_vec()?;
    let (start, length) = match *header.strip_prefix(MAGIC).context(damaged)? {
        [1, _, low, high, ..] => (10, u16::from_le_bytes([low, high]) as usize),
        [2 | 3, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => bail!(damaged),
    };
    ensure!(header.get(start..start + length).is_some_and(is_safe_to_parse), damaged);
    header.truncate(start + length);
    // npyz takes every header for UTF-8, but NumPy writes Latin-1 before version 3.
    let is_latin1 = header[MAGIC.len()] < 3;
    let text = if is_latin1 {
        header[start..].iter().copied().map(char::from).collect()
    } else {
        String::from_utf8_lossy(&header[start..]).into_owned()
    };
    Ok((NpyHeader::from_reader(&wrap_header(text.trim_end())[..]).ok().context(damaged)?, header))
}

/// npyz bounds neither its recursion nor the product of the shape.
fn is_safe_to_parse(text: &[u8]) -> bool {
    let (mut quote, mut depth, mut unquoted) = (None, 0, String::new());
    for &byte in text {
        match (quote, byte) {
            (_, b'\\') => return false,
            (None, b'\'' | b'"') => quote = Some(byte),
            (Some(open), _) => quote = quote.filter(|_| byte != open),
            (None, b'(' | b'[' | b'{') => depth += 1,
            (None, b')' | b']' | b'}') => depth -= 1,
            // Sizes in a record's fields lie deeper than the shape.
            (None, _) => unquoted.push(if depth == 2 { byte.into() } else { ' ' }),
        }
        if !(0..=MAX_NESTING).contains(&depth) {
            return false;
        }
    }
    let mut sizes = unquoted.split([',', ' ']).filter(|size| !size.is_empty());
    sizes.try_fold(1u64, |product, size| product.checked_mul(size.parse::<u64>().ok()?.max(1))).is_some()
}

/// The type itself, or the types of a record's fields without its padding.
fn numbers_in(dtype: &DType) -> Vec<&TypeStr> {
    match dtype {
        DType::Plain(number) => vec![number],
        DType::Array(_, element) => numbers_in(element),
        DType::Record(fields) => fields
            .iter()
            .filter(|field| !field.name.is_empty())
            .flat_map(|field| numbers_in(&field.dtype))
            .collect(),
    }
}

/// The unit whose bytes are in a byte order.
fn word_bytes(number: &TypeStr) -> usize {
    match number.type_char() {
        TypeChar::Complex => number.size_field() as usize / 2,
        TypeChar::UnicodeStr => 4,
        TypeChar::ByteStr | TypeChar::RawData => 1,
        _ => number.size_field() as usize,
    }
}

fn number_type(number: &TypeStr) -> Option<NumberType> {
    let bytes = word_bytes(number).try_into().ok()?;
    match number.type_char() {
        TypeChar::Int | TypeChar::TimeDelta | TypeChar::DateTime => Some(NumberType::Signed(bytes)),
        TypeChar::Uint | TypeChar::Bool | TypeChar::ByteStr | TypeChar::UnicodeStr => {
            Some(NumberType::Unsigned(bytes))
        }
        TypeChar::Float | TypeChar::Complex => Some(NumberType::Float(bytes)),
        _ => None,
    }
}

fn can_be_read_as(number: &TypeStr, wanted: NumberType) -> bool {
    use NumberType::*;
    match (number_type(number), wanted) {
        // NumPy has no bfloat16, so such arrays are saved as integers or as void.
        (Some(Signed(bytes) | Unsigned(bytes)), Signed(_) | Unsigned(_) | Bfloat16) => {
            bytes == wanted.bytes()
        }
        (None, Bfloat16 | Signed(_) | Unsigned(_)) => number.size_field() == u64::from(wanted.bytes()),
        (found, _) => found == Some(wanted),
    }
}

/// `strides` count items. No size in `shape` is zero.
fn write_in_c_order(
    items: &[u8],
    item: usize,
    shape: &[u64],
    strides: &[u64],
    out: &mut dyn Write,
) -> io::Result<()> {
    let mut axes =
        Vec::from_iter(shape.iter().zip(strides).filter(|(size, _)| **size > 1).map(|axis| (0, axis)));
    let mut at = 0;
    for _ in 0..items.len() / item {
        out.write_all(&items[at as usize * item..][..item])?;
        for (index, (size, stride)) in axes.iter_mut().rev() {
            (*index, at) = (*index + 1, at + **stride);
            if *index < **size {
                break;
            }
            (*index, at) = (0, at - **size * **stride);
        }
    }
    Ok(())
}

fn write_swapped(data: &Contents, word: usize, out: &mut dyn Write) -> io::Result<()> {
    let (mut reader, mut chunk) = (data.reader(), Vec::new());
    while reader.by_ref().take((word as u64) << 16).read_to_end(&mut chunk)? > 0 {
        chunk.chunks_mut(word).for_each(<[u8]>::reverse);
        out.write_all(&chunk)?;
        chunk.clear();
    }
    Ok(())
}

/// For a buffer that never had a type. It lacks NumPy's last comma, by which `check_type` tells it from an array
/// of `uint8`: what one run saves, the next can read as any type.
pub fn header_for_bytes(count: u64) -> Vec<u8> {
    wrap_header(&format!("{{'descr': '|u1', 'fortran_order': False, 'shape': ({count},)}}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn no_header_panics(
            descr in "'[<>|][biufcSUVO][0-9]{1,2}'|\\[(\\('a?', '[<>]f4'(, \\([0-9],\\))?\\),){0,3}\\]|[(\\[{]{0,200}",
            order in "True|False",
            shape in "(([0-3]|[0-9]{1,21}),){0,4}",
        ) {
            let header = wrap_header(&format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': ({shape})}}"));
            if let Ok(array) = Array::read(&[header, vec![7; 4096]].concat().into()) {
                let _ = array.check_type(NumberType::Float(4));
                let saved = [array.header, array.data.to_vec().unwrap()].concat();
                prop_assert_eq!(Array::read(&saved.into()).unwrap().data.len(), array.data.len());
            }
        }
    }
}
