//! Finds the phrases of `regdb/phrases.txt`: what the kernel and the runtimes log about faults and hangs.

use super::cursor::{self, Cursor, tidy};
use super::prefix::{self, Prefix};
use super::reader::Reader;
use crate::backend::dump::builder::Builder;
use crate::backend::dump::hints::Clue;
use crate::backend::dump::log::{Entries, Phrase, Syntax, Time, Token};

const PAGE_SHIFT: u32 = 12;
/// What a pager puts at the end of a line that is too long.
const CHOPPED: u8 = b'>';
const TORN: &str =
    "a fault's address or status is cut off or wrapped, and is left out: save the log with its lines whole";

#[derive(Default)]
pub struct Phrases {
    entries: Entries,
    /// Where in the file the last phrase ended. What precedes that is no part of the next one's line.
    last_end: u64,
    /// The latest that `dmesg -H` has printed, on any line.
    minute: Option<Time>,
}

/// A value as the text has it.
enum Value<'a> {
    Text(&'a [u8]),
    Decimal(u64),
    Hex(u64),
    /// A number that may have lost digits.
    Torn,
}

impl Reader for Phrases {
    fn record(&mut self, first: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        if matches!(first, [b'A'..=b'S', _, _] | [b'A'..=b'S', _, _, _, b'0'..=b'9']) && rest.touches(b' ') {
            let after = rest.peek(12 - first.len(), true);
            if after.ends_with(b"]") {
                self.minute = prefix::minute(&[first, after].concat()).or(self.minute);
            }
        }
        let (start, mut values) = (rest.clone(), Vec::new());
        let phrase = *Phrase::starting_with(first).iter().find(|phrase| {
            values.clear();
            rest.attempt(|rest| take(&phrase.tokens, rest, &mut values)).is_some()
        })?;
        let text = |value: &Value| match *value {
            Value::Text(text) => tidy(text),
            Value::Decimal(number) => number.to_string(),
            Value::Hex(number) => format!("{number:#x}"),
            Value::Torn => String::new(),
        };
        if values.iter().any(|value| matches!(value, Value::Torn)) {
            builder.warn(TORN);
        }
        let values: Vec<_> = values.iter().map(text).collect();
        if let Some(gpu) = phrase.names().position(|name| name == "gpu") {
            builder.hints.name_by_text(&values[gpu]);
        }
        if first.starts_with(b"GCVM_") {
            builder.hints.clue(Clue::GcHub);
        }
        let Prefix { time, is_relative, device } = Prefix::read(start.line_so_far(self.last_end));
        self.entries.push(phrase, &values, time.or(self.minute.filter(|_| is_relative)), device);
        self.last_end = rest.offset();
        Some(())
    }

    fn end(self: Box<Self>, builder: &mut Builder) {
        for warning in builder.logs.add_file(self.entries) {
            builder.warn(warning);
        }
    }
}

/// Matches `tokens`, and adds the named values. Text is as short as lets the rest match.
fn take<'a>(tokens: &[Token], rest: &mut Cursor<'a>, values: &mut Vec<Value<'a>>) -> Option<()> {
    let Some((token, later)) = tokens.split_first() else { return Some(()) };
    let (name, syntax) = match *token {
        Token::Literal(literal) => return rest.expect(literal).and_then(|()| take(later, rest, values)),
        Token::Value(name, syntax) => (name, syntax),
    };
    let (kept, keep) = (values.len(), |value| (!name.is_empty()).then_some(value));
    let Syntax::Text { bytes, one_line } = syntax else {
        values.extend(keep(value(syntax, later.is_empty(), rest)?));
        return take(later, rest, values);
    };
    let text = rest.peek(bytes, one_line);
    let Some(Token::Literal(next)) = later.first() else {
        rest.advance(text.len());
        values.extend(keep(Value::Text(text)));
        return rest.at_line_end().then_some(());
    };
    memchr::memchr_iter(next.as_bytes()[0], text).find_map(|length| {
        values.truncate(kept);
        values.extend(keep(Value::Text(&text[..length])));
        rest.attempt(|rest| {
            rest.advance(length);
            take(later, rest, values)
        })
    })
}

/// `is_last` if no more of the pattern follows, which would show that a number is whole.
fn value<'a>(syntax: Syntax, is_last: bool, rest: &mut Cursor<'a>) -> Option<Value<'a>> {
    let filled = |text: &'a [u8]| (!text.is_empty()).then_some(Value::Text(text));
    match syntax {
        Syntax::Text { .. } => None,
        Syntax::Word => filled(rest.word()),
        Syntax::Token => filled(rest.path()),
        Syntax::Symbol => filled(rest.token()),
        Syntax::Decimal => rest.decimal().map(Value::Decimal),
        Syntax::Hex => rest.hex().map(Value::Hex),
        Syntax::Address if rest.accept("(nil)") => Some(Value::Hex(0)),
        Syntax::Address => address(is_last, rest),
        Syntax::LastAddress if rest.at_line_end() => None,
        Syntax::LastAddress => address(false, rest),
        Syntax::Page if is_last => rest.word().first().map(|_| Value::Torn),
        Syntax::Page => Some(Value::Hex(u64::from(rest.decimal::<u32>()?) << PAGE_SHIFT)),
        Syntax::HexPage => Some(Value::Hex(cursor::hex(rest.hex_digits())? << PAGE_SHIFT)),
        // The kernel prints eight digits right after the colon. RADV prints a space, and as few as it needs.
        Syntax::Register if rest.touches(b'0') && rest.clone().hex_digits().len() < 8 => Some(Value::Torn),
        Syntax::Register | Syntax::Status => status(rest),
    }
}

/// Pagers chop lines and terminals wrap them, so with `needs_all_digits` a short address is torn.
fn address<'a>(needs_all_digits: bool, rest: &mut Cursor) -> Option<Value<'a>> {
    rest.clone().expect("0x")?;
    let is_full = cursor::is_full_address(rest.clone().hex_digits());
    let address = rest.hex().filter(|_| is_full || !needs_all_digits && !rest.touches(CHOPPED));
    Some(address.map_or(Value::Torn, Value::Hex))
}

fn status<'a>(rest: &mut Cursor) -> Option<Value<'a>> {
    // Where line breaks are lost, the next line's letters follow. Only a padded number is sure to end before them.
    let digits = rest.clone().word().strip_prefix(b"0x")?;
    if let Some(padded) = digits.get(..8).filter(|padded| padded[0] == b'0' || digits.len() == 8) {
        rest.expect("0x")?;
        rest.advance(padded.len());
        return cursor::hex(padded).map(Value::Hex);
    }
    let status = cursor::hex(digits).and(rest.hex()).filter(|&status| status <= u32::MAX.into())?;
    Some(if rest.touches(CHOPPED) { Value::Torn } else { Value::Hex(status) })
}
