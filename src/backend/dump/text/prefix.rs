//! The time and the GPU that stand before a message in a log.

use super::cursor::decimal;
use crate::backend::dump::log::{Clock, Time};

/// What a line's start says. Where line breaks are lost it holds several lines' starts, of which the last counts.
#[derive(Default)]
pub struct Prefix<'a> {
    pub time: Option<Time>,
    /// It has only the seconds since the line before, as `dmesg -H` prints.
    pub is_relative: bool,
    /// A PCI address.
    pub device: Option<&'a [u8]>,
}

impl<'a> Prefix<'a> {
    pub fn read(text: &'a [u8]) -> Self {
        const PCI_ADDRESS: &str = "xxxx:xx:xx.x";
        let mut prefix = Self::default();
        for (at, &byte) in text.iter().enumerate() {
            let (before, rest) = text.split_at(at);
            let starts_a_number = byte.is_ascii_hexdigit()
                && before.last().is_none_or(|&last| !last.is_ascii_hexdigit() && last != b':');
            let time = match byte {
                // syslog has a date before the uptime, and only the date holds across boots.
                b'[' if before.ends_with(b"kernel: ")
                    && prefix.time.is_some_and(|time| time.clock >= Clock::Yearless) =>
                {
                    None
                }
                b'[' => uptime(&rest[1..]).or_else(|| minute(&rest[1..])),
                b'+' => {
                    prefix.is_relative |= uptime(&rest[1..]).is_some();
                    None
                }
                _ if !starts_a_number => None,
                _ if has_shape(rest, PCI_ADDRESS) => {
                    prefix.device = Some(&rest[..PCI_ADDRESS.len()]);
                    None
                }
                _ => wall_clock(before, rest).or_else(|| unix_time(rest)).or_else(|| kmsg(rest)),
            };
            if time.is_some() {
                prefix = Self { time, ..Self::default() };
            }
        }
        prefix
    }
}

/// Whether `text` starts like `shape`, in which `d` is a digit, `x` a hexadecimal one and `?` anything.
fn has_shape(text: &[u8], shape: &str) -> bool {
    let fits = |(&byte, wanted): (&u8, u8)| match wanted {
        b'd' => byte.is_ascii_digit(),
        b'x' => byte.is_ascii_hexdigit(),
        b'?' => true,
        _ => byte == wanted,
    };
    text.len() >= shape.len() && text.iter().zip(shape.bytes()).all(fits)
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

/// The microseconds of a `.123`, if one starts `text`, and the rest.
fn fraction(text: &[u8]) -> (i64, &[u8]) {
    let [b'.' | b',', rest @ ..] = text else { return (0, text) };
    let (digits, rest) = split_digits(rest);
    let padded = digits.iter().chain(b"000000").take(6);
    (padded.fold(0, |value, digit| 10 * value + i64::from(digit - b'0')), rest)
}

/// `  812.000007]`
fn uptime(text: &[u8]) -> Option<Time> {
    let (seconds, rest) = split_digits(text.trim_ascii_start());
    let (micros, after) = fraction(rest);
    let micros = i64::from(decimal::<u32>(seconds)?) * 1_000_000 + micros;
    (rest.starts_with(b".") && after.starts_with(b"]")).then_some(Time::new(Clock::Uptime, micros))
}

/// `1741123802.000007 `, as `journalctl -o short-unix` prints.
fn unix_time(text: &[u8]) -> Option<Time> {
    let seconds = decimal::<i64>(text.get(..10).filter(|_| has_shape(text, "dddddddddd.dddddd "))?)?;
    let mut time = Time::on(Some(1970), Some(1), 1, seconds * 1_000_000 + fraction(&text[10..]).0)?;
    time.utc_offset = Some(0);
    Some(time)
}

/// `3,1234,812000007,-;`: the level, number, uptime and flag of a record of `/dev/kmsg`.
fn kmsg(text: &[u8]) -> Option<Time> {
    let mut fields = text.splitn(4, |&byte| byte == b',');
    let mut number = || fields.next().and_then(decimal::<i64>).filter(|number| number >> 52 == 0);
    let (_level, _sequence, micros) = (number()?, number()?, number()?);
    matches!(fields.next()?, [b'-' | b'c' | b'+', b';' | b',', ..])
        .then_some(Time::new(Clock::Uptime, micros))
}

/// `Mar 4 21:30]`, which `dmesg -H` prints on the first line of each minute.
pub fn minute(text: &[u8]) -> Option<Time> {
    let (month, rest) = text.split_at_checked(3).filter(|(_, rest)| has_shape(rest, "?d dd:dd]"))?;
    let micros = (decimal::<i64>(&rest[3..5])? * 60 + decimal::<i64>(&rest[6..8])?) * 60_000_000;
    let time = Time::on(None, Some(Time::month(month)?), decimal(rest[..2].trim_ascii())?, micros)?;
    Some(Time::new(Clock::Minutes, time.micros))
}

/// `+01:00`, `-0800` or `Z`, in minutes.
fn utc_offset(text: &[u8]) -> Option<i16> {
    let (sign, rest) = match text.split_first()? {
        (b'Z', _) => return Some(0),
        (b'+', rest) => (1, rest),
        (b'-', rest) => (-1, rest),
        _ => return None,
    };
    let (hours, rest) = rest.split_at_checked(2)?;
    let minutes = rest.strip_prefix(b":").unwrap_or(rest).get(..2)?;
    Some(sign * (decimal::<i16>(hours)? * 60 + decimal::<i16>(minutes)?))
}

/// `2025-03-04T21:30:02`, `Mar 04 21:30:02` or `Tue Mar  4 21:30:02 2025]`, split before the hour.
fn wall_clock(before: &[u8], rest: &[u8]) -> Option<Time> {
    if !has_shape(rest, "dd:dd:dd") {
        return None;
    }
    let [hours, minutes, seconds] = [0, 3, 6].map(|at| decimal::<i64>(&rest[at..at + 2]).unwrap_or(0));
    let (micros, after) = fraction(&rest[8..]);
    let micros = ((hours * 60 + minutes) * 60 + seconds) * 1_000_000 + micros;
    if let Some(date) = before.last_chunk::<11>().filter(|date| has_shape(*date, "dddd-dd-dd")) {
        let mut time = Time::on(decimal(&date[..4]), decimal(&date[5..7]), decimal(&date[8..10])?, micros)?;
        time.utc_offset = utc_offset(after);
        return Some(time);
    }
    let mut words = before.rsplit(|byte| b" [:".contains(byte)).filter(|word| !word.is_empty());
    let day = words.next().and_then(decimal).filter(|day| (1..=31).contains(day));
    let month = day.and(words.next()).and_then(Time::month);
    let year = has_shape(after, " dddd]").then(|| decimal(&after[1..5])).flatten();
    Time::on(year, month, day.unwrap_or(1), micros)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_logger_s_prefix() {
        for (text, time) in [
            ("[  812.000007] ", "812.000007"),
            ("<3>[812.5][ T77] ", "812.500000"),
            ("Mar 04 21:30:02 box kernel: ", "Mar 04 21:30:02"),
            ("Dec  4 21:30:02.25 box kernel: ", "Dec 04 21:30:02.250000"),
            ("mars 04 21:30:02 box kernel: ", "21:30:02"),
            ("[Tue Mar  4 21:30:02 2025] ", "2025-03-04 21:30:02"),
            ("2025-12-31T21:30:02,000007+01:00 ", "2025-12-31 21:30:02.000007"),
            ("Mar  9 21:30:01 box kernel: [  510.1] ", "Mar 09 21:30:01"),
            ("kern.log.1:Mar  9 21:30:01 box kernel: ", "Mar 09 21:30:01"),
            ("1741123802.000007 box kernel: ", "2025-03-04 21:30:02.000007"),
            ("3,1234,812000007,-;", "812.000007"),
            ("3,1234,812000007,-,caller=T77;", "812.000007"),
            ("[Mar 4 21:30] ", "Mar 04 21:30"),
            ("[1.0] amdgpu 0000:01:00.0: lost its break [2.0] ", "2.000000"),
        ] {
            let line = format!("{text}amdgpu 0000:c3:00.0: amdgpu: ");
            let prefix = Prefix::read(line.as_bytes());
            assert_eq!(
                (prefix.time.unwrap().to_string(), prefix.device),
                (time.into(), Some(&b"0000:c3:00.0"[..]))
            );
        }
        assert!(Prefix::read(b"amdgpu 0000:03:00.0: [0] ").time.is_none());
    }
}
