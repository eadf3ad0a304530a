//! gdb's agent expressions, in which it sends breakpoint conditions ("The GDB Agent Expression Mechanism").

use super::registers::{Register, number_in};
use crate::control::Condition;
use crate::model::{Error, Focus, Result};
use crate::source::view::View;
use crate::target::Inspect;

/// gdb compiles no loops, so this ends only bytecode that it did not write.
const MOST_STEPS: usize = 4096;

pub struct Bytecode(pub Vec<u8>);

/// What an expression can ask of the target.
trait Lane {
    fn register(&mut self, number: usize) -> Option<u64>;
    fn load(&mut self, address: u64, bytes: usize) -> Option<u64>;
}

struct Focused<'a>(&'a mut View, &'a mut dyn Inspect, Focus);

impl Lane for Focused<'_> {
    fn register(&mut self, number: usize) -> Option<u64> {
        number_in(self.0, self.1, Some(self.2), Register::numbered(number)?).ok()?
    }

    fn load(&mut self, address: u64, bytes: usize) -> Option<u64> {
        let mut value = [0; 8];
        let length = self.0.read(self.1, Some(self.2), address, &mut value[..bytes]).ok()?;
        (length == bytes).then(|| u64::from_le_bytes(value))
    }
}

impl Condition for Bytecode {
    fn holds(&self, view: &mut View, gpu: &mut dyn Inspect, focus: Focus) -> Result<bool> {
        let value = evaluate(&self.0, &mut Focused(view, gpu, focus));
        let why = "it divides by zero, or needs a value that is unavailable";
        value.map(|value| value != 0).ok_or_else(|| Error::Refused(why.into()))
    }
}

fn evaluate(code: &[u8], lane: &mut impl Lane) -> Option<u64> {
    let mut stack: Vec<u64> = Vec::with_capacity(8);
    let mut at = 0;
    for _ in 0..MOST_STEPS {
        let opcode = *code.get(at)?;
        at += 1;
        let mut operand = |bytes: usize| {
            at += bytes;
            Some(code.get(at - bytes..at)?.iter().fold(0, |value, byte| value << 8 | u64::from(*byte)))
        };
        let result = match opcode {
            LOG_NOT => u64::from(stack.pop()? == 0),
            BIT_NOT => !stack.pop()?,
            EXT | ZERO_EXT => {
                let unused = 64 - operand(1)?.clamp(1, 64);
                let high = stack.pop()? << unused;
                if opcode == EXT { (high as i64 >> unused) as u64 } else { high >> unused }
            }
            REF8..=REF64 => lane.load(stack.pop()?, 1 << (opcode - REF8))?,
            CONST8..=CONST64 => operand(1 << (opcode - CONST8))?,
            REG => lane.register(operand(2)? as usize)?,
            DUP => *stack.last()?,
            PICK => *stack.iter().nth_back(operand(1)? as usize)?,
            SWAP => stack.remove(stack.len().checked_sub(2)?),
            ROT => {
                stack.last_chunk_mut::<3>()?.rotate_right(1);
                continue;
            }
            POP => {
                stack.pop()?;
                continue;
            }
            IF_GOTO | GOTO => {
                let target = operand(2)? as usize;
                if opcode == GOTO || stack.pop()? != 0 {
                    at = target;
                }
                continue;
            }
            END => return stack.pop(),
            _ => {
                let right = stack.pop()?;
                binary(opcode, stack.pop()?, right)?
            }
        };
        stack.push(result);
    }
    None
}

fn binary(opcode: u8, a: u64, b: u64) -> Option<u64> {
    let (signed_a, signed_b) = (a as i64, b as i64);
    Some(match opcode {
        ADD => a.wrapping_add(b),
        SUB => a.wrapping_sub(b),
        MUL => a.wrapping_mul(b),
        DIV_SIGNED => signed_a.checked_div(signed_b)? as u64,
        DIV_UNSIGNED => a.checked_div(b)?,
        REM_SIGNED => signed_a.checked_rem(signed_b)? as u64,
        REM_UNSIGNED => a.checked_rem(b)?,
        LSH => a.unbounded_shl(b.min(64) as u32),
        RSH_SIGNED => (signed_a >> b.min(63)) as u64,
        RSH_UNSIGNED => a.unbounded_shr(b.min(64) as u32),
        BIT_AND => a & b,
        BIT_OR => a | b,
        BIT_XOR => a ^ b,
        EQUAL => u64::from(a == b),
        LESS_SIGNED => u64::from(signed_a < signed_b),
        LESS_UNSIGNED => u64::from(a < b),
        _ => return None,
    })
}

const ADD: u8 = 0x02;
const SUB: u8 = 0x03;
const MUL: u8 = 0x04;
const DIV_SIGNED: u8 = 0x05;
const DIV_UNSIGNED: u8 = 0x06;
const REM_SIGNED: u8 = 0x07;
const REM_UNSIGNED: u8 = 0x08;
const LSH: u8 = 0x09;
const RSH_SIGNED: u8 = 0x0a;
const RSH_UNSIGNED: u8 = 0x0b;
const LOG_NOT: u8 = 0x0e;
const BIT_AND: u8 = 0x0f;
const BIT_OR: u8 = 0x10;
const BIT_XOR: u8 = 0x11;
const BIT_NOT: u8 = 0x12;
const EQUAL: u8 = 0x13;
const LESS_SIGNED: u8 = 0x14;
const LESS_UNSIGNED: u8 = 0x15;
const EXT: u8 = 0x16;
const REF8: u8 = 0x17;
const REF64: u8 = 0x1a;
const IF_GOTO: u8 = 0x20;
const GOTO: u8 = 0x21;
const CONST8: u8 = 0x22;
const CONST64: u8 = 0x25;
const REG: u8 = 0x26;
const END: u8 = 0x27;
const DUP: u8 = 0x28;
const POP: u8 = 0x29;
const ZERO_EXT: u8 = 0x2a;
const SWAP: u8 = 0x2b;
const PICK: u8 = 0x32;
const ROT: u8 = 0x33;

#[cfg(test)]
mod tests {
    use super::*;

    /// Register n holds n, and memory holds its own address.
    struct Mirror;

    impl Lane for Mirror {
        fn register(&mut self, number: usize) -> Option<u64> {
            Some(number as u64)
        }

        fn load(&mut self, address: u64, _: usize) -> Option<u64> {
            Some(address)
        }
    }

    #[test]
    fn signed_arithmetic_on_loaded_values() {
        let code = [REG, 0, 200, REF8, EXT, 8, CONST8, 5, DIV_SIGNED, END];
        assert_eq!(evaluate(&code, &mut Mirror), Some(-11i64 as u64));
    }

    #[test]
    fn rot_sends_the_top_to_third_place() {
        let code = [CONST8, 1, CONST8, 2, CONST8, 3, ROT, POP, POP, END];
        assert_eq!(evaluate(&code, &mut Mirror), Some(3));
    }

    #[test]
    fn a_loop_and_a_division_by_zero_have_no_value() {
        assert_eq!(evaluate(&[GOTO, 0, 0], &mut Mirror), None);
        assert_eq!(evaluate(&[CONST8, 1, CONST8, 0, DIV_UNSIGNED, END], &mut Mirror), None);
    }
}
