//! Finds the records of every text format, wherever they are in a file.
//!
//! Reports arrive with their line breaks lost, with quoting or a timestamp before each line, and mixed with other
//! logs. So nothing here counts on lines. Each word is offered to the readers as the start of a record, and a word
//! that none takes is passed over. The text streams through a window, and no reader looks far ahead.

mod agent;
mod colour;
mod cursor;
mod faults;
mod objdump;
mod radv;
mod sq;
mod umr;

use std::io::Read;

use cursor::Cursor;
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::incident::Incident;
use super::input::unreadable;
use crate::model::Result;

const CHUNK_BYTES: u64 = 256 << 10;
/// More than any record takes. The longest name a C++ kernel.
const LOOKAHEAD: usize = 64 << 10;

/// One format, in one file.
trait Reader {
    /// Reads a record if `first` starts one, and leaves `rest` after it. With `None`, `rest` is rewound.
    fn record(&mut self, first: &[u8], rest: &mut Cursor, incident: &mut Incident) -> Option<()>;

    /// The file has ended.
    fn end(self: Box<Self>, _incident: &mut Incident) {}
}

fn readers() -> [Box<dyn Reader>; 5] {
    [
        Box::new(umr::Umr::default()),
        Box::new(agent::Agent::default()),
        Box::new(radv::Radv::default()),
        Box::new(faults::Faults::default()),
        Box::new(objdump::Objdump::default()),
    ]
}

/// Returns whether the text held any record.
pub fn read(source: impl Read, incident: &mut Incident) -> Result<bool> {
    let mut source = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(source);
    let mut readers = readers();
    let (mut window, mut at, mut cleaned, mut found) = (Vec::new(), 0, 0, false);
    loop {
        let last = source.by_ref().take(CHUNK_BYTES).read_to_end(&mut window).map_err(unreadable)? == 0;
        cleaned = colour::strip(&mut window, cleaned, last);
        let stop = if last { cleaned } else { cleaned.saturating_sub(LOOKAHEAD) };
        let mut cursor = Cursor::new(&window[..cleaned], at);
        while let Some(first) = cursor.next_start(stop) {
            found |= offer(&mut readers, first, &mut cursor, incident);
            incident.check_limits()?;
        }
        if last {
            break;
        }
        let done = cursor.position().saturating_sub(Cursor::LOOKBEHIND);
        (at, cleaned) = (cursor.position() - done, cleaned - done);
        window.drain(..done);
    }
    readers.into_iter().for_each(|reader| reader.end(incident));
    Ok(found)
}

/// The reader that took the last record is asked first. That settles the rows that two formats share.
fn offer(
    readers: &mut [Box<dyn Reader>],
    first: &[u8],
    cursor: &mut Cursor,
    incident: &mut Incident,
) -> bool {
    let taker = readers
        .iter_mut()
        .position(|reader| cursor.attempt(|rest| reader.record(first, rest, incident)).is_some());
    taker.inspect(|&taker| readers[..=taker].rotate_right(1)).is_some()
}

/// Notes a record that began well and then broke off.
fn damaged(rest: &Cursor, incident: &mut Incident) {
    if rest.is_cut() {
        incident.cut_short();
    } else {
        incident.torn_rows += 1;
    }
}
