//! OpenCL's `printf`, and HIP's with `-mprintf-kind=buffered`. The kernel leaves records in a buffer, and the runtime
//! formats them afterwards. LLVM's AMDGPUPrintfRuntimeBinding.cpp and AMDGPUEmitPrintf.cpp lay the records out.

use std::io::{self, Write};

use fish_printf::{Arg, ToArg};

use super::loader::Loader;
use crate::model::{Error, RegionKind, Result};
use crate::sim::memory::Memory;

/// The buffer starts with how much of it is used and how much there is, each in 32 bits.
const HEADER_BYTES: u64 = 8;
/// How each of HIP's formats starts. OpenCL's ids start at 1.
const HIP_FORMAT: &str = "0:0:";
/// Only the pages in use cost memory.
const CAPACITY: u32 = 1 << 30;
/// A refused record leaves no mark, so a buffer with less room than this counts as full.
const LARGEST_RECORD: u64 = 1 << 20;
/// A conversion with a longer number than this, as its width or precision, is printed as it stands.
const MAX_DIGITS: usize = 3;

pub fn map_buffer(loader: &mut Loader) -> Result<u64> {
    let address = loader.map("the printf buffer", RegionKind::Data, HEADER_BYTES + u64::from(CAPACITY))?;
    loader.write(address + 4, &CAPACITY.to_le_bytes())?;
    Ok(address)
}

/// How much of the buffer at this address is in use, with its header.
pub fn used_bytes(memory: &Memory, buffer: u64) -> u64 {
    let mut used = [0; 4];
    memory.read(buffer, &mut used);
    HEADER_BYTES + u64::from(u32::from_le_bytes(used).min(CAPACITY))
}

/// Fails if the buffer may have been too full for a line.
pub fn check_room(memory: &Memory, buffer: u64) -> Result<()> {
    if used_bytes(memory, buffer) + LARGEST_RECORD > CAPACITY.into() {
        return Err(Error::Input(
            "the kernel filled its printf buffer of 1 GiB, and lines are lost: print less".into(),
        ));
    }
    Ok(())
}

/// Writes what a kernel has printed so far.
pub fn print(memory: &Memory, buffer: u64, formats: &[String], out: &mut dyn Write) -> io::Result<()> {
    let mut records = vec![0; (used_bytes(memory, buffer) - HEADER_BYTES) as usize];
    memory.read(buffer + HEADER_BYTES, &mut records);
    let (mut text, mut rest) = (String::new(), &records[..]);
    while print_record(formats, &mut rest, &mut text).is_some() {
        if text.len() >= 1 << 16 {
            out.write_all(std::mem::take(&mut text).as_bytes())?;
        }
    }
    out.write_all(text.as_bytes())
}

/// Takes a record off `records` and prints it. `None` at their end, or at one that makes no sense.
fn print_record(formats: &[String], records: &mut &[u8], text: &mut String) -> Option<()> {
    match little_endian(records.split_off(..4)?) {
        // A wave that stopped has reserved this room and not filled it. Other waves' records follow.
        0 => Some(()),
        control if formats.first()?.starts_with(HIP_FORMAT) => print_hip(formats, control, records, text),
        id => print_opencl(formats, id, records, text),
    }
}

/// After the id come the arguments, in the sizes that the format `ID:N:SIZE_1:…:SIZE_N:FORMAT` lists.
fn print_opencl(formats: &[String], id: u64, records: &mut &[u8], text: &mut String) -> Option<()> {
    let id = format!("{id}:");
    let (count, rest) = formats.iter().find_map(|format| format.strip_prefix(&id))?.split_once(':')?;
    let mut fields: Vec<_> = rest.splitn(count.parse::<usize>().ok()?.checked_add(1)?, ':').collect();
    let format = unescape(fields.pop()?);
    let arguments = fields.into_iter().map(|size| records.split_off(..size.parse().ok()?));
    let mut arguments = arguments.collect::<Option<Vec<_>>>()?.into_iter();
    print_format(&format, |_| arguments.next(), text);
    Some(())
}

/// The control word holds the record's size above two flags, the higher of which says that the format is a
/// constant. Then comes the 64-bit hash of the format `0:0:HASH,FORMAT`, or the format itself, and then the arguments.
/// Each takes a multiple of 8 bytes.
fn print_hip(formats: &[String], control: u64, records: &mut &[u8], text: &mut String) -> Option<()> {
    let mut record = records.split_off(..(control as usize >> 2).checked_sub(4)?)?;
    let is_constant = control & 2 != 0;
    let format = if is_constant {
        let hash = format!("{HIP_FORMAT}{:x},", little_endian(record.split_off(..8)?));
        // The hash is missing if the wave stopped before it had stored it.
        formats.iter().find_map(|format| format.strip_prefix(&hash)).unwrap_or_default().into()
    } else {
        String::from_utf8_lossy(take_string(&mut record)?)
    };
    print_arguments(&format, record, is_constant, text);
    Some(())
}

/// A hostcall's message is the format and then the arguments, as in a record.
pub fn print_message(mut message: &[u8], text: &mut String) {
    if let Some(format) = take_string(&mut message) {
        print_arguments(&String::from_utf8_lossy(format), message, true, text);
    }
}

fn print_arguments(format: &str, mut record: &[u8], has_strings: bool, text: &mut String) {
    let next = |conversion: &str| match conversion.chars().last()? {
        's' if has_strings => take_string(&mut record),
        // The compiler could not know that it is a string, and stored only its address.
        's' => record.split_off(..8).and(None),
        // An `int` is extended with zeros, whatever its sign.
        'd' | 'i' | 'o' | 'u' | 'x' | 'X' | '*' if !conversion.contains(['l', 'j', 'z', 't']) => {
            record.split_off(..8)?.get(..4)
        }
        _ => record.split_off(..8),
    };
    print_format(format, next, text);
}

fn take_string<'a>(record: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = memchr::memchr(0, record)?;
    record.split_off(..(length + 1).next_multiple_of(8))?.get(..length)
}

/// `next` gives the argument for a conversion, or for a `*` in one. A conversion that fails is printed as it stands.
fn print_format<'a>(mut format: &str, mut next: impl FnMut(&str) -> Option<&'a [u8]>, text: &mut String) {
    while let Some((plain, after)) = format.split_once('%') {
        let end = after.find(|c| "diouxXfFeEgGaAcspn%".contains(c)).map_or(after.len(), |at| at + 1);
        let (conversion, rest) = after.split_at(end);
        let converted = if conversion == "%" {
            Some("%".into())
        } else {
            let filled = fill_stars(conversion, || next("*"));
            convert(&filled, next(conversion))
        };
        *text += plain;
        *text += &converted.unwrap_or_else(|| format!("%{conversion}"));
        format = rest;
    }
    *text += format;
}

/// Puts an argument in the place of each `*`. As in C, a negative precision is none.
fn fill_stars<'a>(conversion: &str, mut next: impl FnMut() -> Option<&'a [u8]>) -> String {
    let mut parts = conversion.split('*');
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match next().map(|bytes| little_endian(bytes) as i32) {
            Some(..0) if filled.ends_with('.') => _ = filled.pop(),
            Some(number) => filled += &number.to_string(),
            None => filled.push('*'),
        }
        filled += part;
    }
    filled
}

/// One conversion, such as `-8.3v4hlf`: C's flags, width and precision, a vector's length, a size and a letter.
fn convert(conversion: &str, argument: Option<&[u8]>) -> Option<String> {
    let (letter, argument) = (conversion.chars().last().filter(|&letter| letter != 'n')?, argument?);
    let (style, rest) = conversion.split_at(conversion.find(char::is_alphabetic)?);
    if style.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > MAX_DIGITS) {
        return None;
    }
    let count: usize = match rest.strip_prefix('v') {
        Some(rest) => rest.trim_end_matches(char::is_alphabetic).parse().ok().filter(|&count| count <= 16)?,
        None => 1,
    };
    let element_bytes = argument.len() / count.next_power_of_two();
    let elements = (0..count).map(|index| &argument[index * element_bytes..][..element_bytes]);
    let print = |bytes: &[u8]| {
        let bits = little_endian(bytes);
        let size = if rest.contains("hh") {
            1
        } else if rest.contains('h') && !rest.contains("hl") {
            2
        } else {
            8
        };
        let unused = 64 - 8 * bytes.len().clamp(1, size);
        let string = String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next()?);
        let value: Arg = match (letter, bytes.len()) {
            ('s', _) => string.as_ref().to_arg(),
            ('c', _) => char::from(bits as u8).to_arg(),
            ('d' | 'i', _) => ((bits << unused) as i64 >> unused).to_arg(),
            ('o' | 'u' | 'x' | 'X' | 'p', _) => (bits << unused >> unused).to_arg(),
            (_, 2) => half::f16::from_bits(bits as u16).to_f64().to_arg(),
            (_, 4) => f32::from_bits(bits as u32).to_arg(),
            _ => f64::from_bits(bits).to_arg(),
        };
        let mut text = String::new();
        fish_printf::printf_c_locale(&mut text, format!("%{style}{letter}").as_str(), &mut [value]).ok()?;
        Some(text)
    };
    Some(elements.map(print).collect::<Option<Vec<_>>>()?.join(","))
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// Undoes what LLVM's AMDGPUPrintfRuntimeBinding does to a format.
fn unescape(format: &str) -> String {
    let escapes = [
        ("\\n", "\n"),
        ("\\72", ":"),
        ("\\r", "\r"),
        ("\\a", "\x07"),
        ("\\b", "\x08"),
        ("\\f", "\x0c"),
        ("\\v", "\x0b"),
    ];
    escapes.into_iter().fold(format.into(), |format, (escape, plain)| format.replace(escape, plain))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn print(format: &str, words: &[u32]) -> String {
        let mut text = String::new();
        print_record(&[format.into()], &mut bytemuck::cast_slice(words), &mut text);
        text
    }

    #[test]
    fn formats_numbers_strings_and_vectors() {
        let (hi, half) = (u32::from_le_bytes(*b"hi\0\0"), 0.5f32.to_bits());
        assert_eq!(
            print("1:3:4:4:4:%+d\\72 %-4s|%.2f%%\\n", &[1, -7i32 as u32, hi, half]),
            "-7: hi  |0.50%\n"
        );
        assert_eq!(print("2:2:16:4:%v3hlx %hhu", &[2, 10, 11, 12, 99, u32::MAX]), "a,b,c 255");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn no_format_panics(format in "1:[0-2]:([0-9]{1,2}:){0,2}(%[-+#0-9.*vhlé]{0,6}[a-zA-Z%]?|é){0,3}", words: [u32; 30]) {
            print(&format, &[&[1], &words[..]].concat());
        }
    }
}
