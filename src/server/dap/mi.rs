//! The syntax of gdb's machine interface, from "GDB/MI Output Syntax" in gdb's manual.

use serde_json::{Map, Value};

/// gdb's own output nests five deep.
const MAX_DEPTH: usize = 32;

/// One line of gdb's output. Tuples become objects, and lists lose the names of their items.
#[derive(Debug, PartialEq)]
pub enum Record {
    /// `^`: the end of the command with this token.
    Result {
        token: Option<u64>,
        class: String,
        fields: Value,
    },
    /// `*`, `+` or `=`.
    Async {
        class: String,
        fields: Value,
    },
    /// `~`: what a command prints.
    Console(String),
    /// `@`, or a line that is not MI, such as the output of `shell`.
    Target(String),
    /// `&`: warnings, and echoes of commands and errors.
    Log(String),
    Prompt,
}

impl Record {
    pub fn parse(line: &[u8]) -> Self {
        let record = Cursor(line.trim_ascii_end()).record();
        record.unwrap_or_else(|| Self::Target(String::from_utf8_lossy(line).into_owned()))
    }
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    fn record(&mut self) -> Option<Record> {
        if self.0 == b"(gdb)" {
            return Some(Record::Prompt);
        }
        let token = self.take_while(|byte| byte.is_ascii_digit()).parse().ok();
        let record = match self.0.split_off_first()? {
            b'~' => Record::Console(self.string()?),
            b'@' => Record::Target(self.string()?),
            b'&' => Record::Log(self.string()?),
            b'^' => Record::Result { token, class: self.name(), fields: self.fields()? },
            b'*' | b'+' | b'=' => Record::Async { class: self.name(), fields: self.fields()? },
            _ => return None,
        };
        self.0.is_empty().then_some(record)
    }

    fn eat(&mut self, mark: u8) -> bool {
        self.0.first() == Some(&mark) && self.0.split_off_first().is_some()
    }

    fn take_while(&mut self, test: impl Fn(u8) -> bool) -> String {
        let taken;
        (taken, self.0) = self.0.split_at(self.0.iter().take_while(|&&byte| test(byte)).count());
        String::from_utf8_lossy(taken).into_owned()
    }

    fn name(&mut self) -> String {
        self.take_while(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
    }

    fn fields(&mut self) -> Option<Value> {
        let mut fields = Map::new();
        while self.eat(b',') {
            let (name, value) = self.item(0)?;
            fields.insert(name, value);
        }
        Some(fields.into())
    }

    /// `name=value`, or a value alone with an empty name.
    fn item(&mut self, depth: usize) -> Option<(String, Value)> {
        let name = self.name();
        if depth > MAX_DEPTH || !name.is_empty() && !self.eat(b'=') {
            return None;
        }
        let value = if self.eat(b'{') {
            Value::Object(self.items(b'}', depth)?.into_iter().collect())
        } else if self.eat(b'[') {
            self.items(b']', depth)?.into_iter().map(|(_, value)| value).collect()
        } else {
            self.string()?.into()
        };
        Some((name, value))
    }

    fn items(&mut self, end: u8, depth: usize) -> Option<Vec<(String, Value)>> {
        let mut items = Vec::new();
        while !self.eat(end) {
            if !items.is_empty() && !self.eat(b',') {
                return None;
            }
            items.push(self.item(depth + 1)?);
        }
        Some(items)
    }

    /// A C string. gdb writes each byte of a character outside ASCII as an octal escape.
    fn string(&mut self) -> Option<String> {
        self.eat(b'"').then_some(())?;
        let mut bytes = Vec::new();
        while !self.eat(b'"') {
            let is_escaped = self.eat(b'\\');
            bytes.push(match (is_escaped, *self.0.split_off_first()?) {
                (true, first @ b'0'..=b'3') => {
                    let rest = self.0.split_off(..2)?;
                    u8::from_str_radix(str::from_utf8(&[first, rest[0], rest[1]]).ok()?, 8).ok()?
                }
                (true, letter) if let Some(place) = b"abtnvfr".iter().position(|&each| each == letter) => {
                    7 + place as u8
                }
                (true, b'e') => 0x1b,
                (_, byte) => byte,
            });
        }
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// Any text as one parameter of a command.
pub fn quote(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_ascii_control() => format!("\\{:03o}", c as u8),
        _ => c.into(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}

/// The fields of a record or of a tuple.
pub trait Fields {
    /// Empty if the field is absent.
    fn text(&self, name: &str) -> &str;

    fn number(&self, name: &str) -> Option<u64>;

    fn list(&self, name: &str) -> &[Value];
}

impl Fields for Value {
    fn text(&self, name: &str) -> &str {
        self[name].as_str().unwrap_or_default()
    }

    fn number(&self, name: &str) -> Option<u64> {
        crate::model::parse_number(self.text(name)).ok()
    }

    fn list(&self, name: &str) -> &[Value] {
        self[name].as_array().map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn lists_tuples_and_escapes() {
        let line = br#"7^done,stack=[frame={file="\303\251 \"x\".cl",args=[]},frame={}],depth="2\n""#;
        let fields = json!({"stack": [{"file": "é \"x\".cl", "args": []}, {}], "depth": "2\n"});
        assert_eq!(Record::parse(line), Record::Result { token: Some(7), class: "done".into(), fields });
        assert_eq!(Record::parse(b"* a list\n"), Record::Target("* a list\n".into()));
    }

    #[test]
    fn deep_nesting_is_only_text() {
        let line = format!("^done,a={}", "[".repeat(1 << 20));
        assert_eq!(Record::parse(line.as_bytes()), Record::Target(line));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn quoted_text_is_one_line_and_reads_back(text in "(?s).{0,20}") {
            let line = format!("~{}", quote(&text));
            prop_assert!(!line.contains(['\n', '\r']));
            prop_assert_eq!(Record::parse(line.as_bytes()), Record::Console(text));
        }

        #[test]
        fn no_line_panics(line in r#"[0-9]?[\^*~=](done|a=|[,\[\]{}"\\0-9é]){0,16}"#) {
            Record::parse(line.as_bytes());
        }
    }
}
