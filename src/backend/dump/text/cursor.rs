//! Reads the parts of a record. Any space may come before a part, and a line break is only more space.

use memchr::memmem;

/// Without a bound, text with no spaces would be read again from each of its words.
const MAX_TOKEN_BYTES: usize = 1024;

const SPACE: u8 = 1;
const WORD: u8 = 2;
/// Punctuation that can start a record.
const MARK: u8 = 4;

static CLASSES: [u8; 256] = {
    let mut classes = [0; 256];
    let mut byte = 0;
    while byte < classes.len() {
        classes[byte] = match byte as u8 {
            b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' | b'_' => WORD,
            b'[' | b';' | b'/' | b'*' => MARK,
            // `>` quotes mail, and no record needs it. Browsers put no-break spaces for spaces.
            ..=b' ' | b'>' | 0x80.. => SPACE,
            _ => 0,
        };
        byte += 1;
    }
    classes
};

fn is(byte: u8, classes: u8) -> bool {
    CLASSES[usize::from(byte)] & classes != 0
}

/// A hexadecimal digit, and not the capital of a word that a lost line break has joined to a number.
fn starts_with_digit(text: &[u8]) -> bool {
    let is_word =
        matches!(text, [b'A'..=b'F', b'g'..=b'w', ..] | [b'A'..=b'F', b'a'..=b'f', b'a'..=b'w', ..]);
    text.first().is_some_and(u8::is_ascii_hexdigit) && !is_word
}

/// The value of 1 to 16 hexadecimal digits.
pub fn hex(digits: &[u8]) -> Option<u64> {
    static VALUES: [u8; 256] = {
        let mut values = [u8::MAX; 256];
        let mut value = 0;
        while value < 16 {
            values[b"0123456789abcdef"[value] as usize] = value as u8;
            values[b"0123456789ABCDEF"[value] as usize] = value as u8;
            value += 1;
        }
        values
    };
    let (value, all) = digits.iter().fold((0, 0), |(value, all), &digit| {
        let digit = VALUES[usize::from(digit)];
        (value << 4 | u64::from(digit), all | digit)
    });
    (all < 16 && (1..=16).contains(&digits.len())).then_some(value)
}

/// Whether these are all the digits that an address can have, so that none can be lost.
pub fn is_full_address(digits: &[u8]) -> bool {
    digits.len() == 16 || digits.len() == 12 && !matches!(digits, [b'0', ..] | [b'f', b'f', ..])
}

pub fn decimal<T: TryFrom<u64>>(digits: &[u8]) -> Option<T> {
    let value = digits.iter().try_fold(0_u64, |value, digit| {
        value.checked_mul(10)?.checked_add(digit.is_ascii_digit().then(|| digit - b'0')?.into())
    });
    value.filter(|_| !digits.is_empty())?.try_into().ok()
}

/// The number in a name such as `s12`.
pub fn numbered<T: TryFrom<u64>>(name: &[u8], prefix: &str) -> Option<T> {
    decimal(name.strip_prefix(prefix.as_bytes())?)
}

/// The word as a mnemonic, if it looks like one.
pub fn mnemonic(word: &[u8]) -> Option<&str> {
    const STEMS: [&str; 11] =
        ["s", "v", "ds", "lds", "flat", "global", "scratch", "buffer", "tbuffer", "image", "exp"];
    let word = str::from_utf8(word).ok()?;
    let known = word.split_once('_').map_or(word == "exp", |(stem, _)| STEMS.contains(&stem));
    known.then_some(word)
}

pub fn last_mnemonic(text: &[u8]) -> Option<&str> {
    text.rsplit(|&byte| !is(byte, WORD)).find_map(mnemonic)
}

/// Text with each run of space, and any quoting after a line break, made one space.
pub fn tidy(text: &[u8]) -> String {
    let text = String::from_utf8_lossy(text);
    let lines = text.split(['\n', '\r']).map(|line| line.trim_start_matches(['>', ' ']));
    lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
}

/// A method that returns `None` may have moved the cursor. `attempt` undoes that.
#[derive(Clone)]
pub struct Cursor<'a> {
    text: &'a [u8],
    /// How much of the file precedes `text`.
    origin: u64,
    at: usize,
}

impl<'a> Cursor<'a> {
    /// How much of what came before is still there.
    pub const LOOKBEHIND: usize = 320;

    pub fn new(text: &'a [u8], origin: u64, at: usize) -> Self {
        Self { text, origin, at }
    }

    pub fn position(&self) -> usize {
        self.at
    }

    /// The position in the file.
    pub fn offset(&self) -> u64 {
        self.origin + self.at as u64
    }

    /// What precedes the cursor on its line, but nothing from before the offset `floor`.
    pub fn line_so_far(&self, floor: u64) -> &'a [u8] {
        let floor = floor.saturating_sub(self.origin) as usize;
        let before = &self.text[self.at.saturating_sub(Self::LOOKBEHIND).max(floor).min(self.at)..self.at];
        &before[memchr::memrchr2(b'\n', b'\r', before).map_or(0, |end| end + 1)..]
    }

    /// Up to `limit` bytes of what follows. With `one_line`, it ends at the line's end.
    pub fn peek(&self, limit: usize, one_line: bool) -> &'a [u8] {
        let text = &self.rest()[..limit.min(self.rest().len())];
        &text[..memchr::memchr2(b'\n', b'\r', text).filter(|_| one_line).unwrap_or(text.len())]
    }

    /// Passes over bytes that `peek` or a clone has seen.
    pub fn advance(&mut self, bytes: usize) {
        self.at += bytes;
    }

    /// Takes the `...` or `…` with which people shorten a row.
    pub fn accept_ellipsis(&mut self) -> bool {
        self.rest().trim_ascii_start().starts_with("…".as_bytes()) || self.accept("...")
    }

    fn rest(&self) -> &'a [u8] {
        &self.text[self.at..]
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = self.rest();
        let length = rest.iter().position(|&byte| !wanted(byte)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    fn skip_space(&mut self) {
        self.take_while(|byte| is(byte, SPACE));
    }

    /// The next word or mark that begins before `stop`.
    pub fn next_start(&mut self, stop: usize) -> Option<&'a [u8]> {
        let before = self.text.get(self.at..stop)?;
        self.at += before.iter().position(|&byte| is(byte, WORD | MARK)).unwrap_or(before.len());
        if self.at == stop {
            return None;
        }
        if is(self.text[self.at], WORD) {
            return Some(self.take_while(|byte| is(byte, WORD)));
        }
        self.at += 1;
        Some(&self.text[self.at - 1..self.at])
    }

    pub fn attempt<T>(&mut self, read: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let at = self.at;
        let result = read(self);
        if result.is_none() {
            self.at = at;
        }
        result
    }

    /// Takes `phrase`, in which a space stands for any space or none.
    pub fn expect(&mut self, phrase: &str) -> Option<()> {
        self.skip_space();
        for wanted in phrase.bytes() {
            match wanted {
                b' ' => self.skip_space(),
                _ if self.text.get(self.at) == Some(&wanted) => self.at += 1,
                _ => return None,
            }
        }
        Some(())
    }

    /// Takes `phrase` if it is next.
    pub fn accept(&mut self, phrase: &str) -> bool {
        self.attempt(|rest| rest.expect(phrase)).is_some()
    }

    /// Whether `byte` is next, with no space before it.
    pub fn touches(&self, byte: u8) -> bool {
        self.text.get(self.at) == Some(&byte)
    }

    pub fn at_line_end(&self) -> bool {
        let mut space = self.rest().iter().take_while(|&&byte| is(byte, SPACE));
        space.any(|byte| matches!(byte, b'\n' | b'\r'))
    }

    /// Whether the text ends here, or within the next part.
    pub fn is_cut(&self) -> bool {
        let is_last_part = |mut rest: Self| {
            rest.token();
            rest.skip_space();
            rest.rest().is_empty()
        };
        self.rest().len() <= MAX_TOKEN_BYTES && is_last_part(self.clone())
    }

    /// Letters, digits and underscores.
    pub fn word(&mut self) -> &'a [u8] {
        self.skip_space();
        self.take_while(|byte| is(byte, WORD))
    }

    /// A word that may have `.`, `/` and `-` in it. It is safe in a shell's command.
    pub fn path(&mut self) -> &'a [u8] {
        self.skip_space();
        let is_part = |byte: &&u8| is(**byte, WORD) || b"./-".contains(byte);
        let path = &self.rest()[..self.rest().iter().take(MAX_TOKEN_BYTES).take_while(is_part).count()];
        self.at += path.len();
        path
    }

    /// Everything up to the next space.
    pub fn token(&mut self) -> &'a [u8] {
        self.skip_space();
        let rest = self.rest();
        let length = rest.iter().take(MAX_TOKEN_BYTES).take_while(|byte| byte.is_ascii_graphic()).count();
        self.at += length;
        &rest[..length]
    }

    /// A number may have lost digits at the very end of the text, or where a message such as `[ERROR]` broke in.
    fn ends_a_number(&self) -> bool {
        self.rest().first().is_some_and(|&byte| byte != b'[')
    }

    pub fn decimal<T: TryFrom<u64>>(&mut self) -> Option<T> {
        self.skip_space();
        let digits = self.take_while(|byte| byte.is_ascii_digit());
        decimal(digits).filter(|_| self.ends_a_number())
    }

    /// Hexadecimal digits, after any `0x`.
    pub fn hex_digits(&mut self) -> &'a [u8] {
        self.skip_space();
        if self.rest().starts_with(b"0x") {
            self.at += 2;
        }
        let rest = self.rest();
        let length = (0..).take_while(|&at| starts_with_digit(&rest[at..])).count();
        self.at += length;
        &rest[..length]
    }

    /// A number of any width.
    pub fn hex(&mut self) -> Option<u64> {
        let digits = self.hex_digits();
        hex(digits).filter(|_| is_full_address(digits) || self.ends_a_number())
    }

    /// Exactly eight digits.
    pub fn dword(&mut self) -> Option<u32> {
        self.skip_space();
        let skip = if self.rest().starts_with(b"0x") { 2 } else { 0 };
        let (digits, after) = self.rest()[skip..].split_first_chunk::<8>()?;
        let value = hex(digits).filter(|_| !starts_with_digit(after))?;
        self.at += skip + 8;
        Some(value as u32)
    }

    /// Whether the next line starts with `20250306 18:53` or `20250306T18`, whose date would pass for a dword.
    fn at_date(&self) -> bool {
        let mut rest = self.clone();
        rest.skip_space();
        let time = rest.rest().strip_prefix(b"20").and_then(|date| date.get(6..));
        let has_time = matches!(time, Some([b'T', b'0'..=b'2', ..] | [b' ' | b'-' | b'_', _, _, b':', ..]));
        has_time && self.at_line_end()
    }

    /// Up to `limit` dwords, at most 64, perhaps with commas between them.
    pub fn dwords(&mut self, limit: usize) -> Dwords {
        let mut row = Dwords { values: [0; 64], length: 0 };
        while row.length < limit
            && !self.at_date()
            && let Some(value) = self.attempt(Self::dword)
        {
            row.values[row.length] = value;
            row.length += 1;
            self.at += usize::from(self.touches(b','));
        }
        row
    }

    /// The text up to the first of `ends`, which is left to be read, if that is within `limit` bytes.
    pub fn until(&mut self, ends: &[&str], limit: usize) -> Option<&'a [u8]> {
        let (mut text, mut found) = (&self.rest()[..limit.min(self.rest().len())], false);
        for end in ends {
            if let Some(length) = memmem::find(text, end.as_bytes()) {
                (text, found) = (&text[..length], true);
            }
        }
        found.then(|| self.at += text.len()).map(|()| text)
    }

    /// The mnemonic of the instruction that a listing's comment follows.
    pub fn mnemonic_before(&self) -> Option<&'a str> {
        last_mnemonic(&self.text[self.at.saturating_sub(Self::LOOKBEHIND)..self.at])
    }
}

pub struct Dwords {
    values: [u32; 64],
    length: usize,
}

impl Dwords {
    pub fn bytes(&self) -> Vec<u8> {
        self.iter().flat_map(|value| value.to_le_bytes()).collect()
    }
}

impl std::ops::Deref for Dwords {
    type Target = [u32];

    fn deref(&self) -> &[u32] {
        &self.values[..self.length]
    }
}
