//! The listings of `llvm-objdump -d`.

use super::cursor::{self, Cursor};
use super::reader::Reader;
use crate::amdgpu::isa;
use crate::backend::dump::builder::{Builder, Listing};

const MAX_LISTINGS: usize = 256;

#[derive(Default)]
pub struct Objdump {
    /// Just past the last instruction.
    end: Option<u64>,
}

impl Reader for Objdump {
    /// `s_mov_b64 s[14:15], exec // 0000000027A4: BE8E017E`
    fn record(&mut self, first: &[u8], rest: &mut Cursor, builder: &mut Builder) -> Option<()> {
        if first == b"file" && rest.accept("format") {
            // Another file's listing begins.
            self.end = None;
        }
        if first != b"/" || !rest.touches(b'/') {
            return None;
        }
        let comment = rest.clone();
        rest.expect("/")?;
        let address =
            cursor::hex(Some(rest.hex_digits()).filter(|digits| (8..=12).contains(&digits.len()))?)?;
        rest.expect(":")?;
        let words = rest.dwords(isa::MAX_BYTES / 4);
        builder.hints.sample(|| comment.mnemonic_before(), Some(*words.first()?));
        let is_placed = builder.listings.last().is_none_or(|listing| listing.bias.is_some());
        if is_placed || self.end.is_none_or(|end| address < end) {
            if builder.listings.len() == MAX_LISTINGS {
                builder.warn(format!("only the first {MAX_LISTINGS} listings are used"));
                return Some(());
            }
            builder.listings.push(Listing::default());
        }
        builder.listings.last_mut()?.code.write(address, &words.bytes());
        self.end = Some(address + 4);
        Some(())
    }
}
