//! `wavestub regs`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use crate::amdgpu::chip::Chip;
use crate::amdgpu::regdb::{Database, Location, Register};
use crate::model::{parse_number, printable};

const EXAMPLES: &str = "\
Examples:
  wavestub regs decode VM_L2_PROTECTION_FAULT_STATUS 0x00501031 --gfx gfx1030
  wavestub regs encode SQ_CMD CMD=SETHALT MODE=BROADCAST DATA=1 --gfx gfx9
  wavestub regs list SQ_WAVE_ --gfx gfx1100";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The GPU, such as gfx1030, or its generation, such as gfx10.3 (required)
    #[arg(long, global = true, value_name = "G")]
    gfx: Option<String>,
    /// Add the registers of a JSON file from Mesa's src/amd/registers; may be repeated
    #[arg(long, global = true, value_name = "FILE")]
    regdb: Vec<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the fields of a register's value
    Decode {
        /// In any case, with or without mm, reg or ix
        name: String,
        /// Decimal, hexadecimal after 0x, or eight hexadecimal digits as umr prints them
        value: String,
    },
    /// Print the value that fields make, in hexadecimal
    Encode {
        /// In any case, with or without mm, reg or ix
        name: String,
        /// Each value is a number or a name; fields left out are zero
        #[arg(value_name = "FIELD=VALUE")]
        settings: Vec<String>,
    },
    /// List registers, or one register's fields and named values
    List {
        /// A register's name, or a part of the names to list
        name: Option<String>,
    },
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let gfx = args.gfx.context("registers differ by generation: add --gfx, as in --gfx gfx1030")?;
    let database = Chip::named(&gfx)?.registers_with(&args.regdb)?;
    let text = match args.action {
        Action::Decode { name, value } => decode(database.find(&name)?, &value)?,
        Action::Encode { name, settings } => format!("{:#010x}\n", database.find(&name)?.encode(&settings)?),
        Action::List { name } => list(&database, &name.unwrap_or_default())?,
    };
    super::stdout::print(text)?;
    Ok(ExitCode::SUCCESS)
}

/// Values are pasted from dumps, which print eight hexadecimal digits and no `0x`.
fn parse_value(text: &str) -> crate::model::Result<u64> {
    if text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        if text.starts_with('0') || text.contains(char::is_alphabetic) {
            return parse_number(&format!("0x{text}"));
        }
        log::warn!("{text} is read as decimal: if it comes from a dump, write 0x{text}");
    }
    parse_number(text)
}

fn decode(register: &Register, text: &str) -> anyhow::Result<String> {
    let name = &register.name;
    let value = u32::try_from(parse_value(text)?).ok();
    let value = value.with_context(|| format!("{text} is too wide for {name}, which has 32 bits"))?;
    if register.fields.is_empty() {
        return Ok(format!("{name} = {value}\n"));
    }
    let stray = register.stray_bits(value);
    if stray != 0 {
        log::warn!("the bits {stray:#x} are in no field of {name}");
    }
    Ok(register.decode(value))
}

fn list(database: &Database, name: &str) -> anyhow::Result<String> {
    let part = name.to_ascii_uppercase();
    let matches: Vec<_> =
        database.all().into_iter().filter(|register| register.name.contains(&part)).collect();
    match database.find(name) {
        // `STATUS` is short for SQ_WAVE_STATUS, but here it asks for every status register.
        Ok(register) if register.name == part || matches.len() <= 1 => {
            Ok(heading(register) + &fields(register))
        }
        Err(error) if matches.is_empty() => Err(error.into()),
        _ => Ok(matches.into_iter().map(heading).collect()),
    }
}

fn heading(register: &Register) -> String {
    let place = match register.location {
        Location::Mmio { segment, offset } => format!("segment {segment}, dword {offset:#06x}"),
        Location::Indirect(index) => format!("indirect {index:#05x}"),
        Location::None => "in memory".to_owned(),
    };
    format!("{:<44} {place}\n", register.name)
}

fn fields(register: &Register) -> String {
    let mut text = String::new();
    for field in &register.fields {
        let [low, high] = field.bits;
        let bits = if low == high { low.to_string() } else { format!("{high}:{low}") };
        text += &format!("  {bits:>5}  {}\n", field.name);
        for named in field.values.iter() {
            text += &format!("           {} {}\n", named.value, printable(&named.name));
        }
    }
    text
}
