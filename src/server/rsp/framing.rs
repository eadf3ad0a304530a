//! Packets on the wire: `$BODY#CHECKSUM`, acknowledgements and the interrupt byte.

/// The longest packet that we take or are asked for.
pub const MAX_PACKET: usize = 0x10000;
/// lldb sends all registers at once whatever their size. A packet up to this long costs only an error.
const ENDLESS: usize = 16 * MAX_PACKET;

#[derive(Debug, PartialEq)]
pub enum Input {
    /// The body, with its escapes as they came.
    Packet(Vec<u8>),
    Interrupt,
    /// The client asks for our last packet again.
    Resend,
    Damaged,
    /// Not the protocol.
    Rubbish,
}

#[derive(Default)]
pub struct Framer {
    /// What has come since `$`.
    partial: Option<Vec<u8>>,
}

impl Framer {
    pub fn push(&mut self, byte: u8) -> Option<Input> {
        let Some(partial) = &mut self.partial else {
            return match byte {
                b'$' => {
                    self.partial = Some(Vec::new());
                    None
                }
                b'+' => None,
                b'-' => Some(Input::Resend),
                0x03 => Some(Input::Interrupt),
                _ => Some(Input::Rubbish),
            };
        };
        partial.push(byte);
        let [body @ .., b'#', high, low] = partial.as_slice() else {
            return (partial.len() >= ENDLESS).then_some(Input::Rubbish);
        };
        let intact = hex::decode([*high, *low]).is_ok_and(|sum| sum == [checksum(body)]);
        let input = if intact { Input::Packet(body.to_vec()) } else { Input::Damaged };
        self.partial = None;
        Some(input)
    }
}

fn checksum(body: &[u8]) -> u8 {
    body.iter().fold(0, |sum, byte| sum.wrapping_add(*byte))
}

pub fn frame(body: &[u8]) -> Vec<u8> {
    [b"$", body, b"#", hex::encode([checksum(body)]).as_bytes()].concat()
}

/// The body of the packet in `bytes`, which is well formed.
pub fn body(bytes: &[u8]) -> &[u8] {
    bytes.split(|byte| matches!(byte, b'$' | b'#')).nth(1).unwrap_or_default()
}

/// For the parts of a reply that may hold any byte.
pub fn escape(bytes: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::with_capacity(bytes.len());
    for &byte in bytes {
        match byte {
            b'#' | b'$' | b'*' | b'}' => escaped.extend([b'}', byte ^ 0x20]),
            _ => escaped.push(byte),
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inputs(bytes: &[u8]) -> Vec<Input> {
        let mut framer = Framer::default();
        bytes.iter().filter_map(|byte| framer.push(*byte)).collect()
    }

    #[test]
    fn a_packet_needs_its_checksum() {
        assert_eq!(
            inputs(b"+$g#67\x03$g#68"),
            [Input::Packet(b"g".to_vec()), Input::Interrupt, Input::Damaged]
        );
    }

    #[test]
    fn an_endless_packet_is_rubbish() {
        assert_eq!(inputs(&[b"$".as_slice(), &[b'a'; ENDLESS]].concat()).first(), Some(&Input::Rubbish));
    }
}
