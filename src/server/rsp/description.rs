//! The target description: a client's file in `target-xml/`, filled in with the chip's registers.

use std::fmt::Write;

use gdbstub::target::TargetResult;
use gdbstub::target::ext::target_description_xml_override::TargetDescriptionXmlOverride;

use super::dialect::Dialect;
use super::framing::copy_window;
use super::registers::Register;
use super::stub::Stub;
use crate::model::{Result, Scalar, Vector};
use crate::target::Inspect;

/// A line of the file that holds `{KIND}` stands for every register of that kind, and `{KIND}` for its name.
pub fn describe(gpu: &mut dyn Inspect, dialect: &dyn Dialect) -> Result<String> {
    let chip = gpu.chip();
    // A description serves all threads. Only if every wave is known to be wave32 can it be narrow.
    let waves = gpu.all_waves()?;
    let more_may_come = gpu.execute().is_some_and(|execute| execute.rewind().is_none());
    let narrow = !more_may_come && !waves.is_empty() && waves.iter().all(|wave| wave.lanes == 32);
    let lanes = if narrow { 32 } else { 64 };

    let mut entries = Vec::new();
    for (number, register) in Register::all() {
        let mut fields = String::new();
        let (kind, name) = match register {
            Register::Scc => ("{scalar}", "scc".into()),
            Register::Scalar(scalar @ Scalar::Hw(hardware)) => {
                let Some(known) = chip.registers().register(&format!("SQ_WAVE_{}", hardware.name())) else {
                    continue;
                };
                for field in &known.fields {
                    let [start, end] = field.bits;
                    let _ = write!(fields, r#"<field name="{}" start="{start}" end="{end}"/>"#, field.name);
                }
                if known.fields.len() > 1 {
                    ("{state}", scalar.to_string())
                } else {
                    ("{scalar}", scalar.to_string())
                }
            }
            Register::Scalar(scalar @ Scalar::Sgpr(_)) => ("{sgpr}", scalar.to_string()),
            Register::Scalar(scalar @ Scalar::Ttmp(_)) => ("{ttmp}", scalar.to_string()),
            Register::Scalar(scalar) if scalar != Scalar::Pc => ("{scalar}", scalar.to_string()),
            Register::Vector(vector, width)
                if width == lanes && (chip.agprs || matches!(vector, Vector::Vgpr(_))) =>
            {
                ("{vector}", vector.to_string())
            }
            _ => continue,
        };
        entries.push((kind, name, number.to_string(), (8 * register.bytes()).to_string(), fields));
    }

    let template = dialect.description().replace("{lanes}", &lanes.to_string());
    let mut xml = String::new();
    for line in template.split_inclusive('\n') {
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
    Ok(xml)
}

impl TargetDescriptionXmlOverride for Stub<'_> {
    fn target_description_xml(
        &self,
        _: &[u8],
        offset: u64,
        length: usize,
        buffer: &mut [u8],
    ) -> TargetResult<usize, Self> {
        Ok(copy_window(self.description.as_bytes(), offset, length, buffer))
    }
}
