//! Monitor commands: a clap grammar over the debugger. Each returns text.

mod condition;
mod descriptor;
mod disasm;
pub mod lanes;
mod line;
mod origin;
mod place;
mod program;
mod reg;
mod save_dir;
mod table;
mod tile;
mod trace;
mod values;
mod waves;

use std::path::PathBuf;

use clap::{Parser, Subcommand};
pub use disasm::instruction;
pub use place::NEEDS_WAVE;

use crate::amdgpu::regdb::Database;
use crate::analysis::trace::Session;
use crate::analysis::triage::{probe, triage};
use crate::control::{Debugger, Motion, Request, Stride};
use crate::model::{Error, Result, WaveId};
use crate::target::snapshot;
use save_dir::SaveDir;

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
    /// Show registers or memory as numbers of a type, f16, bf16 and fp8 among them
    Values(values::Args),
    /// Follow the focused lane's value back in time, to the instruction that computed it
    Origin(origin::Args),
    /// Show what the last source line loaded, computed and stored, across lanes
    Line(line::Args),
    /// Show the operands of an MFMA or WMMA, or memory, as matrices, or save one
    Tile(tile::Args),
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
    /// Name the GPU
    Agents,
    /// List the queues
    Queues,
    /// List the kernel launches
    Dispatches,
    /// Read and decode a hardware register of the wave or of the device
    Reg(reg::Args),
    /// Record what waves run with the SQ thread trace unit
    Trace(trace::Args),
    /// Save a snapshot, which `wavestub dump` reopens, as a new file in the --save-dir folder
    Save { name: String },
    /// Give a breakpoint a condition that the stub tries, which is faster than lldb's own
    Condition(condition::Args),
    /// Make the next command that runs the waves run them backwards, in lldb
    Reverse {
        /// How far the next `stepi` goes [default: one instruction]
        stride: Option<Stride>,
    },
}

/// Whether the reply to `line` depends on the selected wave, and does not say which that is.
pub fn depends_on_selection(line: &str) -> bool {
    use Command::{Descriptor, Disasm, Reg, Tile, Values};
    let line = Line::try_parse_from(line.split_whitespace());
    matches!(line, Ok(Line { wave: None, command: Values(_) | Tile(_) | Disasm(_) | Descriptor(_) | Reg(_) }))
}

pub struct Monitor {
    directory: SaveDir,
    /// A `monitor reverse` that waits for the next resume, with its stride.
    requested_reverse: Option<Option<Stride>>,
    /// The one that applies to the command in progress.
    reverse: Option<Option<Stride>>,
    /// The registers for `reg`, if the user has added to the chip's.
    pub registers: Option<Database>,
    /// The latest trace that the user started.
    trace: Option<Session>,
    /// The latest `origin`.
    search: Option<origin::Search>,
}

impl Monitor {
    pub fn new(directory: PathBuf) -> Self {
        Self {
            directory: SaveDir(directory),
            requested_reverse: None,
            reverse: None,
            registers: None,
            trace: None,
            search: None,
        }
    }

    /// A command that may take long only begins here. `proceed` then gives its text.
    pub fn run(&mut self, debugger: &mut Debugger, selected: Option<WaveId>, line: &str) -> Result<String> {
        self.interrupt();
        let words = if line.trim().is_empty() { "help" } else { line }.split_whitespace();
        let Line { wave, command } = match Line::try_parse_from(words) {
            Ok(line) => line,
            Err(usage) => return Ok(usage.to_string()),
        };
        let named = wave.map(WaveId).or(selected);
        let info = named.and_then(|wave| debugger.gpu().wave(wave));
        let wave = info.inspect(|info| debugger.gpu().use_vm(info.vm())).map(|info| info.id);
        let wave = wave.ok_or_else(|| Error::Refused(NEEDS_WAVE.into()));
        match command {
            Command::Waves(args) => waves::run(&args, debugger, selected),
            Command::Lanes(args) => lanes::run(&args, debugger, wave?),
            Command::Values(args) => values::run(&args, debugger, wave.ok()),
            Command::Origin(args) => {
                self.search = Some(origin::Search::start(&args, self.search.as_ref(), debugger, wave.ok())?);
                Ok(String::new())
            }
            Command::Line(args) => line::run(&args, debugger, wave?),
            Command::Tile(args) => tile::run(&args, &self.directory, debugger, wave.ok()),
            Command::Disasm(args) => debugger.with_view(|view, gpu| disasm::run(&args, view, gpu, wave.ok())),
            Command::Condition(args) => condition::run(&args, debugger),
            Command::Triage { json } => {
                let report = triage(debugger.gpu());
                Ok(if json { report?.json() } else { report?.to_string() })
            }
            Command::Descriptor(args) => descriptor::run(&args, debugger.gpu(), wave?),
            Command::Buffers => Ok(program::buffers(debugger.gpu())),
            Command::Agents => program::agents(debugger.gpu()),
            Command::Queues => program::queues(debugger.gpu()),
            Command::Dispatches => program::dispatches(debugger.gpu()),
            Command::Reg(args) => {
                let registers = self.registers.as_ref().unwrap_or(debugger.gpu().chip().registers());
                reg::run(args, registers, debugger.gpu(), wave)
            }
            Command::Trace(args) => trace::run(args, &mut self.trace, &self.directory, debugger.gpu(), named),
            Command::Save { name } => {
                let path = self.directory.new_file(&name)?;
                let gpu = debugger.gpu();
                let saved = probe(gpu).and_then(|probes| snapshot::save(gpu, probes, &path));
                Ok(format!("Saved {}: {}.", path.display(), saved?))
            }
            Command::Reverse { .. } if !debugger.can_reverse() => {
                Err(Error::Refused("only the simulator runs backwards".into()))
            }
            Command::Reverse { stride } => {
                self.requested_reverse = Some(stride);
                Ok("The next `continue` or `stepi` runs backwards.".into())
            }
        }
    }

    /// Whether the last command has more to do.
    pub fn is_busy(&self) -> bool {
        self.search.as_ref().is_some_and(|search| search.origin.is_running())
    }

    /// Works on the last command for a moment, and returns what that adds to its text. An error ends it.
    pub fn proceed(&mut self, debugger: &mut Debugger) -> Result<String> {
        self.search.as_mut().map_or(Ok(String::new()), |search| search.proceed(debugger))
    }

    /// Ends the last command, and returns the last lines of its text.
    pub fn interrupt(&mut self) -> String {
        self.search.as_mut().map(|search| search.origin.interrupt()).unwrap_or_default()
    }

    /// Undoes what commands have left running on the GPU.
    pub fn release(&mut self, debugger: &mut Debugger) {
        if let Some(Err(error)) = self.trace.take().map(|trace| trace.abandon(debugger.gpu())) {
            log::warn!("the thread trace could not be stopped: {error}");
        }
    }

    /// Applies `monitor reverse`, if that is in force.
    pub fn turn(&mut self, request: &mut Request) {
        self.reverse = self.requested_reverse.take().or(self.reverse);
        request.reverse |= self.reverse.is_some();
        if let Some(stride) = self.reverse.flatten().filter(|_| request.motion != Motion::Continue) {
            request.motion = Motion::Back(stride);
        }
    }

    /// The user has been shown a stop, which ends `monitor reverse`.
    pub fn face_forward(&mut self) {
        self.reverse = None;
    }
}
