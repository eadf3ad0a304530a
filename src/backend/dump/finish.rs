//! What can be settled only once every file is in: the GPU, the moment to show, and what the logs mean for it.

use rustc_hash::FxHashSet;

use super::builder::Builder;
use super::compare::compare;
use super::hints::Clue;
use super::moment::Moment;
use super::wave::{Describer, Source, Wave};
use super::{log, place, rocm_core};
use crate::amdgpu::chip::Chip;
use crate::amdgpu::object::{self, CodeObject};
use crate::amdgpu::{isa, trap};
use crate::model::{Error, Evidence, HwReg, MomentInfo, Reason, Result, Scalar};

/// `wanted` counts the moments from 1.
pub fn finish(mut builder: Builder, wanted: Option<usize>) -> Result<(&'static Chip, Moment, Evidence)> {
    let cores = std::mem::take(&mut builder.cores);
    if let Some((name, _)) = cores.first() {
        builder.begin_file(name);
        rocm_core::read(&cores, &mut builder)?;
        builder.end_file();
    }
    builder.moments.finish();
    let incidents = std::mem::take(&mut builder.logs).into_incidents();
    let (chip, objects) = settle_chip(&mut builder, !incidents.is_empty())?;
    let describer = Describer::new(chip);
    builder
        .moments
        .list
        .iter_mut()
        .flat_map(|moment| &mut moment.waves)
        .for_each(|wave| describer.complete(wave));

    let (index, count) = (choose(&builder.moments.list, wanted)?, builder.moments.list.len());
    if count > 1 {
        let info = |(own, moment): (usize, &Moment)| MomentInfo {
            file: moment.file.to_string(),
            waves: moment.wave_count(),
            shown: own == index,
        };
        builder.evidence.moments = builder.moments.list.iter().enumerate().map(info).collect();
    }
    let (mut shown, contradicting) = take_moment(&mut builder, index, &describer);
    for file in contradicting {
        builder
            .warn(format!("{file} is left out: it has other code than the dump shows at the same addresses"));
    }
    place::place_code(&mut builder, &mut shown, chip, objects);
    builder.evidence.comparison = match index.checked_sub(1).or((count > 1).then_some(1)) {
        Some(other) => Some(compare(&shown, &take_moment(&mut builder, other, &describer).0, Some(other))),
        None => (shown.is_repeated && !builder.has_copies()).then(|| compare(&shown, &shown, None)),
    };
    return_to_traps(&mut shown, chip);

    let vmids: FxHashSet<_> = shown.waves.iter().map(|wave| wave.info.vmid).collect();
    builder.evidence.faults.extend(log::faults(&incidents, &vmids));
    builder.evidence.faults.sort_by_key(|fault| fault.incidental);
    builder.evidence.incidents.extend(incidents);
    name_buffer(&mut builder);
    warn_of_doubts(&mut builder, &shown.waves);
    let evidence = Evidence {
        listing: std::mem::take(&mut shown.listing),
        sources: std::mem::take(&mut shown.sources),
        images: std::mem::take(&mut shown.images),
        probes: std::mem::take(&mut shown.probes),
        ..builder.evidence
    };
    Ok((chip, shown, evidence))
}

/// By default the moment with the gravest stop. Of equals, one with GPRs, and then the last.
fn choose(moments: &[Moment], wanted: Option<usize>) -> Result<usize> {
    let worth = |moment: &Moment| {
        let reasons = moment.waves.iter().filter_map(|wave| Some(wave.info.stop.as_ref()?.reason));
        let has = |test: fn(&Wave) -> bool| moment.waves.iter().any(test);
        (
            reasons.max().filter(|reason| reason.is_fault()),
            has(|it| it.info.halted),
            has(|it| it.info.vgprs > 0),
        )
    };
    match wanted {
        None => Ok((0..moments.len()).max_by_key(|&index| worth(&moments[index])).unwrap_or_default()),
        Some(number) if (1..=moments.len()).contains(&number) => Ok(number - 1),
        Some(number) => Err(Error::Input(format!(
            "there is no moment {number}: the last in these files is {}",
            moments.len()
        ))),
    }
}

/// With its supplements and dispatches. Returns also the files that contradict it.
fn take_moment(builder: &mut Builder, index: usize, describer: &Describer) -> (Moment, Vec<String>) {
    let described = builder.moments.list[index].waves.len();
    let (mut moment, contradicting) = builder.moments.take(index);
    moment.waves[described..].iter_mut().for_each(|wave| describer.complete(wave));
    let from_agent = moment.waves.iter().filter(|wave| wave.source == Source::Debugger);
    let used: FxHashSet<_> = from_agent.filter_map(|wave| wave.info.dispatch).collect();
    moment
        .dispatches
        .extend(builder.dispatches.iter().filter(|dispatch| used.contains(&dispatch.id)).cloned());
    (moment, contradicting)
}

/// The chip, and the code objects for it with their files' names. Code for one GPU alone names that GPU.
fn settle_chip(builder: &mut Builder, has_logs: bool) -> Result<(&'static Chip, Vec<(String, CodeObject)>)> {
    let Builder { hints, moments, .. } = builder;
    moments
        .list
        .iter()
        .flat_map(|moment| moment.waves.iter().chain(&moment.sightings))
        .for_each(|it| hints.look_at(it));
    let has_waves = moments.list[0].wave_count() > 0;
    let containers = std::mem::take(&mut builder.containers);
    if hints.named.is_none() && !containers.is_empty() {
        let possible = hints.candidates(Clue::GcHub);
        let objects = containers.iter().filter_map(|(_, bytes)| object::extract(bytes.clone(), None).ok());
        let mut chips = objects.flatten().map(|object| object.target.chip);
        hints.named = chips.find(|chip| possible.iter().any(|other| other.family == chip.family));
    }
    let chip = builder.hints.named.unwrap_or_else(|| guess_chip(builder, has_waves));
    if chip.family.is_none() {
        return Err(Error::Input(format!(
            "{} is not supported: the GPU must be of gfx8 to gfx12",
            chip.name
        )));
    }
    if builder.hints.contradict(chip) {
        builder.warn(format!(
            "some waves have registers that {} lacks, so they are misread: check --gfx, and pass the files of one GPU",
            chip.name
        ));
    }
    let (target, mut objects) = (builder.gfx.clone().unwrap_or_else(|| chip.name.clone()), Vec::new());
    let is_only_input =
        containers.len() == 1 && !has_waves && !has_logs && builder.evidence.faults.is_empty();
    for (name, bytes) in &containers {
        match object::extract(bytes.clone(), Some(&target)) {
            Ok(found) => objects.extend(found.into_iter().map(|object| (name.clone(), object))),
            Err(error) if is_only_input => return Err(Error::Input(format!("{name}: {error}"))),
            Err(error) => builder.warn(format!("{name}: {error}")),
        }
    }
    Ok((chip, objects))
}

fn guess_chip(builder: &mut Builder, has_waves: bool) -> &'static Chip {
    let candidates = builder.hints.candidates(Clue::NarrowAddress);
    let chip = candidates[0];
    builder.evidence.chip_unknown = candidates.iter().any(|other| other.generation != chip.generation);
    if has_waves && builder.evidence.chip_unknown {
        builder.fact("nothing tells which GPU this is: name it with --gfx");
    } else if has_waves {
        builder.fact(format!("the GPU is not named: read as {}, which --gfx overrides", chip.name));
    }
    chip
}

/// ROCr's trap handler leaves the PC after the `s_trap` of an assert, which may be in the next function.
fn return_to_traps(moment: &mut Moment, chip: &'static Chip) {
    let Moment { waves, memory, listing, .. } = moment;
    let is_assert = |vmid, address: u64| {
        let mut word = [0; 4];
        let inst = match memory.read(vmid, address, &mut word) {
            4 => isa::decode(chip, 64, &word),
            _ => listing.get(&address).and_then(|text| isa::parse(chip, text)),
        };
        inst.is_some_and(|inst| inst.to_string() == format!("s_trap {}", trap::ASSERT))
    };
    // A snapshot has the PC that its debugger showed.
    for wave in waves.iter_mut().filter(|wave| wave.source != Source::Complete || wave.saved.is_some()) {
        let asserted = wave.info.stop.as_ref().is_some_and(|stop| stop.reason == Reason::Assert);
        let Some(pc) = wave.scalar(Scalar::Pc).filter(|&pc| asserted && pc >= 4) else { continue };
        if !is_assert(wave.info.vmid, pc) && is_assert(wave.info.vmid, pc - 4) {
            wave.set_scalar(Scalar::Pc, pc - 4);
        }
    }
}

/// Says what RADV's history of buffer objects knows of the page that faulted.
fn name_buffer(builder: &mut Builder) {
    let Some(page) = builder.evidence.faults.iter().find(|it| !it.incidental).map(|it| it.address) else {
        return;
    };
    let below = builder.buffer_history.iter().filter(|(range, _)| range.start <= page);
    // Of equals the last is taken, which is the latest.
    let Some((range, destroyed)) = below.max_by_key(|(range, _)| range.end.min(page.saturating_add(1)))
    else {
        return;
    };
    let state = if *destroyed { "destroyed" } else { "live" };
    let buffer = format!("the {state} buffer object {:#x}-{:#x}", range.start, range.end);
    builder.fact(match page.checked_sub(range.end) {
        None if *destroyed => format!("use after free: the fault page lies in {buffer}"),
        None => format!("the fault page lies in {buffer}"),
        Some(distance) => format!("the fault page begins {distance} bytes past the end of {buffer}"),
    });
}

fn warn_of_doubts(builder: &mut Builder, waves: &[Wave]) {
    if builder.torn_rows > 0 {
        builder.warn(format!("torn rows, whose values are unavailable: {}", builder.torn_rows));
    }
    let (all, running) = (waves.len(), waves.iter().filter(|wave| !wave.info.halted).count());
    if running > 0 {
        builder.warn(format!(
            "{running} of {all} waves were not halted, so their registers may be of different moments"
        ));
    }
    let mut slots = FxHashSet::default();
    let read_in_place = waves.iter().filter(|wave| matches!(wave.source, Source::Sq | Source::TrapHandler));
    let repeats = read_in_place.filter_map(|wave| wave.info.slot).filter(|&slot| !slots.insert(slot)).count();
    if repeats > 0 {
        builder.warn(format!(
            "{repeats} of {all} waves have the slot of an earlier one, so some may be counted twice"
        ));
    }
    let is_bare = |wave: &Wave| {
        let has_gprs =
            wave.info.vgprs > 0 || wave.scalars().any(|(register, _)| matches!(register, Scalar::Sgpr(_)));
        wave.source == Source::Sq && wave.info.halted && wave.has(HwReg::Status) && !has_gprs
    };
    if waves.iter().any(is_bare) {
        builder.warn("a halted wave has no GPRs, so the dump was cut short or edited");
    }
}
