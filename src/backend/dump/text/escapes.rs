//! Undoes the backslash escapes of text that was quoted as a JSON, Python or C string.
//!
//! Such a string is often only a part of what is pasted, so it cannot be parsed as a document. No dump has a backslash
//! of its own that matters.

/// `\u001b` is the longest.
const MAX_BYTES: usize = 6;

/// Rewrites `text[from..]`, and returns how many bytes at its end are left for the next call, since they may be the
/// start of an escape. None are if this is the `last` of the text.
pub fn undo(text: &mut Vec<u8>, from: usize, last: bool) -> usize {
    let end = if last { text.len() } else { text.len().saturating_sub(MAX_BYTES).max(from) };
    let (mut kept, mut copied, mut at) = (from, from, from);
    while let Some(found) = text.get(at..end).and_then(|rest| memchr::memchr(b'\\', rest)) {
        let backslash = at + found;
        at = backslash + 1;
        let Some((byte, length)) = escape(&text[at..]) else { continue };
        text.copy_within(copied..backslash, kept);
        kept += backslash - copied;
        text[kept] = byte;
        (kept, at) = (kept + 1, at + length);
        copied = at;
    }
    let left = text.len() - end.max(at);
    text.drain(kept..copied);
    left
}

/// The byte that the text after a backslash stands for, and its length. A character beyond ASCII becomes a space.
fn escape(text: &[u8]) -> Option<(u8, usize)> {
    match *text.first()? {
        b'n' => Some((b'\n', 1)),
        b'r' => Some((b'\r', 1)),
        b't' => Some((b'\t', 1)),
        byte @ (b'"' | b'\'' | b'/' | b'\\') => Some((byte, 1)),
        b'u' => {
            let code = super::cursor::hex(text.get(1..5)?)?;
            Some((u8::try_from(code).ok().filter(u8::is_ascii).unwrap_or(b' '), 5))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_go_wherever_a_chunk_ends() {
        let escaped = r#"a\n\u003cb\u003e \"c\\n\" \q"#.repeat(3);
        for split in 0..escaped.len() {
            let mut text = escaped.as_bytes()[..split].to_vec();
            let left = undo(&mut text, 0, false);
            let from = text.len() - left;
            text.extend(&escaped.as_bytes()[split..]);
            assert_eq!(undo(&mut text, from, true), 0);
            assert_eq!(String::from_utf8(text).unwrap(), "a\n<b> \"c\\n\" \\q".repeat(3));
        }
    }
}
