//! Splits C or C++ source into tokens, with no preprocessing.

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub text: &'a str,
    pub line: u32,
}

pub struct Macro<'a> {
    pub name: &'a str,
    pub parameters: Vec<&'a str>,
    pub body: Vec<Token<'a>>,
}

/// The longer ones come first.
const PUNCTUATORS: &str = "<<= >>= ++ -- -> :: += -= *= /= %= &= |= ^= == != <= >= << >> && ||";

/// The tokens outside directives, and the macros that are defined.
pub fn tokenize(text: &str) -> (Vec<Token<'_>>, Vec<Macro<'_>>) {
    let (mut code, mut macros, mut directive) = (Vec::new(), Vec::new(), Vec::new());
    let (mut rest, mut line) = (text, 1u32);
    while !rest.is_empty() {
        let text;
        (text, rest) = rest.split_at(length_of_first(rest));
        if text == "\n" {
            macros.extend(definition(&std::mem::take(&mut directive)));
        } else if !(text.starts_with(|c: char| c.is_whitespace() || c == '\\') || is_comment(text)) {
            let is_directive = text == "#" || !directive.is_empty();
            if is_directive { &mut directive } else { &mut code }.push(Token { text, line });
        }
        line = line.saturating_add(text.matches('\n').count() as u32);
    }
    (code, macros)
}

fn is_comment(text: &str) -> bool {
    text.starts_with("//") || text.starts_with("/*")
}

/// The bytes of the token, comment, space or line continuation that `text` starts with.
fn length_of_first(text: &str) -> usize {
    let end = |found: Option<usize>| found.unwrap_or(text.len());
    let is_of_word = |c: char| c.is_alphanumeric() || c == '_';
    match text.chars().next().unwrap_or_default() {
        '/' if text.starts_with("//") => end(text.find('\n')),
        '/' if text.starts_with("/*") => end(text[2..].find("*/").map(|at| at + 4)),
        '\\' => ["\\\n", "\\\r\n"].iter().find(|it| text.starts_with(**it)).map_or(1, |it| it.len()),
        '0'..='9' => end(text.find(|c| !is_of_word(c) && c != '.' && c != '\'')),
        quote @ ('"' | '\'') => {
            let mut is_escaped = false;
            let closes = |c: char| {
                let ends = !is_escaped && (c == quote || c == '\n');
                is_escaped = !is_escaped && c == '\\';
                ends
            };
            end(text[1..].find(closes).map(|at| at + 1 + usize::from(text[1 + at..].starts_with(quote))))
        }
        first if is_of_word(first) => end(text.find(|c| !is_of_word(c))),
        first if first.is_whitespace() => first.len_utf8(),
        first => PUNCTUATORS.split(' ').find(|it| text.starts_with(it)).map_or(first.len_utf8(), str::len),
    }
}

fn definition<'a>(directive: &[Token<'a>]) -> Option<Macro<'a>> {
    let [_, Token { text: "define", .. }, name, rest @ ..] = directive else { return None };
    // Only a `(` that touches the name starts parameters.
    let touches =
        |next: &Token| next.text == "(" && next.text.as_ptr() == name.text.as_bytes().as_ptr_range().end;
    let count = rest.first().filter(|next| touches(next)).and(rest.iter().position(|it| it.text == ")"));
    let (parameters, body) = rest.split_at(count.map_or(0, |close| close + 1));
    Some(Macro {
        name: name.text,
        parameters: parameters.iter().map(|it| it.text).collect(),
        body: body.into(),
    })
}
