//! The target description: a client's file in `target-xml/`, filled in with the chip's registers.

use std::fmt::Write;

use super::position::Position;
use super::registers::Register;
use crate::amdgpu::chip::Chip;
use crate::model::Scalar;
use crate::source::view::Client;

/// A line of the file that holds `{KIND}` stands for every register of that kind, and `{KIND}` for its name.
/// One that holds `group="host"` is there only for host threads. All threads have vectors of the same `lanes`.
pub fn describe(chip: &Chip, lanes: u8, client: Client, has_host: bool) -> String {
    let mut entries = Vec::new();
    for (number, register) in Register::all() {
        let Some(name) = register.name(chip) else { continue };
        let mut fields = String::new();
        let kind = match register {
            Register::Scalar(Scalar::Hw(hardware)) => {
                let known = chip.registers().register(&format!("SQ_WAVE_{}", hardware.name()));
                let known = known.map_or(&[][..], |known| &known.fields);
                for field in known {
                    let [start, end] = field.bits;
                    let _ = write!(fields, r#"<field name="{}" start="{start}" end="{end}"/>"#, field.name);
                }
                if known.len() > 1 { "{state}" } else { "{scalar}" }
            }
            Register::Scalar(Scalar::Sgpr(_)) => "{sgpr}",
            Register::Scalar(Scalar::Ttmp(_)) => "{ttmp}",
            Register::Vector(_, width) if width == lanes => "{vector}",
            Register::Vector(..) => continue,
            _ => "{scalar}",
        };
        entries.push((kind, name, number.to_string(), (8 * register.bytes()).to_string(), fields));
    }

    let numbers = Register::all().filter(|(_, register)| matches!(register, Register::Position(_)));
    for ((number, register), (_, name, ty)) in numbers.zip(Position::ALL) {
        let kind = if register.bytes() == 4 { "{count}" } else { "{position}" };
        entries.push((kind, name.into(), number.to_string(), (8 * register.bytes()).to_string(), ty.into()));
    }

    let template = match client {
        Client::Gdb => include_str!("../../../target-xml/gdb.xml"),
        Client::Lldb => include_str!("../../../target-xml/lldb.xml"),
    };
    let template = template.replace("{lanes}", &lanes.to_string());
    let mut xml = String::new();
    for line in template.split_inclusive('\n').filter(|line| has_host || !line.contains(r#"group="host""#)) {
        let mut matching = entries.iter().filter(|(kind, ..)| line.contains(kind)).peekable();
        if matching.peek().is_none() && !line.contains("{state}") {
            xml += line;
        }
        for (kind, name, number, bits, fields) in matching {
            xml += &line
                .replace(kind, name)
                .replace("{number}", number)
                .replace("{bits}", bits)
                .replace("{fields}", fields);
        }
    }
    xml
}
