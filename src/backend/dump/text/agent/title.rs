//! What follows the PC in the title of a wave.

use crate::backend::dump::builder::Builder;
use crate::backend::dump::text::cursor::{Cursor, tidy};
use crate::model::{Reason, Stop, canonical};

/// The longest name of a kernel.
pub const NAME_BYTES: usize = 32 << 10;

/// Only the reasons are in every version.
#[derive(Default)]
pub struct Title<'a> {
    pub entry: Option<u64>,
    pub kernel: Option<&'a [u8]>,
    pub kernarg: Option<u64>,
    pub reasons: &'a [u8],
}

impl<'a> Title<'a> {
    pub fn read(rest: &mut Cursor<'a>) -> Option<Self> {
        let mut title = Self::default();
        if rest.accept("(kernel_code_entry=") {
            if !rest.accept("not available") {
                title.entry = Some(canonical(rest.hex()?));
            }
            if rest.accept("<") {
                // A name holds any brackets, so it ends only where the next part starts.
                let name = rest.until(&[": pc=", "(stopped,", "(running)", ", kernargs="], NAME_BYTES)?;
                title.kernel = Some(&name[..name.iter().rposition(|&byte| byte == b'>')?]);
            }
            if rest.accept(", kernargs=") {
                title.kernarg = rest.attempt(Cursor::hex);
            }
            rest.until(&["(stopped,", "(running)", ": pc="], 256)?;
        }
        if !rest.accept("(running)") {
            rest.expect("(stopped, reason:")?;
            title.reasons = rest.until(&[")"], 256)?;
        }
        Some(title)
    }
}

/// The gravest of ROCdbgapi's stop reasons, which have `|` between them.
pub fn stop(reasons: &[u8], builder: &mut Builder) -> Option<Stop> {
    let reasons = tidy(reasons);
    let stops = reasons.split('|').filter_map(|name| {
        let detailed =
            |reason: Reason| Stop { detail: name.to_lowercase().replace('_', " "), ..reason.into() };
        Some(match name {
            "MEMORY_VIOLATION" => Reason::MemoryViolation.into(),
            "ADDRESS_ERROR" | "APERTURE_VIOLATION" => detailed(Reason::MemoryViolation),
            "ILLEGAL_INSTRUCTION" => Reason::IllegalInstruction.into(),
            "ECC_ERROR" => Reason::EccError.into(),
            "FATAL_HALT" => Reason::FatalHalt.into(),
            "ASSERT_TRAP" => Reason::Assert.into(),
            "DEBUG_TRAP" | "TRAP" => Reason::DebugTrap.into(),
            "BREAKPOINT" => Reason::Breakpoint.into(),
            "WATCHPOINT" => Reason::Watch.into(),
            "SINGLE_STEP" => Reason::Step.into(),
            _ if name.starts_with("FP_") || name == "INT_DIVIDE_BY_0" => detailed(Reason::FloatException),
            "" => {
                builder
                    .fact("waves marked `running` had raised nothing: the agent stopped them to print them");
                return None;
            }
            _ => {
                builder.fact(format!("a wave stopped for {name}"));
                return None;
            }
        })
    });
    stops.max_by_key(|stop| stop.reason)
}
