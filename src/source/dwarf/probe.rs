//! Learns the form of a location without a wave, by evaluating it on one that holds only zeros.

use crate::source::expression::{Context, Location, Op, Storage, evaluate, space};

pub struct Probe {
    /// Its offsets into private memory count from the frame's base.
    pub location: Location,
    /// It needed nothing from the wave.
    pub is_static: bool,
}

impl Probe {
    pub fn of(ops: &[Op]) -> Option<Self> {
        let mut zeros = Zeros { was_read: false };
        let location = evaluate(ops, &mut zeros, None)?;
        Some(Self { location, is_static: !zeros.was_read && !ops.contains(&Op::Lane) })
    }
}

struct Zeros {
    was_read: bool,
}

impl Context for Zeros {
    fn lane(&self) -> u8 {
        0
    }

    fn pc(&self) -> u64 {
        0
    }

    fn load_bias(&self) -> u64 {
        0
    }

    fn frame_base(&mut self) -> Option<u64> {
        self.was_read = true;
        Some(0)
    }

    fn cfa(&mut self) -> Option<Location> {
        Some(Location::at(Storage::Memory(space::PRIVATE_WAVE), self.frame_base()?))
    }

    fn fetch(&mut self, _: &Storage, _: u64, buffer: &mut [u8]) -> Option<()> {
        self.was_read = true;
        buffer.fill(0);
        Some(())
    }
}
