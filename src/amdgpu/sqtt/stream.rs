//! Tokens in a buffer. They are packed by nibbles, the low one of each byte first.

use super::format::Layout;
use super::{Format, Kind, LINE, Part};

#[derive(Clone, Copy, Debug)]
pub struct Token {
    layout: &'static Layout,
    bits: u64,
    /// Cycles since the trace began.
    pub time: u64,
}

impl Token {
    pub fn kind(&self) -> Kind {
        self.layout.kind
    }

    /// 0 if the token has no such part.
    pub fn get(&self, part: Part) -> u64 {
        let (low, most) = self.layout.place(part);
        self.bits >> low & most
    }

    pub fn reports_loss(&self) -> bool {
        self.get(Part::Lost) != 0 && self.has_shader_clock()
    }

    fn has_shader_clock(&self) -> bool {
        self.get(Part::Clock) == self.layout.shader_clock
    }
}

/// Ends before a token that the buffer holds only a part of, as the hardware's last often is.
pub struct Reader<'a> {
    format: &'static Format,
    bytes: &'a [u8],
    nibbles: usize,
    time: u64,
}

impl<'a> Reader<'a> {
    pub fn new(format: &'static Format, bytes: &'a [u8]) -> Self {
        Self { format, bytes, nibbles: 0, time: 0 }
    }
}

impl Iterator for Reader<'_> {
    type Item = Token;

    fn next(&mut self) -> Option<Token> {
        let rest = &self.bytes[self.nibbles / 2..];
        let mut window = [0; 16];
        let length = rest.len().min(window.len());
        window[..length].copy_from_slice(&rest[..length]);
        let bits = (u128::from_le_bytes(window) >> (self.nibbles % 2 * 4)) as u64;

        let layout = self.format.starting_with(bits as u8);
        self.nibbles =
            Some(self.nibbles + layout.bits as usize / 4).filter(|&end| end <= self.bytes.len() * 2)?;
        let token = Token { layout, bits, time: self.time };
        if token.has_shader_clock() {
            self.time = self.time.saturating_add(token.get(Part::Delta) + layout.delta_bias);
        }
        Some(Token { time: self.time, ..token })
    }
}

/// Fills a buffer of fixed size. Once a token does not fit, all later ones are dropped too.
pub struct Writer {
    format: &'static Format,
    bytes: Vec<u8>,
    capacity: usize,
    nibbles: usize,
    dropped_nibbles: u64,
    time: u64,
}

impl Writer {
    pub fn new(format: &'static Format, capacity: usize) -> Self {
        Self { format, bytes: Vec::new(), capacity, nibbles: 0, dropped_nibbles: 0, time: 0 }
    }

    /// The tokens so far, with NOPs to the end of their last line.
    pub fn lines(&self) -> &[u8] {
        &self.bytes
    }

    pub fn dropped_bytes(&self) -> u64 {
        self.dropped_nibbles.div_ceil(2)
    }

    /// Adds a token, after one for the time that its own delta cannot hold.
    pub fn push(&mut self, time: u64, kind: Kind, parts: &[(Part, u64)]) {
        let layout = self.format.layout(kind);
        let short = self.format.layout(Kind::Time);
        let long = self.format.layout(Kind::Timestamp);
        let most = |layout: &Layout| layout.place(Part::Delta).1 + layout.delta_bias;
        while time.saturating_sub(self.time) > most(layout) {
            let gap = time - self.time;
            let filler = if (short.delta_bias..=most(short)).contains(&gap) { short } else { long };
            self.put(filler, gap.min(most(filler)), &[]);
        }
        self.put(layout, time.saturating_sub(self.time), parts);
    }

    fn put(&mut self, layout: &Layout, delta: u64, parts: &[(Part, u64)]) {
        self.time += delta;
        let length = layout.bits as usize / 4;
        if self.dropped_nibbles > 0 || self.nibbles + length > self.capacity * 2 {
            self.dropped_nibbles += length as u64;
            return;
        }
        let timing = [(Part::Delta, delta - layout.delta_bias), (Part::Clock, layout.shader_clock)];
        let bits = timing.iter().chain(parts).fold(layout.prefix(), |bits, &(part, value)| {
            let (low, most) = layout.place(part);
            bits | (value & most) << low
        });
        self.pad_to(self.nibbles + length);
        let shifted = (u128::from(bits) << (self.nibbles % 2 * 4)).to_le_bytes();
        for (byte, new) in self.bytes[self.nibbles / 2..].iter_mut().zip(shifted) {
            *byte |= new;
        }
        self.nibbles += length;
    }

    fn pad_to(&mut self, nibbles: usize) {
        self.bytes.resize(nibbles.div_ceil(2).next_multiple_of(LINE as usize), 0);
    }

    /// Takes back the tokens that are later than `time`.
    pub fn take_back(&mut self, time: u64) {
        let mut reader = Reader::new(self.format, &self.bytes);
        let mut kept = (0, 0);
        while let Some(token) = reader.next() {
            if token.time > time {
                (self.nibbles, self.time) = kept;
                self.dropped_nibbles = 0;
                self.bytes.truncate(self.nibbles.div_ceil(2));
                self.pad_to(self.nibbles);
                if self.nibbles % 2 == 1 {
                    self.bytes[self.nibbles / 2] &= 0xf;
                }
                return;
            }
            if token.kind() != Kind::Nop {
                kept = (reader.nibbles, token.time);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::amdgpu::chip::Chip;

    fn format(name: &str) -> &'static Format {
        Format::of(Chip::named(name).unwrap()).unwrap()
    }

    fn instructions(writer: &Writer) -> Vec<(u64, u64)> {
        let tokens =
            Reader::new(writer.format, writer.lines()).filter(|token| token.kind() == Kind::ValuInst);
        tokens.map(|token| (token.time, token.get(Part::Wave))).collect()
    }

    #[test]
    fn tokens_are_packed_low_nibble_first() {
        let mut writer = Writer::new(format("gfx10"), 32);
        writer.push(2, Kind::ValuInst, &[(Part::Wave, 3)]);
        writer.push(12, Kind::Inst, &[(Part::Wave, 1), (Part::Op, 3)]);
        // VALU_INST 0x193, TIME 0x68 for ten cycles, INST 0x06102.
        assert_eq!(writer.lines()[..6], [0x93, 0x81, 0x26, 0x10, 0x06, 0]);
    }

    #[test]
    fn every_gap_in_time_survives() {
        for name in ["gfx10", "gfx11"] {
            let mut writer = Writer::new(format(name), 4096);
            let mut time = 0;
            let mut pushed = Vec::new();
            for gap in (0..40).chain([1 << 20, 1 << 37]) {
                time += gap;
                pushed.push((time, gap % 20));
                writer.push(time, Kind::ValuInst, &[(Part::Wave, gap % 20)]);
            }
            assert_eq!(instructions(&writer), pushed);
        }
    }

    #[test]
    fn taking_tokens_back_makes_room_in_a_full_buffer() {
        let mut writer = Writer::new(format("gfx10"), 6);
        (1..=6).for_each(|time| writer.push(time, Kind::ValuInst, &[(Part::Wave, 31)]));
        assert_eq!((instructions(&writer).len(), writer.dropped_bytes()), (4, 3));
        writer.take_back(1);
        writer.push(5, Kind::ValuInst, &[(Part::Wave, 0)]);
        assert_eq!((instructions(&writer), writer.dropped_bytes()), (vec![(1, 31), (5, 0)], 0));
    }
}
