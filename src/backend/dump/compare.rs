//! Which waves moved between two moments.

use rustc_hash::FxHashMap;

use super::moment::Moment;
use super::wave::{Wave, agree};
use crate::model::{Comparison, Lanes, Motion, Scalar, Slot, Vector};

/// What tells that two moments show the same wave, from the surest to the weakest.
#[derive(PartialEq, Eq, Hash)]
enum Identity<'a> {
    /// The kernel's entry and arguments, the workgroup, and the index in it.
    Position(Option<(Option<u64>, Option<u64>)>, [u32; 3], u32),
    /// With the VMID.
    Slot(Slot, Option<u8>),
    Label(Option<u64>, &'a str),
}

fn identities(moment: &Moment) -> impl Iterator<Item = (Identity<'_>, &Wave)> {
    let launches: FxHashMap<_, _> =
        moment.dispatches.iter().map(|it| (it.id, (it.entry, it.kernarg))).collect();
    moment.waves.iter().filter_map(move |wave| {
        let info = &wave.info;
        let launch = info.dispatch.and_then(|id| launches.get(&id).copied());
        let identity = match (info.workgroup.zip(info.index), info.slot) {
            (Some((workgroup, index)), _) => Identity::Position(launch, workgroup, index),
            (_, Some(slot)) => Identity::Slot(slot, info.vmid),
            _ => Identity::Label(info.dispatch, info.label.as_deref()?),
        };
        Some((identity, wave))
    })
}

/// `other` is the moment with the index `other_index`, or `None` for a second dump that was the same as `shown`.
pub fn compare(shown: &Moment, other: &Moment, other_index: Option<usize>) -> Comparison {
    let mut theirs: FxHashMap<_, _> = identities(other).collect();
    let pairs = identities(shown).filter_map(|(identity, wave)| Some((wave, theirs.remove(&identity)?)));
    Comparison {
        other: other_index,
        waves: pairs.map(|(own, other)| (own.info.id, motion(own, other))).collect(),
    }
}

fn motion(own: &Wave, other: &Wave) -> Motion {
    // The other scalars are the hardware's and the trap handler's, and change while the program stands still.
    let is_the_programs =
        |register| matches!(register, Scalar::Sgpr(_) | Scalar::Exec | Scalar::Vcc | Scalar::M0);
    let shared =
        own.scalars().filter_map(|(register, value)| Some((register, value, other.scalar(register)?)));
    let scalars: Vec<_> = shared.filter(|&(register, ..)| is_the_programs(register)).collect();
    let pair = |(register, lanes): (Vector, &Lanes)| Some((register, !agree(lanes, other.vector(register)?)));
    let vectors: Vec<_> = own.named_vectors().filter_map(pair).collect();
    let changed = scalars.iter().filter(|(_, own, other)| own != other);
    Motion {
        other_pc: other.scalar(Scalar::Pc).filter(|&pc| own.scalar(Scalar::Pc).is_some_and(|own| own != pc)),
        scalars: changed.map(|&(register, _, value)| (register, value)).collect(),
        vectors: vectors.iter().filter(|(_, changed)| *changed).map(|&(register, _)| register).collect(),
        compared_sgprs: scalars.iter().any(|(register, ..)| matches!(register, Scalar::Sgpr(_))),
        compared_vgprs: !vectors.is_empty(),
    }
}
