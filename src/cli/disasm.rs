//! `wavestub disasm`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use crate::amdgpu::isa;
use crate::amdgpu::object::{self, CodeObject};
use crate::model::printable;

#[derive(clap::Args)]
pub struct Args {
    /// A code object, an offload bundle, or a program or library that embeds them
    file: PathBuf,
    /// The GPU whose code to print, where the file holds code for several
    #[arg(long, value_name = "G")]
    gfx: Option<String>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let objects = object::open(&args.file, args.gfx.as_deref())?;
    if let Some(chip) = objects.iter().map(|object| object.target.chip).find(|chip| chip.family.is_none()) {
        anyhow::bail!("cannot decode {}'s instructions: try llvm-objdump", chip.name);
    }
    super::stdout::print_with(|out| objects.iter().try_for_each(|object| write_object(out, object)))?;
    Ok(ExitCode::SUCCESS)
}

fn write_object(out: &mut impl Write, object: &CodeObject) -> std::io::Result<()> {
    for (start, section) in object.code() {
        let mut offset = 0;
        while offset < section.len() {
            let address = start.wrapping_add(offset as u64);
            let later = &object.functions[object.functions.partition_point(|it| it.range.start < address)..];
            let mut end = section.len();
            for function in later {
                if function.range.start > address {
                    // Data between functions must not swallow the next one's first instruction.
                    end = end.min((function.range.start - start) as usize);
                    break;
                }
                writeln!(out, "{}:", printable(&function.name))?;
            }
            let lanes = object.lanes_at(address);
            for (address, text) in isa::listing(object.target.chip, lanes, address, &section[offset..end]) {
                let first = object.labels.partition_point(|label| label.range.start < address);
                for label in object.labels[first..].iter().take_while(|label| label.range.start == address) {
                    writeln!(out, "{}:", printable(&label.name))?;
                }
                let labelled = || {
                    let inst =
                        isa::decode(object.target.chip, lanes, &section[(address - start) as usize..])?;
                    object.labelled_branch(&inst, address)
                };
                let labelled = (!object.labels.is_empty()).then(labelled).flatten();
                writeln!(out, "{address:x}: {}", labelled.unwrap_or(text))?;
            }
            offset = end;
        }
    }
    Ok(())
}
