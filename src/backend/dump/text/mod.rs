//! Finds the records of every text format, wherever they are in a file.
//!
//! Reports arrive with their line breaks lost, with quoting or a timestamp before each line, and mixed with other
//! logs. So no record counts on lines. Each word is offered to the readers as the start of a record, and a word
//! that none takes is passed over. The text streams through a window, and no reader looks far ahead.

mod agent;
mod colour;
mod cursor;
mod devcoredump;
mod escapes;
mod objdump;
mod phrases;
mod prefix;
mod radv;
mod reader;
mod rocgdb;
mod sq;
mod umr;

use std::io::Read;

use cursor::Cursor;
use encoding_rs_io::DecodeReaderBytesBuilder;
use reader::Reader;

use super::builder::Builder;
use super::hints::Hints;
use crate::model::{Error, Result};

const CHUNK_BYTES: u64 = 256 << 10;
/// More than any record takes. The longest name a C++ kernel.
const LOOKAHEAD: usize = 64 << 10;

fn readers() -> [Box<dyn Reader>; 7] {
    [
        Box::new(umr::Umr::default()),
        Box::new(agent::Agent::default()),
        Box::new(radv::Radv::default()),
        Box::new(phrases::Phrases::default()),
        Box::new(objdump::Objdump::default()),
        Box::new(devcoredump::Devcoredump::default()),
        Box::new(rocgdb::Rocgdb::default()),
    ]
}

/// Returns whether the text held any record.
pub fn read(source: impl Read, builder: &mut Builder) -> Result<bool> {
    let mut source = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(source);
    let mut readers = readers();
    let (mut window, mut found) = (Vec::new(), false);
    // How much text has left the window, and how far in the window it is read and free of colours.
    let (mut origin, mut at, mut cleaned) = (0, 0, 0);
    // How much at the window's end may still hold escapes.
    let mut escaped = 0;
    loop {
        let unescaped = window.len() - escaped;
        let chunk = source.by_ref().take(CHUNK_BYTES).read_to_end(&mut window);
        let last = chunk.map_err(|error| Error::Input(error.to_string()))? == 0;
        if unescaped == 0 && is_quoted_printable(&window) {
            let file = builder.moments.current.file.clone();
            builder.warn(format!(
                "{file} is not read: it is a mail in quoted-printable encoding; save it as plain text"
            ));
            return Ok(false);
        }
        escaped = escapes::undo(&mut window, unescaped, last);
        cleaned = colour::strip(&mut window, cleaned, last);
        let stop = if last { cleaned } else { cleaned.saturating_sub(LOOKAHEAD) };
        let mut cursor = Cursor::new(&window[..cleaned], origin, at);
        while let Some(first) = cursor.next_start(stop) {
            found |= offer(&mut readers, first, &mut cursor, builder);
            builder.check_limits()?;
        }
        if last {
            break;
        }
        let done = cursor.position().saturating_sub(Cursor::LOOKBEHIND);
        (origin, at, cleaned) = (origin + done as u64, cursor.position() - done, cleaned - done);
        window.drain(..done);
    }
    readers.into_iter().for_each(|reader| reader.end(builder));
    Ok(found)
}

/// That encoding writes `=` as `=3D` and breaks lines inside numbers, so its values would be misread.
fn is_quoted_printable(text: &[u8]) -> bool {
    let equals = || memchr::memchr_iter(b'=', text).map(|at| &text[at + 1..]);
    let is_soft_break = |rest: &[u8]| rest.starts_with(b"\n") || rest.starts_with(b"\r\n");
    let is_escape = |rest: &[u8]| rest.get(..2).and_then(cursor::hex).is_some();
    equals().any(|rest| rest.starts_with(b"3D"))
        && equals().any(is_soft_break)
        && equals().all(|rest| is_soft_break(rest) || is_escape(rest) || rest.len() < 2)
}

/// The reader that took the last record is asked first. That settles the rows that two formats share.
fn offer(readers: &mut [Box<dyn Reader>], first: &[u8], cursor: &mut Cursor, builder: &mut Builder) -> bool {
    let taker = readers
        .iter_mut()
        .position(|reader| cursor.attempt(|rest| reader.record(first, rest, builder)).is_some());
    match taker {
        Some(taker) => readers[..=taker].rotate_right(1),
        None => note_modifier(first, cursor, builder),
    }
    taker.is_some()
}

/// Most listings' readers pass over an instruction's operands, but a cache policy among them tells the GPU.
fn note_modifier(word: &[u8], rest: &Cursor, builder: &mut Builder) {
    if matches!(word, [b's' | b'n' | b'd' | b't', b'c' | b't' | b'l' | b'h', ..])
        && let Some(clue) = Hints::modifier(word)
        && cursor::last_mnemonic(rest.line_so_far(0)).is_some()
    {
        builder.hints.clue(clue);
    }
}
