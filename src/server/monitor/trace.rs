//! `monitor trace`.

use super::save_dir::SaveDir;
use crate::analysis::trace::{Buffer, Session, Step, report};
use crate::file::Output;
use crate::model::{Error, Result, WaveId, parse_number};
use crate::target::Inspect;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Trace every wave's launch and end, and the instructions on the current wave's SIMD
    Start {
        /// Bytes of buffer for each shader engine
        #[arg(long, value_name = "BYTES", value_parser = parse_number, default_value = "0x1000000")]
        size: u64,
        /// The GPU address of memory to overwrite with the trace, in place of new buffers
        #[arg(long, value_name = "ADDRESS", value_parser = parse_number)]
        buffer: Option<u64>,
    },
    /// Stop tracing and read the buffers back
    Stop,
    /// Decode the trace unit's registers and buffers, also when a driver started the trace
    Status,
    /// List the instructions that the wave ran between start and stop
    Show {
        /// List only so many, from the end
        #[arg(long, value_name = "N", default_value_t = 10_000)]
        last: usize,
    },
    /// Write one shader engine's raw buffer to a new file in the --save-dir folder, for `wavestub trace`
    Save {
        name: String,
        /// The engine; that of the wave for which the trace was started if left out
        #[arg(long, value_name = "N")]
        se: Option<u8>,
    },
}

/// `wave` may have ended.
pub fn run(
    args: Args,
    trace: &mut Option<Session>,
    directory: &SaveDir,
    gpu: &mut dyn Inspect,
    wave: Option<WaveId>,
) -> Result<String> {
    match args.action {
        Action::Start { size, buffer } => {
            let started = trace.insert(Session::start(gpu, wave, buffer, size)?);
            let simd = report::simd_name(started.detailed);
            Ok(format!("Tracing, with the instructions of {simd} in each shader engine.\n"))
        }
        Action::Stop => {
            let running = trace.as_mut().filter(|session| session.is_running());
            let running =
                running.ok_or_else(|| refuse("no trace of ours is running: use `monitor trace start`"))?;
            running.stop(gpu)?;
            let doubt = "warning: the unit did not confirm that it had written every token\n";
            Ok(describe(&running.buffers) + if running.confirmed { "" } else { doubt })
        }
        Action::Status => Ok(describe(&Buffer::read_all(gpu)?)),
        Action::Show { last } => {
            let session = stopped(trace)?;
            let wave = wave
                .or(session.focus)
                .ok_or_else(|| refuse("there is no current wave: name one with --wave"))?;
            show(session, gpu, wave, last)
        }
        Action::Save { name, se } => {
            let file = directory.new_file(&name)?;
            // With no trace of ours, the one to save is a driver's.
            let (buffers, first) = match trace {
                Some(_) => stopped(trace).map(|session| (&session.buffers, session.detailed.se))?,
                None => (&Buffer::read_all(gpu)?, 0),
            };
            let se = se.unwrap_or(first);
            let buffer = buffers.get(usize::from(se)).filter(|buffer| !buffer.bytes.is_empty());
            let buffer =
                buffer.ok_or_else(|| refuse(&format!("se{se} has no trace: see `monitor trace status`")))?;
            Output::create(&file)?.write(|out| out.write_all(&buffer.bytes))?;
            let saved = format!(
                "Saved se{se}'s {} bytes for `wavestub trace {}`.\n",
                buffer.bytes.len(),
                file.display()
            );
            Ok(saved + &warning_lines(&buffer.warnings()))
        }
    }
}

fn refuse(why: &str) -> Error {
    Error::Refused(why.into())
}

fn stopped(session: &Option<Session>) -> Result<&Session> {
    match session {
        Some(session) if session.is_running() => {
            Err(refuse("the trace is running: use `monitor trace stop` first"))
        }
        Some(session) => Ok(session),
        None => Err(refuse("nothing has been traced: use `monitor trace start`")),
    }
}

fn warning_lines(warnings: &[String]) -> String {
    warnings.iter().map(|warning| format!("warning: {warning}\n")).collect()
}

fn describe(buffers: &[Buffer]) -> String {
    let mut text = String::new();
    for buffer @ Buffer { engine, bytes } in buffers {
        let state = if engine.on {
            "on"
        } else if engine.busy {
            "stopping"
        } else {
            "off"
        };
        text += &format!("se{}: {state}", engine.detailed.se);
        if engine.bytes > 0 {
            let (written, size, address, dropped) =
                (engine.written, engine.bytes, engine.address, engine.dropped);
            text += &format!(", {written} of {size} bytes at {address:#x}, DROPPED_CNTR {dropped}");
            text.extend(engine.vmid.filter(|&vmid| vmid != 0).map(|vmid| format!(", VMID {vmid}")));
        }
        text += "\n";
        let mut warnings = buffer.warnings();
        match buffer.decode() {
            Ok(recording) => {
                text += &format!("  {}\n", report::summary(&recording));
                warnings.extend(recording.warnings);
            }
            Err(_) if bytes.is_empty() => {}
            Err(error) => warnings.push(error.to_string()),
        }
        text += &warning_lines(&warnings);
    }
    text
}

fn show(session: &Session, gpu: &mut dyn Inspect, wave: WaveId, last: usize) -> Result<String> {
    let Some((steps, warnings)) = session.path(gpu, wave)? else {
        let traced: Vec<_> = session.waves().map(|wave| wave.0.to_string()).collect();
        return Err(refuse(&format!(
            "the trace has the instructions of waves [{}], not of wave {}: an engine traces one SIMD, so select \
             the wave before `monitor trace start`",
            traced.join(", "),
            wave.0
        )));
    };
    let count: u64 = steps.iter().map(Step::instructions).sum();
    let mut text = format!("Wave {} ran {count} instructions.\n", wave.0);
    let skipped = steps.len().saturating_sub(last);
    if skipped > 0 {
        text += &format!("The last {last} follow; --last lists more.\n");
    }
    for step in &steps[skipped..] {
        text += &match step {
            Step::Ran { pc, inst, time: Some(time) } => {
                format!("{pc:#x}: {:<56} // cycle {time}\n", inst.to_string())
            }
            Step::Ran { pc, inst, time: None } => format!("{pc:#x}: {inst}\n"),
            Step::Unplaced(count) => format!("({count} instructions at unknown addresses)\n"),
            Step::Mismatch { pc, class } => {
                format!("warning: the trace has {class} at {pc:#x}; the code does not\n")
            }
        };
    }
    Ok(text + &warning_lines(&warnings))
}
