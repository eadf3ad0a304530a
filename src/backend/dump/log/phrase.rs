//! The table `regdb/phrases.txt`, whose first lines describe its notation.

use std::sync::LazyLock;

use crate::model::{EventKind, Witness};

/// The lines of a page fault, in the order in which they are printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Header,
    /// It also follows a timeout.
    Process,
    Address,
    Status,
    Client,
    Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Event(EventKind),
    Part(Part),
    LastLaunch,
    Boot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// Any text up to this many bytes.
    Text {
        bytes: usize,
        one_line: bool,
    },
    Word,
    Token,
    Symbol,
    Decimal,
    Hex,
    Address,
    LastAddress,
    Page,
    HexPage,
    Status,
    Register,
}

#[derive(Debug)]
pub enum Token {
    Literal(&'static str),
    /// The name is empty if the value is not kept.
    Value(&'static str, Syntax),
}

/// A row of the table, with one choice made among its alternatives.
#[derive(Debug)]
pub struct Phrase {
    pub role: Role,
    pub witness: Witness,
    pub first: &'static str,
    /// What follows the first word.
    pub tokens: Vec<Token>,
    pub sentence: &'static str,
    /// Values that the row gives itself. They may use the others, as a sentence does.
    pub constants: Vec<(&'static str, &'static str)>,
}

static TABLE: LazyLock<Vec<Phrase>> = LazyLock::new(|| {
    let (mut witness, mut phrases) = (Witness::Kernel, Vec::new());
    let lines = include_str!("../../../../regdb/phrases.txt").lines();
    for line in lines.filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let read = match line.strip_prefix('[') {
            Some(section) => Witness::named(section.trim_end_matches(']')).map(|named| witness = named),
            None => row(line, witness).map(|row| phrases.extend(row)),
        };
        read.unwrap_or_else(|| panic!("regdb/phrases.txt has a bad row: {line}"));
    }
    phrases
});

/// A word, and the phrases that start with it.
type WordPhrases = (&'static str, Vec<&'static Phrase>);

/// For each first byte, the phrases that start with it. Every word of a log is looked up here.
static BY_FIRST_BYTE: LazyLock<Vec<Vec<WordPhrases>>> = LazyLock::new(|| {
    let mut index = vec![Vec::<(&str, Vec<_>)>::new(); 256];
    for phrase in TABLE.iter() {
        let words = &mut index[usize::from(phrase.first.as_bytes()[0])];
        match words.iter_mut().find(|(word, _)| *word == phrase.first) {
            Some((_, phrases)) => phrases.push(phrase),
            None => words.push((phrase.first, vec![phrase])),
        }
    }
    index
});

impl Phrase {
    /// In the order of the table.
    pub fn starting_with(word: &[u8]) -> &'static [&'static Self] {
        let found = BY_FIRST_BYTE[usize::from(word[0])].iter().find(|(first, _)| first.as_bytes() == word);
        found.map_or(&[], |(_, phrases)| phrases)
    }

    /// The names of the values that a match keeps, in order.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.tokens.iter().filter_map(|token| match *token {
            Token::Value(name, _) if !name.is_empty() => Some(name),
            _ => None,
        })
    }
}

fn row(line: &'static str, witness: Witness) -> Option<Vec<Phrase>> {
    let mut columns = line.splitn(3, '|').map(str::trim);
    let (mut head, sentence, pattern) = (columns.next()?.split(' '), columns.next()?, columns.next()?);
    let role = match head.next()? {
        "fault-header" => Role::Part(Part::Header),
        "process" => Role::Part(Part::Process),
        "fault-address" => Role::Part(Part::Address),
        "fault-status" => Role::Part(Part::Status),
        "fault-client" => Role::Part(Part::Client),
        "fault-access" => Role::Part(Part::Access),
        "last-launch" => Role::LastLaunch,
        "boot" => Role::Boot,
        kind => Role::Event(EventKind::named(kind)?),
    };
    let constants: Vec<_> = head.map(|constant| constant.split_once('=')).collect::<Option<_>>()?;
    let phrase = |pattern: String| {
        let pattern: &'static str = pattern.leak();
        let end = pattern.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(pattern.len());
        let (first, rest) = pattern.split_at(end);
        let phrase =
            Phrase { role, witness, first, tokens: tokens(rest)?, sentence, constants: constants.clone() };
        (!first.is_empty()).then_some(phrase)
    };
    choices(pattern).into_iter().map(phrase).collect()
}

/// Each way to choose among the `<a|b>` of a pattern, earlier alternatives first.
fn choices(pattern: &str) -> Vec<String> {
    let group = pattern.split_once('<').and_then(|(before, rest)| Some((before, rest.split_once('>')?)));
    let Some((before, (alternatives, after))) = group else { return vec![pattern.into()] };
    let endings = choices(after);
    let with = |choice| endings.iter().map(move |ending| format!("{before}{choice}{ending}"));
    alternatives.split('|').flat_map(with).collect()
}

fn tokens(mut pattern: &'static str) -> Option<Vec<Token>> {
    let mut tokens = Vec::new();
    loop {
        let (literal, rest) = pattern.split_once('{').unwrap_or((pattern, ""));
        tokens.extend(Some(literal.trim()).filter(|literal| !literal.is_empty()).map(Token::Literal));
        if rest.is_empty() {
            return Some(tokens);
        }
        let (value, after) = rest.split_once('}')?;
        let (name, syntax) = value.split_once(':').unwrap_or((value, "text"));
        let syntax = match syntax {
            "name" => Syntax::Text { bytes: 40, one_line: true },
            "text" => Syntax::Text { bytes: 256, one_line: true },
            "long" => Syntax::Text { bytes: 4096, one_line: true },
            "lines" => Syntax::Text { bytes: 512, one_line: false },
            "word" => Syntax::Word,
            "token" => Syntax::Token,
            "symbol" => Syntax::Symbol,
            "dec" => Syntax::Decimal,
            "hex" => Syntax::Hex,
            "address" => Syntax::Address,
            "last-address" => Syntax::LastAddress,
            "page" => Syntax::Page,
            "hex-page" => Syntax::HexPage,
            "status" => Syntax::Status,
            "register" => Syntax::Register,
            _ => return None,
        };
        tokens.push(Token::Value(name, syntax));
        pattern = after;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sentence_uses_only_values_that_its_phrase_has() {
        for phrase in TABLE.iter() {
            for used in phrase.sentence.split('{').skip(1).filter_map(|rest| rest.split('}').next()) {
                let constants = phrase.constants.iter().map(|(name, _)| *name);
                assert!(
                    phrase.names().chain(constants).chain(["first"]).any(|name| name == used),
                    "{phrase:?}"
                );
            }
            assert_eq!(
                phrase.sentence.is_empty(),
                matches!(phrase.role, Role::Part(_) | Role::Boot),
                "{phrase:?}"
            );
        }
    }
}
