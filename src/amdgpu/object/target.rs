//! The GPU that a code object was built for, from its ELF header.

use std::fmt;

use object::LittleEndian;
use object::elf::FileHeader64;

use crate::amdgpu::chip::Chip;
use crate::model::{Error, Result, printable};

const ELFOSABI_AMDGPU_HSA: u8 = 64;

/// What the code assumes of a target feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    Unsupported,
    Any,
    Off,
    On,
}

#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub chip: &'static Chip,
    pub xnack: Setting,
    pub sramecc: Setting,
    /// The code object version, 2 and up. `None` outside the HSA ABI: PAL's and Mesa's objects.
    pub version: Option<u16>,
}

impl Target {
    pub(super) fn of(header: &FileHeader64<LittleEndian>) -> Result<Self> {
        let flags = header.e_flags.get(LittleEndian).0;
        let mach = flags as u8;
        let chip = Chip::from_mach(mach).ok_or_else(|| {
            Error::Input(format!(
                "its GPU (EF_AMDGPU_MACH {mach:#x}) is unknown: rebuild it with -mcpu=gfxNNN"
            ))
        })?;
        let version = (header.e_ident.os_abi.0 == ELFOSABI_AMDGPU_HSA)
            .then(|| u16::from(header.e_ident.abi_version) + 2);
        // Version 4 widened each feature from one bit to two.
        let [xnack, sramecc] = if version >= Some(4) {
            let settings = [Setting::Unsupported, Setting::Any, Setting::Off, Setting::On];
            [8, 10].map(|bit| settings[(flags >> bit & 3) as usize])
        } else {
            [8, 9].map(|bit| if flags >> bit & 1 == 1 { Setting::On } else { Setting::Any })
        };
        Ok(Self { chip, xnack, sramecc, version })
    }

    /// Whether one GPU can run code for both.
    pub(super) fn agrees_with(&self, other: &Self) -> bool {
        let agree = |a: Setting, b: Setting| a == b || a.min(b) < Setting::Off;
        self.chip.name == other.chip.name
            && agree(self.xnack, other.xnack)
            && agree(self.sramecc, other.sramecc)
    }

    fn features(&self) -> [(&'static str, Setting); 2] {
        [("sramecc", self.sramecc), ("xnack", self.xnack)]
    }
}

impl fmt::Display for Target {
    /// A target ID, such as `gfx90a:sramecc+:xnack-`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.chip.name)?;
        self.features().iter().try_for_each(|(name, setting)| match setting {
            Setting::On => write!(f, ":{name}+"),
            Setting::Off => write!(f, ":{name}-"),
            Setting::Any | Setting::Unsupported => Ok(()),
        })
    }
}

/// What the user wrote after `--gfx`.
pub(super) struct Wanted<'a> {
    chip: &'static Chip,
    /// The settings that the user's features rule out.
    excluded: Vec<(&'a str, Setting)>,
}

impl<'a> Wanted<'a> {
    pub(super) fn parse(text: &'a str) -> Result<Self> {
        let excluded = text.split(':').skip(1).map(|feature| match feature {
            "xnack+" | "sramecc+" => Ok((feature.trim_end_matches('+'), Setting::Off)),
            "xnack-" | "sramecc-" => Ok((feature.trim_end_matches('-'), Setting::On)),
            _ => Err(Error::Input(format!(
                "`{}` is no target feature: write xnack+, xnack-, sramecc+ or sramecc-",
                printable(feature)
            ))),
        });
        Ok(Self { chip: Chip::named(text)?, excluded: excluded.collect::<Result<_>>()? })
    }

    /// Whether the wanted GPU runs code for `target`: its own, or generic code that covers it.
    pub(super) fn runs(&self, target: &Target) -> bool {
        (target.chip.name == self.chip.name || self.chip.generic.as_ref() == Some(&target.chip.name))
            && !target.features().iter().any(|feature| self.excluded.contains(feature))
    }
}
