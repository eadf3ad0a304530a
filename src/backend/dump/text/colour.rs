//! Takes a terminal's colours out of text. umr colours single numbers, in the middle of its records.

/// No sequence is longer.
const MAX_BYTES: usize = 32;
/// ESC, and what pagers, browsers and syslog make of it. Pasting may also drop it.
const ESCAPES: [&str; 7] = ["\x1b", "^[", "ESC", "\u{fffd}", "\u{241b}", "#033", "\\x1b"];

/// Strips `text[from..]`, and returns how much of `text` is then clean. Unless this is the `last` of the text,
/// a little is left for the next call, since it may be the start of a sequence.
pub fn strip(text: &mut Vec<u8>, from: usize, last: bool) -> usize {
    let end = if last { text.len() } else { text.len().saturating_sub(MAX_BYTES).max(from) };
    let (mut kept, mut copied, mut at) = (from, from, from);
    while let Some(found) = text.get(at..end).and_then(|rest| memchr::memchr(b'[', rest)) {
        let bracket = at + found;
        at = bracket + 1;
        let Some(length) = sequence(&text[at..], bracket > 0 && text[bracket - 1] == 0x1b) else { continue };
        text.copy_within(copied..bracket, kept);
        kept += bracket - copied;
        let escape = ESCAPES.iter().find(|escape| text[..kept].ends_with(escape.as_bytes()));
        kept -= escape.map_or(0, |escape| escape.len());
        at += length;
        copied = at;
    }
    text.drain(kept..copied);
    kept + end.saturating_sub(copied)
}

/// The length of what follows the bracket. Without a real ESC, only a colour counts.
fn sequence(text: &[u8], escaped: bool) -> Option<usize> {
    let is_parameter = |byte: &&u8| matches!(byte, b'0'..=b'9' | b';' | b'?');
    let length = text.iter().take(MAX_BYTES - 1).take_while(is_parameter).count();
    let last = *text.get(length)?;
    (if escaped { last.is_ascii_alphabetic() } else { last == b'm' && length > 0 }).then_some(length + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn colours_go_wherever_a_chunk_ends() {
        let coloured = "SGPRS[\x1b[33;1m0\x1b[0m..^[[33m3[0m] \x1b[K[mmhub] ".repeat(4);
        for split in 0..coloured.len() {
            let mut text = coloured.as_bytes()[..split].to_vec();
            let clean = strip(&mut text, 0, false);
            text.extend(&coloured.as_bytes()[split..]);
            assert_eq!(strip(&mut text, clean, true), text.len());
            assert_eq!(String::from_utf8(text).unwrap(), "SGPRS[0..3] [mmhub] ".repeat(4));
        }
    }
}
