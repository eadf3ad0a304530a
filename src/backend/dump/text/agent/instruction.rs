//! The agent's disassembly, which has text and no bytes.

use crate::backend::dump::text::cursor::Cursor;

/// Scalar instructions that take no operand, by how their names start.
const WITHOUT_OPERANDS: &str = "s_endpgm s_code_end s_dcache_ s_icache_ s_wakeup s_ttracedata";
/// What may follow the operands, beside `name:value` and `name(value)`.
const FLAGS: &str = "glc slc dlc scc nt sc0 sc1 offen idxen lds gds tfe lwe unorm da a16 d16 clamp row_mirror row_half_mirror | ::";
const MAX_TOKENS: usize = 32;

/// An instruction's text. Its line break may be lost, so it ends where its operands and modifiers do.
pub fn read(rest: &mut Cursor) -> Option<String> {
    let mut text = String::from(str::from_utf8(rest.token()).ok()?);
    let mut needs_more = takes_an_operand(&text);
    for _ in 0..MAX_TOKENS {
        if rest.at_line_end() && !needs_more {
            break;
        }
        let next = rest.attempt(|rest| {
            let token = str::from_utf8(rest.token()).ok().filter(|token| !token.is_empty())?;
            (needs_more || token.ends_with(',') || is_modifier(token)).then_some(token)
        });
        let Some(token) = next else { break };
        needs_more = token == "::" || token.ends_with(',');
        text.extend([" ", token]);
    }
    // Only a whole instruction has anything after it.
    (!needs_more && (rest.at_line_end() || !rest.is_cut())).then_some(text)
}

/// Any other kind has a comma after its first operand.
fn takes_an_operand(mnemonic: &str) -> bool {
    let is_bare =
        mnemonic == "s_barrier" || WITHOUT_OPERANDS.split(' ').any(|start| mnemonic.starts_with(start));
    mnemonic.starts_with("s_") && !is_bare
}

fn is_modifier(token: &str) -> bool {
    let is_name = |name: &str| name.starts_with(|c: char| c.is_ascii_lowercase());
    let has_value =
        token.split_once([':', '(']).is_some_and(|(name, value)| is_name(name) && !value.is_empty());
    has_value || FLAGS.split(' ').any(|flag| flag == token)
}
