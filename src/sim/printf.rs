//! OpenCL's `printf`. The device library leaves records in a buffer, and the runtime formats them afterwards.
//!
//! A record is the 32-bit id of a format in the metadata, then the arguments in the sizes that it lists.

use fish_printf::{Arg, ToArg};

use super::machine::Machine;
use super::memory::Memory;
use crate::model::{RegionKind, Result};

/// The buffer starts with how much of it is used and how much there is, each in 32 bits.
const HEADER_BYTES: u64 = 8;
const CAPACITY: u32 = 4 << 20;
/// A conversion with a longer number than this, as its width or precision, is printed as it stands.
const MAX_DIGITS: usize = 3;

pub fn map_buffer(memory: &mut Memory) -> Result<u64> {
    let address = memory.map("the printf buffer", RegionKind::Data, HEADER_BYTES + u64::from(CAPACITY))?;
    memory.write(address + 4, &CAPACITY.to_le_bytes());
    Ok(address)
}

impl Machine {
    /// What the kernel has printed so far.
    pub fn printed(&self) -> String {
        let Some(buffer) = self.dispatcher.printf_buffer else { return String::new() };
        let mut used = [0; 4];
        self.memory().read(buffer, &mut used);
        let mut records = vec![0; u32::from_le_bytes(used).min(CAPACITY) as usize];
        self.memory().read(buffer + HEADER_BYTES, &mut records);
        let (mut text, mut rest) = (String::new(), &records[..]);
        while print_record(&self.dispatcher.object.printf, &mut rest, &mut text).is_some() {}
        text
    }
}

/// Takes a record off `records`. `None` at their end, or at one that a stopped wave has yet to fill in.
fn print_record(formats: &[String], records: &mut &[u8], text: &mut String) -> Option<()> {
    let id = format!("{}:", little_endian(records.split_off(..4)?));
    let (count, rest) = formats.iter().find_map(|format| format.strip_prefix(&id))?.split_once(':')?;
    let mut fields: Vec<_> = rest.splitn(count.parse::<usize>().ok()?.checked_add(1)?, ':').collect();
    let format = unescape(fields.pop()?);
    let arguments = fields.into_iter().map(|size| records.split_off(..size.parse().ok()?));
    let mut arguments = arguments.collect::<Option<Vec<_>>>()?.into_iter();
    let mut rest = format.as_str();
    while let Some((plain, after)) = rest.split_once('%') {
        let end = after.find(|c| "diouxXfFeEgGaAcsp%".contains(c)).map_or(after.len(), |at| at + 1);
        let (conversion, next) = after.split_at(end);
        let converted =
            if conversion == "%" { Some("%".into()) } else { convert(conversion, arguments.next()) };
        *text += plain;
        *text += &converted.unwrap_or_else(|| format!("%{conversion}"));
        rest = next;
    }
    *text += rest;
    Some(())
}

/// One conversion, such as `-8.3v4hlf`: C's flags, width and precision, a vector's length, a size and a letter.
fn convert(conversion: &str, argument: Option<&[u8]>) -> Option<String> {
    let (letter, argument) = (conversion.chars().last()?, argument?);
    let (style, rest) = conversion.split_at(conversion.find(char::is_alphabetic)?);
    if style.split(|c: char| !c.is_ascii_digit()).any(|digits| digits.len() > MAX_DIGITS) {
        return None;
    }
    let count: usize = match rest.strip_prefix('v') {
        Some(rest) => rest.trim_end_matches(char::is_alphabetic).parse().ok().filter(|&count| count <= 16)?,
        None => 1,
    };
    let elements = argument.chunks((argument.len() / count.next_power_of_two()).max(1)).take(count);
    let print = |bytes: &[u8]| {
        let bits = little_endian(bytes);
        let size = if rest.contains("hh") {
            1
        } else if rest.contains('h') && !rest.contains("hl") {
            2
        } else {
            8
        };
        let unused = 64 - 8 * bytes.len().min(size);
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
