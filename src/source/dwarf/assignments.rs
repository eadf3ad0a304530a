//! Finds the first statement of a C, OpenCL or C++ function that may assign to a parameter.
//!
//! An optimizer can fold `p += 4` into an access and leave no trace, so only the text tells. This is no parser: each
//! mention of the name counts as an assignment unless the tokens around it show that it only reads.

use std::ops::Range;

use gimli::constants::*;
use rustc_hash::FxHashMap;

use super::tokens::{Macro, Token, tokenize};
use super::tree::{Id, Tree};
use super::types::Shape;

/// How many tokens away a matching bracket is looked for.
const REACH: usize = 1024;

const ASSIGNMENTS: &str = "= += -= *= /= %= &= |= ^= <<= >>=";
const OPERATORS: &str = "+ - * / % & | ^ ! ~ < > <= >= == != << >> && ||";
/// What a `(` follows without making a call.
const KEYWORDS: &str = "if while for switch else do return sizeof decltype";
/// What can be a whole statement, has no debug information, and is no macro that assigns.
const BUILT_IN: &str = "break continue asm static_assert barrier mem_fence read_mem_fence write_mem_fence prefetch \
    work_group_barrier sub_group_barrier wait_group_events";
/// Casts and library functions that take values, and have no debug information to say so.
const BY_VALUE: &str = "static_cast reinterpret_cast const_cast int unsigned long float double size_t \
    printf assert min max clamp mad fma fmin fmax fabs sqrt rsqrt exp log pow sin cos";
const BY_VALUE_PREFIXES: &str = "__builtin_ atomic_ atom_ vload vstore convert_ native_";

fn is_among(words: &str, word: &str) -> bool {
    words.split(' ').any(|each| each == word)
}

pub struct SourceFile<'a> {
    tree: &'a Tree,
    code: Vec<Token<'a>>,
    macros: Vec<Macro<'a>>,
    /// By name, whether no function of that name can change an argument.
    takes_values: FxHashMap<&'a str, bool>,
}

#[derive(Clone, Copy)]
pub struct Parameter<'a> {
    pub name: &'a str,
    pub line: u32,
    pub ty: Option<Id>,
}

impl<'a> SourceFile<'a> {
    pub fn new(tree: &'a Tree, text: &'a str) -> Self {
        let can_change = |parameter: Id| match tree.type_of(parameter).and_then(|ty| tree.shape(ty)) {
            Some(Shape::Pointer { is_reference: true, target, .. }) => {
                target.is_none_or(|target| tree[target].tag != DW_TAG_const_type)
            }
            _ => false,
        };
        let (code, macros) = tokenize(text);
        let mut takes_values = FxHashMap::default();
        // A function that has left no instruction is known only from the text.
        for (name, parameters) in definitions(Tokens(&code)) {
            let has_reference = code[parameters].iter().any(|token| token.text.starts_with('&'));
            *takes_values.entry(code[name].text).or_insert(true) &= !has_reference;
        }
        let mut described = FxHashMap::default();
        for function in tree.ids().filter(|&id| tree[id].tag == DW_TAG_subprogram) {
            let name = tree.name(function).and_then(|name| name.split('<').next()).unwrap_or_default();
            let mut parameters =
                tree[function].children.iter().filter(|&&id| tree[id].tag == DW_TAG_formal_parameter);
            *described.entry(name).or_insert(true) &= !parameters.any(|&id| can_change(id));
        }
        takes_values.extend(described.into_iter().chain(macros.iter().map(|each| (each.name, false))));
        Self { tree, code, macros, takes_values }
    }

    /// The last line at whose start the parameter is sure to be unchanged. `None` if the text does not declare it.
    pub fn unchanged_through(&self, parameter: Parameter) -> Option<u32> {
        let rest = &self.code[self.code.partition_point(|token| token.line < parameter.line)..];
        rest.iter().take_while(|token| token.line == parameter.line).find(|it| it.text == parameter.name)?;
        let body = &rest[rest.iter().position(|token| token.text == "{")? + 1..];
        let mut assigning_macros = Vec::new();
        for each in self.macros.iter().filter(|each| !each.parameters.contains(&parameter.name)) {
            if self.may_assign(&each.body, parameter, &assigning_macros) {
                assigning_macros.push(each.name);
            }
        }
        let statements = statements(body)?;
        let Some(first) = statements.iter().find(|it| self.may_assign(it, parameter, &assigning_macros))
        else {
            return Some(u32::MAX);
        };
        if statements.iter().copied().flatten().any(|token| token.text == "goto") {
            return Some(parameter.line);
        }
        // Any other statement may be a loop, or may make a call after it has assigned.
        let assigns_last = first[0].text == parameter.name && first.iter().all(|token| token.text != ",");
        Some(first[0].line.saturating_sub(u32::from(!assigns_last)).max(parameter.line))
    }

    fn may_assign(&self, tokens: &[Token], parameter: Parameter, assigning_macros: &[&str]) -> bool {
        tokens.iter().enumerate().any(|(at, token)| {
            assigning_macros.contains(&token.text)
                || self.may_be_unseen_macro(Tokens(tokens), at)
                || token.text == parameter.name && self.only_reads(Tokens(tokens), at, parameter.ty).is_none()
        })
    }

    /// A header's macro may assign to anything. It shows as an unknown name that is a statement, or is called in capitals.
    fn may_be_unseen_macro(&self, tokens: Tokens, at: usize) -> bool {
        let name = tokens.at(at);
        if !name.starts_with(is_letter) || name.starts_with("__") {
            return false;
        }
        let past_call = tokens.past(["(", ")"], at + 1);
        let is_in_capitals = name.len() > 1 && !name.contains(char::is_lowercase);
        let is_statement = || tokens.at(past_call.unwrap_or(at + 1)) == ";" && tokens.starts_statement(at);
        (past_call.is_some() && is_in_capitals || is_statement())
            && !self.takes_values.contains_key(name)
            && !self.is_by_value(name)
            && ![KEYWORDS, BUILT_IN].iter().any(|words| is_among(words, name))
    }

    /// `Some` if the variable at token `at` is only read there.
    fn only_reads(&self, tokens: Tokens, at: usize, mut ty: Option<Id>) -> Option<()> {
        let reads = |holds: bool| holds.then_some(());
        if matches!(tokens.before(at), "." | "->" | "::") {
            return Some(());
        }
        // Widens the mention by members, elements, parentheses and the conditionals of which it is an arm.
        let (mut start, mut end) = (at, at + 1);
        let shape = loop {
            match (tokens.at(end), ty.and_then(|ty| self.tree.shape(ty))) {
                ("[" | "->", Some(Shape::Pointer { is_reference: false, .. })) => return Some(()),
                ("[", Some(Shape::Array { element, counts, .. })) => {
                    end = counts.iter().try_fold(end, |end, _| tokens.past(["[", "]"], end))?;
                    ty = Some(element).filter(|_| !counts.is_empty());
                }
                (".", Some(Shape::Array { element, .. })) => (ty, end) = (Some(element), end + 2),
                (".", Some(Shape::Record { id, .. })) => {
                    (ty, end) = (Some(self.tree.member(id, tokens.at(end + 1))?.1), end + 2)
                }
                ("[" | "->" | "." | "(" | "++" | "--", _) => return None,
                (")", _) if tokens.before(start) == "(" && tokens.callee(start - 1).is_none() => {
                    (start, end) = (start - 1, end + 1)
                }
                (":" | ")" | ";" | "," | "}", shape) if matches!(tokens.before(start), "?" | ":") => {
                    match tokens.conditional(start..end) {
                        Some(whole) => (start, end) = (whole.start, whole.end),
                        // As the range of a `for`.
                        None if matches!(shape, Some(Shape::Record { .. })) => return None,
                        None => break shape,
                    }
                }
                (_, shape) => break shape,
            }
        };
        let (before, after) = (tokens.before(start), tokens.at(end));
        let earlier = |distance: usize| tokens.before(start.saturating_sub(distance));
        match (before, &shape) {
            ("*", Some(Shape::Pointer { .. })) => Some(()),
            ("++" | "--", _) | (_, Some(Shape::Array { is_vector: false, .. })) => None,
            _ if is_among(ASSIGNMENTS, after) => None,
            ("&", _) => reads(tokens.ends_operand(start.wrapping_sub(2))),
            _ if is_among(OPERATORS, before) || is_among(OPERATORS, after) => {
                // A class's operator may change it.
                reads(!matches!(shape, Some(Shape::Record { .. })))
            }
            // A reference, or a structured binding.
            ("=", _) if matches!(earlier(2), "&" | "&&") => None,
            ("=", Some(Shape::Record { .. })) if earlier(1) == "]" => None,
            _ => match tokens.opener(start)? {
                Some(open) if tokens.at(open) == "(" => {
                    reads(tokens.callee(open).is_none_or(|name| self.is_by_value(name)))
                }
                // An initializer list may bind a reference.
                Some(open) if tokens.at(open) == "{" => reads(!matches!(before, "{" | ",")),
                _ => Some(()),
            },
        }
    }

    fn is_by_value(&self, callee: &str) -> bool {
        self.takes_values.get(callee).copied().unwrap_or_else(|| {
            is_among(BY_VALUE, callee)
                || BY_VALUE_PREFIXES.split(' ').any(|prefix| callee.starts_with(prefix))
        })
    }
}

fn is_letter(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

fn is_word(text: &str) -> bool {
    text.starts_with(|c: char| is_letter(c) || c.is_ascii_digit())
}

/// Each `TYPE NAME(PARAMETERS) {`, as the indices of its name and its parameters.
fn definitions(tokens: Tokens<'_>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let ends = (0..tokens.0.len()).filter(move |&at| tokens.at(at) == ")" && tokens.at(at + 1) == "{");
    ends.filter_map(move |close| {
        let open = tokens.opener(close)??;
        let (name, ty) = (open.checked_sub(1)?, tokens.before(open.wrapping_sub(1)));
        (ty == "*" || is_word(ty) && !is_among(KEYWORDS, ty)).then_some((name, open..close))
    })
}

/// The outermost statements of a body, which starts after its `{`. `None` if it does not end.
fn statements<'t, 'a>(body: &'t [Token<'a>]) -> Option<Vec<&'t [Token<'a>]>> {
    let (mut found, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, token) in body.iter().enumerate() {
        depth += i32::from(matches!(token.text, "(" | "[" | "{"))
            - i32::from(matches!(token.text, ")" | "]" | "}"));
        let goes_on = matches!(Tokens(body).at(at + 1), "else" | "while");
        if depth < 0 || depth == 0 && matches!(token.text, ";" | "}") && !goes_on {
            found.push(&body[start..=at]);
            start = at + 1;
        }
        if depth < 0 {
            return Some(found);
        }
    }
    None
}

/// Has empty tokens beyond both ends.
#[derive(Clone, Copy)]
struct Tokens<'t>(&'t [Token<'t>]);

impl<'t> Tokens<'t> {
    fn at(self, index: usize) -> &'t str {
        self.0.get(index).map_or("", |token| token.text)
    }

    fn before(self, index: usize) -> &'t str {
        self.at(index.wrapping_sub(1))
    }

    /// Whether a `&` after this token has two operands. After a cast it takes an address.
    fn ends_operand(self, index: usize) -> bool {
        let is_of_type =
            |at| matches!(self.at(at), "*" | "::" | "<" | ">") || self.at(at).starts_with(is_letter);
        match self.at(index) {
            ")" => self
                .opener(index)
                .flatten()
                .is_some_and(|open| self.callee(open).is_some() || !(open + 1..index).all(is_of_type)),
            text => text == "]" || is_word(text),
        }
    }

    fn starts_statement(self, index: usize) -> bool {
        let opens_head = |open| matches!(self.before(open), "if" | "for" | "while");
        match self.before(index) {
            ")" => self.opener(index - 1).flatten().is_some_and(opens_head),
            before => matches!(before, "" | ";" | "{" | "}" | "else" | "do"),
        }
    }

    /// The whole `… ? … : …` around an arm.
    fn conditional(self, arm: Range<usize>) -> Option<Range<usize>> {
        // The first token outside brackets that ends an expression.
        let limit = |mut indices: &mut dyn Iterator<Item = usize>, [enter, leave]: [&str; 2]| {
            let mut depth = 0;
            (&mut indices).take(REACH).find(|&at| {
                let text = self.at(at);
                depth += i32::from(is_among(enter, text)) - i32::from(is_among(leave, text));
                depth < 0
                    || depth == 0
                        && (matches!(text, "" | ";" | "," | "return") || is_among(ASSIGNMENTS, text))
            })
        };
        let start = limit(&mut (0..arm.start).rev(), [") ] }", "( [ {"]).map_or(0, |before| before + 1);
        let end = limit(&mut (arm.end..), ["( [ {", ") ] }"])?;
        (start..arm.start).any(|at| self.at(at) == "?").then_some(start..end)
    }

    /// The token after the pair of brackets that starts at `open`.
    fn past(self, [left, right]: [&str; 2], open: usize) -> Option<usize> {
        let mut depth = 0;
        let closes = |&index: &usize| {
            depth += i32::from(self.at(index) == left) - i32::from(self.at(index) == right);
            depth == 0
        };
        (open..open + REACH).find(closes).filter(|&close| close > open).map(|close| close + 1)
    }

    /// The innermost bracket that is open at `index`, if any. `None` if that is out of reach.
    fn opener(self, index: usize) -> Option<Option<usize>> {
        let mut depth = 0;
        for at in (0..index).rev().take(REACH) {
            match self.at(at) {
                "(" | "[" | "{" if depth == 0 => return Some(Some(at)),
                ";" if depth == 0 => return Some(None),
                "(" | "[" | "{" => depth -= 1,
                ")" | "]" | "}" => depth += 1,
                _ => {}
            }
        }
        (index <= REACH).then_some(None)
    }

    /// What the `(` at `open` calls. That includes an `asm` constraint, and `&` for a cast to a reference.
    fn callee(self, open: usize) -> Option<&'t str> {
        match self.before(open) {
            ">" if self.before(open - 1) == "&" => Some("&"),
            ">" | ">>" => {
                let mut depth = 0;
                let opens = |&at: &usize| {
                    depth += match self.at(at) {
                        ">" | ">>" => self.at(at).len() as i32,
                        text => -i32::from(text == "<"),
                    };
                    depth == 0
                };
                let mut within = (0..open).rev().take(REACH).take_while(|&at| self.at(at) != ";");
                within.find(opens).map(|at| self.before(at))
            }
            name if is_word(name) && !is_among(KEYWORDS, name) || name.starts_with(['"', ']']) => Some(name),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const NOISE: &str = r#"( |\n|[(){}\[\];,<>&*=.'"/#\\]|n|f|é|\+\+|//|/\*|#define |goto ){0,24}"#;

    fn unchanged_through(text: &str) -> Option<u32> {
        SourceFile::new(&Tree::default(), text).unchanged_through(Parameter { name: "n", line: 1, ty: None })
    }

    #[test]
    fn hidden_assignments_are_seen() {
        let through =
            |statement| unchanged_through(&format!("void k(int n) {{\nint x = 1;\n{statement}\n}}"));
        for statement in [
            "next_row();",
            "if (x) NEXT;",
            "x = 1 + NEXT(2);",
            "(x > 1 ? n : x) = 0;",
            "(x > 1 ? x : n)++;",
            "int &most = x > 1 ? n : x;",
            "int &most = x > 1 ? x : x > 2 ? x : n;",
        ] {
            assert_eq!(through(statement), Some(2), "{statement}");
        }
        for statement in [
            "x = x > n ? n : x;",
            "x = (x > 1 ? x : n) + BLOCK;",
            "x = (int) get_local_id(0);",
            "barrier(CLK_LOCAL_MEM_FENCE);",
            "while (x) if (x > n) break; else return;",
        ] {
            assert_eq!(through(statement), Some(u32::MAX), "{statement}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn nothing_that_follows_an_assignment_hides_it(noise in NOISE) {
            let found = unchanged_through(&format!("void k(int n) {{\nx = n + 1;\nn += 2;\n{noise}\n}}"));
            prop_assert!(found.is_none_or(|line| line <= 3));
        }
    }
}
