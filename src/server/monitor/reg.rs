//! `monitor reg`.

use crate::amdgpu::regdb::{Database, Location, Register};
use crate::model::{Error, Result, Scalar, WaveId};
use crate::target::{Bank, Inspect};

#[derive(clap::Args)]
pub struct Args {
    /// Such as STATUS, SQ_WAVE_IB_STS or mmGRBM_STATUS, in any case
    name: String,
    /// For a register that each shader engine has, the one to read
    #[arg(long, value_name = "N")]
    se: Option<u8>,
}

pub fn run(args: Args, database: &Database, gpu: &mut dyn Inspect, wave: Result<WaveId>) -> Result<String> {
    let register = database.find(&args.name)?;
    let name = &register.name;
    let value = match register.location {
        Location::Indirect(_) => of_wave(register, gpu, wave?)?,
        Location::Mmio { .. } => {
            let device = gpu.device().ok_or_else(|| {
                Error::Refused(format!("{name} is the device's: reading it needs `wavestub attach --gpu`"))
            })?;
            let engines = device.shader_engines();
            if args.se.is_some_and(|se| se >= engines) {
                return Err(Error::Input(format!("this GPU has {engines} shader engines, numbered from 0")));
            }
            Some(
                device.read_register(
                    Bank { se: args.se, array: args.se.map(|_| 0), instance: None },
                    register,
                )?,
            )
        }
        Location::None => {
            return Err(Error::Input(format!("{name} is a word in memory: use `monitor descriptor`")));
        }
    };
    Ok(match value {
        Some(value) => format!("{name} = {value:#010x}\n{}", register.decode(value)),
        None => format!("{name} is unavailable\n"),
    })
}

fn of_wave(register: &Register, gpu: &mut dyn Inspect, wave: WaveId) -> Result<Option<u32>> {
    let name = register.name.trim_start_matches("SQ_WAVE_");
    let (whole, shift) =
        name.strip_suffix("_HI").map_or((name.trim_end_matches("_LO"), 0), |whole| (whole, 32));
    let scalar = match whole {
        "SCRATCH_BASE" => Some(Scalar::FlatScratch),
        _ => Scalar::all().find(|scalar| scalar.to_string().eq_ignore_ascii_case(whole)),
    };
    let Some(scalar) = scalar else { return Ok(None) };
    Ok(gpu.scalar(wave, scalar)?.map(|value| (value >> shift) as u32))
}
