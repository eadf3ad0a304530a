//! Branches, waits, messages, and a wave's access to its own state registers.

use super::access::Memory;
use super::action::{Action, Branch, Outcome, Prepared, Shortcut, ending, plain, straight};
use super::host::Shared;
use super::operand::{Context, Uniform};
use crate::amdgpu::chip::Flag;
use crate::amdgpu::isa::{Field, Role};
use crate::model::{HwReg, PRIVATE_APERTURE, SHARED_APERTURE, canonical};
use crate::sim::wave::{Mode, Wave, slot};

pub fn prepare(context: &Context) -> Prepared {
    if does_nothing(context.name()) {
        return Some(Box::new(Shortcut::default()));
    }
    branches(context).or_else(|| events(context)).or_else(|| state(context))
}

/// Waits, hints and cache control: here every instruction is complete, for all to see, before the next starts.
fn does_nothing(name: &str) -> bool {
    const PREFIXES: &[&str] = &[
        "s_wait",
        "s_dcache_",
        "s_prefetch_",
        "s_atc_probe",
        "s_ttracedata",
        "buffer_wb",
        "buffer_gl",
        "buffer_inv",
        "global_wb",
        "global_prefetch",
        "flat_prefetch",
        "s_setprio",
    ];
    const NAMES: &[&str] = &[
        "s_nop",
        "v_nop",
        "ds_nop",
        "s_clause",
        "s_delay_alu",
        "s_version",
        "s_wakeup",
        "v_pipeflush",
        "v_clrexcp",
        "s_icache_inv",
        "s_gl1_inv",
        "global_inv",
        "s_incperflevel",
        "s_decperflevel",
        "s_buffer_prefetch_data",
        "s_set_inst_prefetch_distance",
        "s_singleuse_vdst",
    ];
    NAMES.contains(&name) || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// An action that may change the PC or MODE, after which the wave goes on.
fn steering(run: impl Fn(&mut Wave) + Shared) -> Box<dyn Action> {
    ending(move |wave| {
        run(wave);
        Outcome::Next
    })
}

fn branches(context: &Context) -> Prepared {
    let distance = || Some(context.inst.branch_target(0)?.wrapping_sub(context.inst.size as u64));
    // Taken if a lane mask or SCC is zero, or if it is not.
    let branch = |slot: u8, when_zero: bool| {
        let high = if context.lanes == 64 && slot != slot::SCC { slot + 1 } else { slot::ZERO };
        Some(Box::new(Branch { slots: [slot, high], when_zero, distance: distance()? as i32 })
            as Box<dyn Action>)
    };
    let call = |link: u8, target: Uniform, relative: bool| {
        Some(steering(move |wave| {
            let target = target.pair(wave).wrapping_add(if relative { wave.pc } else { 0 });
            wave.set_pair(link, wave.pc);
            wave.pc = canonical(target) & !3;
        }))
    };
    let link = || context.written_slot(Role::Dst);
    match context.name() {
        "s_branch" => branch(slot::ZERO, true),
        "s_cbranch_scc0" => branch(slot::SCC, true),
        "s_cbranch_scc1" => branch(slot::SCC, false),
        "s_cbranch_vccz" => branch(slot::VCC, true),
        "s_cbranch_vccnz" => branch(slot::VCC, false),
        "s_cbranch_execz" => branch(slot::EXEC, true),
        "s_cbranch_execnz" => branch(slot::EXEC, false),
        // Nothing sets the conditional-debug bits of STATUS.
        name if name.starts_with("s_cbranch_cdbg") => branch(slot::ZERO, false),
        "s_getpc_b64" => call(link()?, Uniform::constant(0), true),
        "s_call_b64" => call(link()?, Uniform::constant(distance()?), true),
        "s_add_pc_i64" => call(slot::DISCARD, context.uniform(Role::Src0)?, true),
        "s_setpc_b64" => call(slot::DISCARD, context.uniform(Role::Src0)?, false),
        "s_swappc_b64" => call(link()?, context.uniform(Role::Src0)?, false),
        "s_rfe_b64" | "s_rfe_restore_b64" => {
            let target = context.uniform(Role::Src0)?;
            Some(ending(move |wave| {
                wave.pc = canonical(target.pair(wave)) & !3;
                wave.set_flag(Flag::Priv, false);
                Outcome::Returned
            }))
        }
        "s_cbranch_i_fork" => fork(context.uniform(Role::Src0)?, Uniform::constant(distance()?), true),
        "s_cbranch_g_fork" => fork(context.uniform(Role::Src0)?, context.uniform(Role::Src1)?, false),
        "s_cbranch_join" => {
            let depth_at_fork = context.uniform(Role::Src0)?;
            Some(steering(move |wave| {
                let depth = wave.field(HwReg::Mode, "CSP").unwrap_or(0);
                if depth != depth_at_fork.word(wave) {
                    let depth = depth.wrapping_sub(1) % 8;
                    wave.set_field(HwReg::Mode, "CSP", depth);
                    wave.set_pair(slot::EXEC, wave.pair(4 * depth as u8));
                    wave.pc = canonical(wave.pair(4 * depth as u8 + 2)) & !3;
                }
            }))
        }
        name @ ("s_subvector_loop_begin" | "s_subvector_loop_end") => {
            subvector_loop(context.written_slot(Role::Dst)?, distance()?, name.ends_with("begin"))
        }
        _ => None,
    }
}

/// Where lanes diverge, the smaller group goes first. The other's mask and PC go on a stack in the lowest SGPRs.
fn fork(condition: Uniform, target: Uniform, relative: bool) -> Prepared {
    Some(steering(move |wave| {
        let target = canonical(target.pair(wave).wrapping_add(if relative { wave.pc } else { 0 })) & !3;
        let (taken, others) = (wave.exec() & condition.pair(wave), wave.exec() & !condition.pair(wave));
        if others == 0 {
            wave.pc = target;
        } else if taken != 0 {
            let mut paths = [(taken, target), (others, wave.pc)];
            paths.sort_by_key(|(lanes, _)| lanes.count_ones());
            let ([now, later], depth) = (paths, wave.field(HwReg::Mode, "CSP").unwrap_or(0));
            wave.set_pair(4 * depth as u8, later.0);
            wave.set_pair(4 * depth as u8 + 2, later.1);
            wave.set_field(HwReg::Mode, "CSP", (depth + 1) % 8);
            wave.set_pair(slot::EXEC, now.0);
            wave.pc = now.1;
        }
    }))
}

/// Runs a loop's body once for each half of a wave64, with the other half of EXEC in `saved`.
fn subvector_loop(saved: u8, distance: u64, begins: bool) -> Prepared {
    Some(steering(move |wave| {
        let [low, high, other] = [slot::EXEC, slot::EXEC + 1, saved].map(|slot| wave.word(slot));
        let (words, jumps) = match (begins, low, high, other) {
            (true, 0, 0, _) => ([0, 0, other], true),
            (true, 0, _, _) => ([0, high, 0], false),
            (true, ..) => ([low, 0, high], false),
            (false, _, 1.., _) => ([other, high, other], false),
            (false, _, 0, 0) => ([low, 0, 0], false),
            (false, _, 0, _) => ([0, other, low], true),
        };
        [slot::EXEC, slot::EXEC + 1, saved]
            .into_iter()
            .zip(words)
            .for_each(|(slot, word)| wave.set_word(slot, word));
        if jumps {
            wave.pc = canonical(wave.pc.wrapping_add(distance));
        }
    }))
}

/// Instructions that concern the scheduler, or that ask it something.
fn events(context: &Context) -> Prepared {
    /// The id of the barrier that a workgroup has without asking.
    const WORKGROUP_BARRIER: u16 = -1i16 as u16;
    let immediate = context.inst.field(Field::Simm16) as u16;
    let always = |outcome: Outcome| Some(ending(move |_| outcome.clone()));
    // A barrier may be part of a block, so that a wave runs up to it and into it at one go.
    let in_block =
        |outcome: Outcome| Some(straight(move |_: &mut Wave, _: &mut dyn Memory| outcome.clone(), None));
    match context.name() {
        "s_setkill" if immediate & 1 == 1 => always(Outcome::End),
        "s_setkill" => Some(plain(|_| {})),
        "s_endpgm" | "s_endpgm_ordered_ps_done" => always(Outcome::End),
        "s_endpgm_saved" => always(Outcome::EndSaved),
        "s_trap" => always(Outcome::Trap(immediate as u8)),
        "s_sleep" | "s_sleep_var" | "s_monitor_sleep" => always(Outcome::Sleep),
        "s_sendmsg" => always(Outcome::Message(immediate)),
        "s_barrier" => in_block(Outcome::Barrier),
        "s_barrier_wait" if immediate == WORKGROUP_BARRIER => in_block(Outcome::BarrierWait),
        name @ ("s_barrier_signal" | "s_barrier_signal_isfirst") => {
            let (id, is_first) = (context.uniform(Role::Src0)?, name.ends_with("isfirst"));
            (id.constant as u16 == WORKGROUP_BARRIER)
                .then(|| in_block(Outcome::BarrierSignal { is_first }))?
        }
        name @ ("s_sethalt" | "s_sendmsghalt") => {
            let halt = name == "s_sendmsghalt" || immediate & 1 == 1;
            Some(ending(move |wave| {
                wave.set_flag(Flag::Halt, halt);
                Outcome::StateChanged
            }))
        }
        "s_memtime" | "s_memrealtime" | "s_get_shader_cycles_u64" => {
            query(context, |_, memory| memory.clock())
        }
        "s_sendmsg_rtn_b32" | "s_sendmsg_rtn_b64" => match context.inst.field(Field::Imm8) {
            128 => query(context, |_, memory| memory.doorbell().into()),
            // GET_DDID and SAVE_WAVE: a compute wave has no draw, and may always be saved.
            129 | 132 => query(context, |_, _| 0),
            130 => query(context, |wave, _| wave.pair(slot::TMA)),
            131 => query(context, |_, memory| memory.clock()),
            133 => query(context, |wave, _| wave.pair(slot::TBA)),
            _ => None,
        },
        _ => None,
    }
}

/// Writes a value to the instruction's one or two SGPRs.
fn query(context: &Context, value: impl Fn(&Wave, &dyn Memory) -> u64 + Shared) -> Prepared {
    let low = context.written_slot(Role::Dst)?;
    let high = if context.dwords(Role::Dst) == 2 { low + 1 } else { slot::DISCARD };
    Some(Box::new(move |wave: &mut Wave, memory: &mut dyn Memory| {
        let value = value(wave, memory);
        wave.set_word(low, value as u32);
        wave.set_word(high, (value >> 32) as u32);
        Outcome::Next
    }))
}

fn state(context: &Context) -> Prepared {
    let immediate = context.inst.field(Field::Simm16);
    let set_mode = |name: &str, value: u32| {
        let field = context.chip.field(HwReg::Mode, name)?;
        Some(steering(move |wave| {
            wave.set_hardware(HwReg::Mode, field.set(wave.hardware(HwReg::Mode), value))
        }))
    };
    // M0 holds the index in bits 7:0, and in bits 15:12 the operands that it applies to.
    let set_index = |index: Uniform, operands: u32, changed: u32| {
        move |wave: &mut Wave| {
            let new = index.word(wave) & 0xff | operands << 12;
            wave.set_word(slot::M0, wave.word(slot::M0) & !changed | new & changed);
        }
    };
    match context.name() {
        "s_round_mode" => set_mode("FP_ROUND", immediate),
        "s_denorm_mode" => set_mode("FP_DENORM", immediate),
        "s_set_vgpr_msb" => {
            let banks = u32::from(context.inst.new_banks()?) << Mode::BANKS_SHIFT;
            Some(ending(move |wave| {
                wave.set_hardware(
                    HwReg::Mode,
                    wave.hardware(HwReg::Mode) & !(0xff << Mode::BANKS_SHIFT) | banks,
                );
                Outcome::StateChanged
            }))
        }
        "s_setvskip" => {
            let (bits, index) = (context.uniform(Role::Src0)?, context.uniform(Role::Src1)?);
            Some(steering(move |wave| {
                wave.set_field(HwReg::Mode, "VSKIP", bits.word(wave) >> (index.word(wave) % 32) & 1);
            }))
        }
        "s_set_gpr_idx_off" => set_mode("GPR_IDX_EN", 0),
        "s_set_gpr_idx_idx" => Some(plain(set_index(context.uniform(Role::Src0)?, 0, 0x00ff))),
        "s_set_gpr_idx_mode" => Some(plain(set_index(Uniform::constant(0), immediate, 0xf000))),
        "s_set_gpr_idx_on" => {
            let set_index = set_index(context.uniform(Role::Src0)?, context.inst.field(Field::Imm8), 0xf0ff);
            let enable = context.chip.field(HwReg::Mode, "GPR_IDX_EN")?;
            Some(steering(move |wave| {
                set_index(wave);
                wave.set_hardware(HwReg::Mode, enable.set(wave.hardware(HwReg::Mode), 1));
            }))
        }
        "s_getreg_b32" => {
            let (register, start, mask) = StateRegister::of(context)?;
            query(context, move |wave, memory| ((register.read(wave, memory) & mask) >> start).into())
        }
        "s_setreg_b32" | "s_setreg_imm32_b32" => {
            let ((register, start, mask), source) =
                (StateRegister::of(context)?, context.uniform(Role::Src0)?);
            Some(ending(move |wave| {
                register.write(wave, source.word(wave) << start, mask);
                Outcome::StateChanged
            }))
        }
        _ => None,
    }
}

/// What `s_getreg` and `s_setreg` name.
#[derive(Clone, Copy)]
enum StateRegister {
    Hardware(HwReg),
    Slot(u8),
    /// The clock, shifted down by this much.
    Cycles(u32),
    Constant(u32),
}

impl StateRegister {
    /// The register, the first bit, and the mask of the bits.
    fn of(context: &Context) -> Option<(Self, u32, u32)> {
        let (name, start, count) = context.inst.hardware_register()?;
        let register = match name {
            "FLAT_SCR_LO" | "SCRATCH_BASE_LO" => Self::Slot(slot::FLAT_SCRATCH),
            "FLAT_SCR_HI" | "SCRATCH_BASE_HI" => Self::Slot(slot::FLAT_SCRATCH + 1),
            "XNACK_MASK" => Self::Slot(slot::XNACK_MASK),
            "TBA_LO" => Self::Slot(slot::TBA),
            "TBA_HI" => Self::Slot(slot::TBA + 1),
            "TMA_LO" => Self::Slot(slot::TMA),
            "TMA_HI" => Self::Slot(slot::TMA + 1),
            "SHADER_CYCLES" | "SHADER_CYCLES_LO" => Self::Cycles(0),
            "SHADER_CYCLES_HI" => Self::Cycles(32),
            "SH_MEM_BASES" => Self::Constant((SHARED_APERTURE >> 32 | PRIVATE_APERTURE >> 48) as u32),
            "XCC_ID" => Self::Constant(0),
            _ => Self::Hardware(HwReg::named(name)?),
        };
        Some((register, start, u32::MAX >> (32 - count) << start))
    }

    fn read(self, wave: &Wave, memory: &dyn Memory) -> u32 {
        match self {
            Self::Hardware(register) => wave.hardware(register),
            Self::Slot(slot) => wave.word(slot),
            Self::Cycles(shift) => (memory.clock() >> shift) as u32,
            Self::Constant(value) => value,
        }
    }

    /// Writes the bits of `mask` that the wave is allowed to.
    fn write(self, wave: &mut Wave, value: u32, mask: u32) {
        use HwReg::{ExcpFlagPriv, ExcpFlagUser, IbSts, IbSts2, Mode, StatePriv, Status, TrapCtrl, Trapsts};
        let privileged = wave.flag(Flag::Priv);
        let merged = |old: u32| old & !mask | value & mask;
        match self {
            Self::Hardware(register @ (Mode | Trapsts | ExcpFlagUser)) => {
                wave.set_hardware(register, merged(wave.hardware(register)));
            }
            Self::Hardware(register @ (Status | StatePriv | ExcpFlagPriv | TrapCtrl | IbSts | IbSts2))
                if privileged =>
            {
                let fixed = [Flag::Priv, Flag::TrapEn, Flag::Valid, Flag::Wave64, Flag::InBarrier];
                let fixed = fixed.map(|flag| (flag, wave.flag(flag)));
                wave.set_hardware(register, merged(wave.hardware(register)));
                for (flag, set) in fixed {
                    wave.set_flag(flag, set);
                }
            }
            Self::Slot(slot) if slot < slot::TBA => wave.set_word(slot, merged(wave.word(slot))),
            _ => {}
        }
    }
}
