//! `monitor tile`.

use std::path::Path;

use clap::ValueEnum;

use super::origin::history;
use super::save_dir::SaveDir;
use super::{line, place};
use crate::amdgpu::isa::{Inst, Place};
use crate::analysis::values::tile;
use crate::control::Debugger;
use crate::file::Output;
use crate::model::{
    Address, Element, Error, Focus, Result, Scalar, Tile, Vector, WaveId, bits_of, parse_number,
};
use crate::sim::exec::Flow;
use crate::sim::wave::Wave;
use crate::target::Inspect;

const MAX_ELEMENTS: u64 = 1 << 22;
const USAGE: &str = "write `tile`, `tile a` to `tile d`, or `tile TYPE PLACE ROWSxCOLUMNS [STRIDE]`";

#[derive(clap::Args)]
pub struct Args {
    /// a, b, c or d, of the matrix instruction at the PC or else the wave's last one [default: all four]. Or TYPE
    /// PLACE ROWSxCOLUMNS [STRIDE] for memory, with a type and a place as for `values`, and the elements from one
    /// row to the next
    #[arg(value_name = "WHAT")]
    words: Vec<String>,
    /// Write a NumPy array or a heat map, as NAME.npy or NAME.png, into the --save-dir folder
    #[arg(long, value_name = "NAME")]
    save: Option<String>,
}

pub fn run(
    args: &Args,
    directory: &SaveDir,
    debugger: &mut Debugger,
    wave: Option<WaveId>,
) -> Result<String> {
    let focus = wave.map(|wave| debugger.focus(wave));
    let (heading, tiles) = match Vec::from_iter(args.words.iter().map(String::as_str))[..] {
        [] => of_instruction(debugger, place::needed(wave)?, "abcd")?,
        [name @ ("a" | "b" | "c" | "d")] => of_instruction(debugger, place::needed(wave)?, name)?,
        [element, start, shape, ref stride @ ..] if stride.len() < 2 => {
            let element = Element::from_str(element, true).map_err(|_| {
                Error::Input(format!("`{element}` is no type: `monitor help values` lists them"))
            })?;
            let tile = in_memory(
                debugger,
                focus,
                element,
                place::address(start, focus)?,
                shape,
                stride.first().copied(),
            )?;
            (String::new(), vec![(start.to_owned(), tile)])
        }
        _ => return Err(Error::Input(USAGE.into())),
    };
    let chip = debugger.gpu().chip();
    let Some(name) = &args.save else {
        let print = |(name, one): &(String, Tile)| {
            format!("{name}, {}:\n{}", tile::shape(one), tile::print(one, chip))
        };
        return Ok(heading + &String::from_iter(tiles.iter().map(print)));
    };
    let [(_, one)] = &tiles[..] else {
        return Err(Error::Input("a file holds one matrix: name a, b, c or d".into()));
    };
    let path = directory.new_file(name)?;
    let legend = match Path::new(name).extension().and_then(|extension| extension.to_str()) {
        Some("npy") => {
            Output::create(&path)?.write(|out| tile::write_npy(one, chip, out)).map(|()| String::new())?
        }
        Some("png") => {
            Output::create(&path)?.write(|out| tile::write_png(one, chip, out))?;
            format!("; {}", tile::legend(one, chip))
        }
        _ => return Err(Error::Input("a tile is saved as NAME.npy or NAME.png".into())),
    };
    Ok(format!("{heading}Saved {}: {}{legend}.", path.display(), tile::shape(one)))
}

fn is_product(inst: &Inst) -> bool {
    ["v_mfma", "v_smfmac", "v_wmma", "v_swmmac"].iter().any(|start| inst.opcode.operation.starts_with(start))
}

/// A line that names the instruction, and those of its matrices whose letters are `wanted`.
fn of_instruction(
    debugger: &mut Debugger,
    wave: WaveId,
    wanted: &str,
) -> Result<(String, Vec<(String, Tile)>)> {
    let gpu = debugger.gpu();
    let (pc, lanes) = (gpu.scalar(wave, Scalar::Pc)?, gpu.wave(wave).map_or(64, |info| info.lanes));
    let next = pc.map(|pc| gpu.instruction_at(lanes, pc)).transpose()?.flatten().filter(is_product);
    let (pc, when, text, tiles) = match pc.zip(next) {
        Some((pc, inst)) => (pc, "is about to run", inst.to_string(), upcoming(gpu, wave, lanes, inst)?),
        None => {
            let none =
                |rest: &str| Error::Refused(format!("no MFMA or WMMA is at the PC{rest}: stop at one"));
            history(gpu).map_err(|_| none(""))?;
            let moments =
                line::recent(gpu, wave, |tick, _, inst| inst.is_some_and(is_product).then_some(tick))?;
            let last =
                moments.into_iter().flatten().last().ok_or_else(|| none(", or among the wave's last"))?;
            let last = history(gpu)?.recollect(&[last])?.remove(0);
            (last.instruction.pc, "ran last", last.instruction.text, last.tiles)
        }
    };
    let tiles = tiles.ok_or_else(|| Error::Refused(format!("the layout of `{text}` is not known")))?;
    let named = "abcd".chars().zip(tiles).filter(|(letter, _)| wanted.contains(*letter));
    let heading = format!("`{text}` {when}, at {}. D = A × B + C.\n", debugger.view.describe(pc));
    Ok((heading, named.map(|(letter, tile)| (letter.to_uppercase().to_string(), tile)).collect()))
}

/// From the registers of any back end. D is what the simulator computes from them.
fn upcoming(gpu: &mut dyn Inspect, id: WaveId, lanes: u8, inst: Inst) -> Result<Option<[Tile; 4]>> {
    let unavailable = |name: String| Error::Refused(format!("{name} is unavailable"));
    let (chip, mode) = (gpu.chip(), Scalar::Hw(crate::model::HwReg::Mode));
    let mut wave = Wave::new(chip, lanes, 256, 256);
    gpu.scalar(id, mode)?.inspect(|&value| wave.set_scalar(mode, value));
    if wave.mode.vgpr_banks != 0 {
        return Err(unavailable("a VGPR beyond v255".into()));
    }
    let is_sparse = inst.opcode.operation.contains("mac_");
    for operand in inst.operands.iter().filter(|operand| is_sparse || !operand.is_written()) {
        for dword in 0..operand.dwords {
            let register = match operand.place {
                Place::Vgpr(first) => Vector::Vgpr(first.wrapping_add(dword)),
                Place::Agpr(first) => Vector::Agpr(first.wrapping_add(dword)),
                Place::Sgpr(first) => {
                    let register = Scalar::Sgpr(first.wrapping_add(dword));
                    wave.set_scalar(
                        register,
                        gpu.scalar(id, register)?.ok_or_else(|| unavailable(register.to_string()))?,
                    );
                    continue;
                }
                _ => continue,
            };
            let saved = gpu.vector(id, register)?;
            for (lane, value) in (0..).zip(wave.vector_mut(register).unwrap_or_default()) {
                *value = saved.get(lane).ok_or_else(|| unavailable(register.to_string()))?;
            }
        }
    }
    Ok(Flow::new(inst, chip, lanes).and_then(|flow| flow.tiles(&wave)))
}

fn in_memory(
    debugger: &mut Debugger,
    focus: Option<Focus>,
    element: Element,
    start: Address,
    shape: &str,
    stride: Option<&str>,
) -> Result<Tile> {
    let sides =
        shape.split_once('x').and_then(|(rows, columns)| rows.parse::<u64>().ok().zip(columns.parse().ok()));
    let (rows, columns): (u64, u64) = sides
        .ok_or_else(|| Error::Input(format!("`{shape}` is no shape: write ROWSxCOLUMNS, as in 16x32")))?;
    if !(1..=MAX_ELEMENTS).contains(&rows.saturating_mul(columns)) {
        return Err(Error::Input(format!("a tile has 1 to {MAX_ELEMENTS} elements")));
    }
    let (size, mut bits) = (element.bytes(), Vec::new());
    let stride = stride.map_or(Ok(columns), parse_number)?.wrapping_mul(size as u64);
    for row in 0..rows {
        let first = Address { offset: start.offset.wrapping_add(row.wrapping_mul(stride)), ..start };
        let (first, bytes) = place::read(debugger, focus, first, columns as usize * size)?;
        if bytes.len() < columns as usize * size {
            let missing = Address { offset: first.offset.wrapping_add(bytes.len() as u64), ..first };
            return Err(Error::Refused(format!("row {row} reaches {missing}, which is unavailable")));
        }
        bits.extend(bytes.chunks(size).map(bits_of));
    }
    Ok(Tile { element, columns: columns as usize, bits })
}
