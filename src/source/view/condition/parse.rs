//! The grammar of conditions: C's, without assignments, casts, calls or `?:`.

use super::node::{Node, Number, Operator};
use super::typed::{Expression, INT, Scope};
use crate::model::{Error, Result, parse_number, printable};

/// This bounds how deeply parsing and evaluation recurse.
const MAX_BYTES: usize = 512;

/// Each with its precedence. A spelling comes before the shorter ones that it starts with.
const OPERATORS: [(&str, Operator, u8); 18] = [
    ("||", Operator::Or, 1),
    ("&&", Operator::And, 2),
    ("|", Operator::BitOr, 3),
    ("^", Operator::BitXor, 4),
    ("&", Operator::BitAnd, 5),
    ("==", Operator::Equal, 6),
    ("!=", Operator::NotEqual, 6),
    ("<<", Operator::ShiftLeft, 8),
    (">>", Operator::ShiftRight, 8),
    ("<=", Operator::LessOrEqual, 7),
    (">=", Operator::GreaterOrEqual, 7),
    ("<", Operator::Less, 7),
    (">", Operator::Greater, 7),
    ("+", Operator::Plus, 9),
    ("-", Operator::Minus, 9),
    ("*", Operator::Times, 10),
    ("/", Operator::Divide, 10),
    ("%", Operator::Remainder, 10),
];

pub fn condition(scope: &Scope, text: &str) -> Result<Node> {
    if text.len() > MAX_BYTES {
        return Err(Error::Input(format!("the condition is over {MAX_BYTES} bytes long: shorten it")));
    }
    let mut parser = Parser { scope, rest: text.trim() };
    let expression = parser.binary(0)?;
    if parser.rest.is_empty() { expression.truth() } else { Err(parser.expected("an operator")) }
}

struct Parser<'a> {
    scope: &'a Scope<'a>,
    /// Never starts with a space.
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn expected(&self, what: &str) -> Error {
        let place =
            if self.rest.is_empty() { "its end".into() } else { format!("`{}`", printable(self.rest)) };
        Error::Input(format!("the condition needs {what} at {place}"))
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest.trim_start()).is_some()
    }

    fn closed_by(&mut self, bracket: &str) -> Result<Expression> {
        let inner = self.binary(0)?;
        if self.take(bracket) { Ok(inner) } else { Err(self.expected(&format!("`{bracket}`"))) }
    }

    /// A name or a number.
    fn word(&mut self) -> Result<&'a str> {
        let text = self.rest;
        let is_number = text.starts_with(|c: char| c.is_ascii_digit() || c == '.');
        let continues = |&(at, c): &(usize, char)| match c {
            '.' => is_number,
            '+' | '-' => is_number && !text[..at].contains(['x', 'X']) && text[..at].ends_with(['e', 'E']),
            _ => c.is_alphanumeric() || "_$:".contains(c),
        };
        let word =
            &text[..text.char_indices().find(|next| !continues(next)).map_or(text.len(), |(at, _)| at)];
        if word.is_empty() {
            return Err(self.expected("a name or a number"));
        }
        self.take(word);
        Ok(word)
    }

    /// Operands joined by the operators that bind more tightly than `above`.
    fn binary(&mut self, above: u8) -> Result<Expression> {
        let mut left = self.unary()?;
        while let Some(&(token, operator, precedence)) =
            OPERATORS.iter().find(|(token, ..)| self.rest.starts_with(token))
            && precedence > above
        {
            self.take(token);
            left = left.combine(operator, self.binary(precedence)?)?;
        }
        Ok(left)
    }

    fn unary(&mut self) -> Result<Expression> {
        for (token, operator, constant) in
            [("!", Operator::Equal, 0i64), ("-", Operator::Times, -1), ("~", Operator::BitXor, -1)]
        {
            if self.take(token) {
                return self
                    .unary()?
                    .combine(operator, Expression::Number(INT, Node::Constant(constant as u64)));
            }
        }
        if self.take("*") {
            return self.scope.dereference(self.unary()?);
        }
        let mut value = if self.take("(") { self.closed_by(")")? } else { self.operand()? };
        loop {
            value = if self.take("[") {
                self.scope.index(value, self.closed_by("]")?)?
            } else if self.take(".") {
                self.scope.member(value, self.word()?)?
            } else if self.take("->") {
                self.scope.member(self.scope.dereference(value)?, self.word()?)?
            } else {
                return Ok(value);
            };
        }
    }

    fn operand(&mut self) -> Result<Expression> {
        let word = self.word()?;
        let (number, node) = match word {
            "$lane" | "$_lane" => (INT, Node::Lane),
            "true" | "false" => (INT, Node::Constant((word == "true").into())),
            _ if word.starts_with(|c: char| c.is_ascii_digit() || c == '.') => {
                let (number, value) = literal(&word.to_ascii_lowercase())?;
                (number, Node::Constant(value))
            }
            _ => return self.scope.name(word),
        };
        Ok(Expression::Number(number, node))
    }
}

fn literal(word: &str) -> Result<(Number, u64)> {
    let is_hex = word.starts_with("0x");
    if !is_hex
        && word.contains(['.', 'e'])
        && let Ok(value) = word.trim_end_matches('f').parse()
    {
        let number = Number::Float { bytes: if word.ends_with('f') { 4 } else { 8 } };
        return Ok((number, number.rounded(value)));
    }
    let digits = word.trim_end_matches(['u', 'l']);
    let octal = digits.strip_prefix('0').and_then(|digits| u64::from_str_radix(digits, 8).ok());
    let value = octal.map_or_else(|| parse_number(digits), Ok)?;
    // The first of int, unsigned, long and unsigned long that the spelling allows and the value fits.
    let allowed = |&(bytes, signed): &(u64, bool)| {
        let may_be_unsigned = word.contains('u') || is_hex || octal.is_some();
        (bytes == 8 || !word.contains('l'))
            && if signed { !word.contains('u') } else { may_be_unsigned }
            && value.unbounded_shr(8 * bytes as u32 - u32::from(signed)) == 0
    };
    let (bytes, signed) = [(4, true), (4, false), (8, true)].into_iter().find(allowed).unwrap_or((8, false));
    Ok((Number::Integer { bytes, signed }, value))
}
