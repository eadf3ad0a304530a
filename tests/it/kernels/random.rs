//! Writes random kernels for `corpus/harness.h`. Each has one defined result, whatever the compiler does.

use std::fmt::Write;

const INTEGERS: [&str; 8] = ["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64"];
const FLOATS: [&str; 3] = ["f16", "f32", "f64"];
/// Variables of each type. Those numbered 0 start out the same in all lanes, which gives scalar code.
const VARIABLES: usize = 3;

struct Writer {
    state: u64,
    text: String,
    /// Expressions use only variables that start out uniform.
    uniform: bool,
}

pub fn kernel(seed: u64) -> String {
    let mut writer = Writer { state: seed, text: String::new(), uniform: false };
    writer.line("#include \"harness.h\"");
    writer.line("CALLED u64 mix(u64 a, u32 b) { return b & 1 ? a * 3 + b : a >> b % 64; }");
    writer.line("BODY {");
    for ty in INTEGERS.into_iter().chain(FLOATS) {
        for index in 0..VARIABLES {
            let input = if index == 0 { format!("common({})", writer.below(64)) } else { "own".to_owned() };
            let field = match ty {
                _ if index == 2 && FLOATS.contains(&ty) => "small",
                "f16" => "h",
                "f32" => "f",
                "f64" => "d",
                _ => "u",
            };
            let element = writer.below(if field == "small" { 2 } else { 4 });
            writer.line(&format!("{ty} {ty}_{index} = {input}.{field}[{element}];"));
        }
    }
    writer.line("u32 stack[8] = {1, 2, 3};");
    writer.line("LOCAL u16 *lds = (LOCAL u16 *)t->lds + 8 * t->item;");
    writer.line("for (int n = 0; n < 8; n++) lds[n] = n;");
    for _ in 0..3 {
        (0..10).for_each(|_| writer.statement(2));
        for (ty, index) in
            INTEGERS.into_iter().chain(FLOATS).flat_map(|ty| (0..VARIABLES).map(move |it| (ty, it)))
        {
            let put = ["put_h", "put_f", "put_d"].get(FLOATS.iter().position(|&it| it == ty).unwrap_or(3));
            writer.line(&format!("{}({ty}_{index});", put.unwrap_or(&"put")));
        }
    }
    writer.line("}");
    writer.text
}

impl Writer {
    /// SplitMix64.
    fn next(&mut self) -> u64 {
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, count: usize) -> usize {
        self.next() as usize % count
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.below(choices.len())]
    }

    fn any_type(&mut self) -> &'static str {
        if self.below(3) == 0 { self.pick(&FLOATS) } else { self.pick(&INTEGERS) }
    }

    fn line(&mut self, line: &str) {
        writeln!(self.text, "{line}").unwrap();
    }

    fn variable(&mut self, ty: &str) -> String {
        format!("{ty}_{}", if self.uniform { 0 } else { self.below(VARIABLES) })
    }

    fn statement(&mut self, depth: u32) {
        self.uniform = self.below(4) == 0;
        let opening = match self.below(if depth == 0 { 6 } else { 9 }) {
            0 if !self.uniform => {
                let (array, index, value) =
                    (self.pick(&["stack", "lds"]), self.value("u32", 1), self.value("u32", 2));
                return self.line(&format!("{array}[{index} % 8] = {value};"));
            }
            0..6 => {
                let ty = self.any_type();
                let target = if self.uniform { 0 } else { 1 + self.below(VARIABLES - 1) };
                let value = self.value(ty, 3);
                return self.line(&format!("{ty}_{target} = {value};"));
            }
            6 | 7 => format!("if {} {{", self.condition(2)),
            _ => format!("for (u32 n = {} % 4; n > 0; n--) {{", self.value("u32", 1)),
        };
        self.line(&opening);
        self.statement(depth - 1);
        let middle = match opening.starts_with("if") {
            true => "} else {".to_owned(),
            false => format!("if {} {};", self.condition(1), self.pick(&["break", "continue"])),
        };
        self.line(&middle);
        self.statement(depth - 1);
        self.line("}");
    }

    fn condition(&mut self, depth: u32) -> String {
        if depth > 1 && self.below(4) == 0 {
            return format!(
                "({} {} !{})",
                self.condition(depth - 1),
                self.pick(&["&&", "||"]),
                self.condition(1)
            );
        }
        let (ty, relation) = (self.any_type(), self.pick(&["<", "<=", "==", "!=", ">", ">="]));
        format!("({} {relation} {})", self.value(ty, depth - 1), self.value(ty, depth - 1))
    }

    fn value(&mut self, ty: &'static str, depth: u32) -> String {
        let is_float = FLOATS.contains(&ty);
        let form = match (depth, self.below(10)) {
            (0, 0) if is_float => self.pick(&["0.5", "-1.0", "2.0", "-4.0", "0.15915494", "3.7", "1000.0"]),
            (0, 0) => self.pick(&["1", "-3", "64", "255", "0xffff", "0x12345", "0x80000000", "-0x123456789"]),
            (0, _) | (_, 0) => return format!("({ty}){}", self.variable(ty)),
            (_, 1) => "? ? # : #",
            _ if is_float => self.pick(&[
                "# + #",
                "# - #",
                "# * #",
                "-#",
                "__builtin_elementwise_abs(#)",
                "__builtin_elementwise_floor(#)",
                "__builtin_elementwise_min(#, #) + 0",
                "__builtin_elementwise_max(#, #) + 0",
                "(f32)# / (f32)#",
                "__builtin_fmaf(#, #, #)",
                "__builtin_fma(#, #, #)",
                "__builtin_sqrt(#)",
                "(f32)@",
                "~",
            ]),
            _ => self.pick(&[
                "# + #",
                "# - #",
                "(u64)# * #",
                "# & #",
                "# | #",
                "# ^ #",
                "-#",
                "# & -1 - #",
                "(u64)# * # + #",
                "(u64)# << (# & 31)",
                "# >> (# & 7)",
                "# >> 16",
                "# >> 8 & 255",
                "# / ((u8)# + 1)",
                "# % ((u16)# + 1)",
                "__builtin_elementwise_min(#, #)",
                "__builtin_elementwise_max(#, #)",
                "__builtin_popcountl(#)",
                "__builtin_clz(# | 1)",
                "__builtin_bswap32(#)",
                "__builtin_rotateleft32(#, #)",
                "@",
                "@",
                "?",
                "(i32)__builtin_fmin(__builtin_fmax(~, -1e9), 1e9)",
                "mix(#, #)",
                "stack[# & 7]",
                "lds[# & 7]",
            ]),
        };
        self.fill(form, ty, depth)
    }

    /// In a form, `#` is a value of the same type, `@` any integer, `~` any float, and a leading `?` a condition.
    fn fill(&mut self, form: &str, ty: &'static str, depth: u32) -> String {
        let mut text = String::new();
        for (at, symbol) in form.char_indices() {
            let ty = match symbol {
                '#' => ty,
                '@' => self.pick(&INTEGERS),
                '~' => self.pick(&FLOATS),
                '?' if at == 0 => {
                    text += &self.condition(depth);
                    continue;
                }
                _ => {
                    text.push(symbol);
                    continue;
                }
            };
            text += &self.value(ty, depth - 1);
        }
        format!("(({ty})({text}))")
    }
}
