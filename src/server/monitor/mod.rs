//! Monitor commands: a clap grammar over the debugger. Each returns text.

mod condition;
mod descriptor;
mod disasm;
mod lanes;
mod program;
mod reg;
mod trace;
mod values;
mod waves;

use std::path::{Component, Path, PathBuf};

use clap::{Parser, Subcommand};
pub use disasm::instruction;

use crate::amdgpu::regdb::Database;
use crate::analysis::trace::Session;
use crate::analysis::triage::{probe, triage};
use crate::control::{Debugger, Motion, Request, Stride};
use crate::model::{Error, Result, WaveId, printable};
use crate::target::snapshot;

#[derive(Parser)]
#[command(
    name = "monitor",
    no_binary_name = true,
    disable_help_flag = true,
    override_usage = "monitor COMMAND, or monitor help COMMAND",
    term_width = 110
)]
struct Line {
    /// Act on this wave, by its id in `waves`, and not on the selected one
    #[arg(long, global = true, value_name = "ID")]
    wave: Option<u32>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List and filter all waves, and bring unlisted ones into view
    Waves(waves::Args),
    /// List the wave's lanes, with their values in the vector registers given
    Lanes(lanes::Args),
    /// Show a vector register or memory as numbers of a type, f16 and bf16 among them
    Values(values::Args),
    /// Disassemble at the PC or at an address
    Disasm(disasm::Args),
    /// Say on one screen what went wrong
    Triage {
        /// Print JSON, for scripts
        #[arg(long)]
        json: bool,
    },
    /// Decode a buffer, image or sampler descriptor
    Descriptor(descriptor::Args),
    /// List the known ranges of GPU memory
    Buffers,
    /// List the kernel launches
    Dispatches,
    /// Read and decode a hardware register of the wave or of the device
    Reg(reg::Args),
    /// Record what waves run with the SQ thread trace unit
    Trace(trace::Args),
    /// Save a snapshot, which `wavestub dump` reopens, as a new file in the --save-dir folder
    Save { name: String },
    /// Give a breakpoint a condition that is tried on every active lane
    Condition(condition::Args),
    /// Make the next command that runs the waves run them backwards, in lldb
    Reverse {
        /// How far the next `stepi` goes [default: one instruction]
        stride: Option<Stride>,
    },
}

pub struct Monitor {
    /// Where commands may create files.
    directory: PathBuf,
    backward: bool,
    stride: Option<Stride>,
    /// The registers for `reg`, if the user has added to the chip's.
    pub registers: Option<Database>,
    /// The latest trace that the user started.
    trace: Option<Session>,
}

impl Monitor {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, backward: false, stride: None, registers: None, trace: None }
    }

    pub fn run(&mut self, debugger: &mut Debugger, selected: Option<WaveId>, line: &str) -> Result<String> {
        let words = if line.trim().is_empty() { "help" } else { line }.split_whitespace();
        let Line { wave, command } = match Line::try_parse_from(words) {
            Ok(line) => line,
            Err(usage) => return Ok(usage.to_string()),
        };
        let named = wave.map(WaveId).or(selected);
        let wave = match named {
            Some(wave) if debugger.gpu.wave(wave).is_some() => Ok(wave),
            _ => Err(Error::Refused("this needs a wave: select a thread, or see `monitor waves`".into())),
        };
        if let Ok(wave) = wave {
            debugger.gpu.select(wave);
        }
        match command {
            Command::Waves(args) => waves::run(&args, debugger, selected),
            Command::Lanes(args) => lanes::run(&args, debugger, wave?),
            Command::Values(args) => values::run(&args, debugger, wave.ok()),
            Command::Disasm(args) => disasm::run(&args, &mut *debugger.gpu, wave.ok()),
            Command::Condition(args) => condition::run(&args, debugger),
            Command::Triage { json } => {
                let report = triage(&mut *debugger.gpu);
                selected.inspect(|&wave| debugger.gpu.select(wave));
                Ok(if json { report?.json() } else { report?.to_string() })
            }
            Command::Descriptor(args) => descriptor::run(&args, &mut *debugger.gpu, wave?),
            Command::Buffers => Ok(program::buffers(&mut *debugger.gpu)),
            Command::Dispatches => program::dispatches(&mut *debugger.gpu),
            Command::Reg(args) => {
                let registers = self.registers.as_ref().unwrap_or(debugger.gpu.chip().registers());
                reg::run(args, registers, &mut *debugger.gpu, wave)
            }
            Command::Trace(args) => trace::run(args, self, &mut *debugger.gpu, named),
            Command::Save { name } => {
                let path = self.new_file(&name)?;
                let gpu = &mut *debugger.gpu;
                let saved = probe(gpu).and_then(|probes| snapshot::save(gpu, probes, &path));
                selected.inspect(|&wave| debugger.gpu.select(wave));
                Ok(format!("Saved {}: {}.", path.display(), saved?))
            }
            Command::Reverse { .. } if !debugger.can_reverse() => {
                Err(Error::Refused("only the simulator runs backwards".into()))
            }
            Command::Reverse { stride } => {
                (self.backward, self.stride) = (true, stride);
                Ok("The next `continue` or `stepi` runs backwards.".into())
            }
        }
    }

    /// Undoes what commands have left running on the GPU.
    pub fn release(&mut self, debugger: &mut Debugger) {
        if let Some(Err(error)) = self.trace.take().map(|trace| trace.abandon(&mut *debugger.gpu)) {
            log::warn!("the thread trace could not be stopped: {error}");
        }
    }

    /// Applies `monitor reverse`, if that is in force.
    pub fn turn(&self, request: &mut Request) {
        request.reverse |= self.backward;
        if let Some(stride) = self.stride.filter(|_| self.backward && request.motion != Motion::Continue) {
            request.motion = Motion::Back(stride);
        }
    }

    /// The user has been shown a stop, which ends `monitor reverse`.
    pub fn face_forward(&mut self) {
        self.backward = false;
    }

    /// Where a command may create the file `name`. Whoever creates it must refuse to replace one.
    fn new_file(&self, name: &str) -> Result<PathBuf> {
        match Vec::from_iter(Path::new(name).components()).as_slice() {
            [Component::Normal(name)] => Ok(self.directory.join(name)),
            _ => Err(Error::Refused(format!(
                "`{}` is not a plain file name: files go into {}, which --save-dir changes",
                printable(name),
                self.directory.display()
            ))),
        }
    }
}

/// Rows with their columns lined up.
fn table(rows: &[Vec<String>]) -> String {
    let width =
        |column: usize| rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.chars().count()).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        cells.trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

fn row<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(String::from).into()
}

/// `unavailable` for what the source does not hold.
fn or_unavailable(text: Option<String>) -> String {
    text.unwrap_or_else(|| "unavailable".into())
}
