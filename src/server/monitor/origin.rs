//! `monitor origin`.

use std::time::{Duration, Instant};

use super::place;
use crate::analysis::values::origin::Origin;
use crate::control::Debugger;
use crate::model::{Element, Error, Focus, Location, Meaning, Result, Space, Storage, WaveId};
use crate::target::{Inspect, Rewind, Tick};

/// How long a search goes on before its client may interrupt it.
const SLICE: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    /// A register such as v3, v[4:5], v3.h, s7 or vcc, with [LANE] for another lane; an address; local#OFFSET in
    /// LDS; or private#OFFSET in the focused lane's scratch
    #[arg(required_unless_present = "input")]
    place: Option<String>,
    /// The value's type, which gives its size in memory [default: four bytes]
    #[arg(value_name = "TYPE")]
    element: Option<Element>,
    /// Follow this input of the instruction that the last `origin` ended with
    #[arg(long, value_name = "N", conflicts_with = "place")]
    input: Option<usize>,
}

pub struct Search {
    pub origin: Origin,
    /// When it was asked for.
    moment: Tick,
}

pub fn history(gpu: &mut dyn Inspect) -> Result<&mut dyn Rewind> {
    gpu.execute().and_then(|execute| execute.rewind()).ok_or_else(|| {
        Error::Refused("this needs the simulator's history: use `run` or `exec`, or `run` a snapshot".into())
    })
}

impl Search {
    pub fn start(
        args: &Args,
        last: Option<&Self>,
        debugger: &mut Debugger,
        wave: Option<WaveId>,
    ) -> Result<Self> {
        let (moment, chip) = (history(debugger.gpu())?.now(), debugger.gpu().chip());
        let Some(name) = &args.place else {
            let last = last.filter(|last| last.moment == moment);
            let last = last.ok_or_else(|| Error::Refused("--input needs an `origin` at this stop".into()))?;
            return Ok(Self { origin: last.origin.of_input(args.input.unwrap_or(0))?, moment });
        };
        let focus = wave.map(|wave| debugger.focus(wave));
        let (owner, location) = locate(name, args.element, debugger, focus)?;
        let focus = match (owner.or(wave), location.storage) {
            (None, Storage::Global) => Focus { wave: WaveId(0), lane: 0 },
            (wave, _) => Focus {
                wave: place::needed(wave)?,
                lane: location.lane().or(focus.map(|it| it.lane)).unwrap_or(0),
            },
        };
        let element = args.element.filter(|&element| element.bytes() == location.bytes as usize);
        let sought = history(debugger.gpu())?.ask_about(focus, location)?;
        Ok(Self { origin: Origin::new(sought, element.map_or(Meaning::Bits, Meaning::Number), chip), moment })
    }

    /// Returns the lines that it has found in a short while.
    pub fn proceed(&mut self, debugger: &mut Debugger) -> Result<String> {
        let (start, mut text) = (Instant::now(), String::new());
        // The lines before an error come first, so each step is a call of its own.
        while text.is_empty() && self.origin.is_running() && start.elapsed() < SLICE {
            text = debugger.with_view(|view, gpu| self.origin.proceed(history(gpu)?, view))?;
        }
        Ok(text)
    }
}

/// Also the wave that has it, if the place says so.
fn locate(
    name: &str,
    element: Option<Element>,
    debugger: &mut Debugger,
    focus: Option<Focus>,
) -> Result<(Option<WaveId>, Location)> {
    let bytes = element.map(|element| element.bytes() as u32);
    if let Some(named) = place::register(name, focus.map_or(0, |focus| focus.lane)) {
        let location = Location { bytes: bytes.unwrap_or(named.bytes), ..named };
        if location.bytes > 8 {
            return Err(Error::Refused(
                "a value has at most eight bytes: name one register or a pair".into(),
            ));
        }
        return Ok((None, location));
    }
    let address = place::address(name, focus).map_err(|error| match error {
        Error::Input(_) => Error::Input(format!(
            "`{name}` is no register or address: the scripts' `origin` takes an expression"
        )),
        other => other,
    })?;
    match address.space {
        Space::Global => {
            debugger.with_view(|view, gpu| view.location(gpu, focus, address.offset, bytes.unwrap_or(4)))
        }
        _ => Ok((None, Location::in_memory(address, bytes.unwrap_or(4)))),
    }
}
