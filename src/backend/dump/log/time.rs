//! The timestamps of log lines.

use std::fmt;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime};

pub const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const DAY: i64 = 86_400 * SECOND;
/// Events further apart are of different incidents. The longest default timeout of a job is 60 s.
pub const INCIDENT_GAP: i64 = 120 * SECOND;

const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
/// A date without a year is taken to be in this one, which has every day that a year can have.
const LEAP_YEAR: i16 = 2000;
const ORIGIN: DateTime = DateTime::constant(LEAP_YEAR, 1, 1, 0, 0, 0, 0);

/// Only times of one clock can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Clock {
    /// Seconds since boot.
    Uptime,
    /// With the day of the month if that is known, but no month that we can read.
    TimeOfDay,
    /// The date of `dmesg -H`, which has neither year nor seconds.
    Minutes,
    /// syslog's date, which has no year.
    Yearless,
    Dated,
}

impl Clock {
    fn lacks_year(self) -> bool {
        matches!(self, Self::Minutes | Self::Yearless)
    }

    /// From one reading to another, with `restarts` between them. A date without a year starts again at New Year, and
    /// is taken to have no 29 February unless it shows that day.
    pub fn between(self, earlier: i64, later: i64, restarts: i64) -> Option<i64> {
        const LEAP_DAY: i64 = (31 + 28) * DAY;
        if !self.lacks_year() {
            return (restarts == 0).then_some(later - earlier);
        }
        let skips_leap_day = |from: i64, to: i64| i64::from(from < LEAP_DAY && to >= LEAP_DAY + DAY);
        let days = match restarts {
            0 => skips_leap_day(later, earlier) - skips_leap_day(earlier, later),
            years => 366 * years,
        };
        Some(later - earlier + days * DAY)
    }

    /// A step back by more than this means that the clock started again, and not that lines are out of order.
    pub fn restart(self) -> i64 {
        match self {
            Self::Uptime | Self::TimeOfDay => INCIDENT_GAP,
            Self::Minutes | Self::Yearless => 183 * DAY,
            Self::Dated => i64::MAX,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time {
    pub clock: Clock,
    pub micros: i64,
    /// In minutes, where the line gives one.
    pub utc_offset: Option<i16>,
    /// By how many minutes `move_to` has put `micros` ahead of what the line says.
    moved: i16,
}

impl Time {
    pub fn new(clock: Clock, micros: i64) -> Self {
        Self { clock, micros, utc_offset: None, moved: 0 }
    }

    /// `month` and `day` count from 1, and `micros` from midnight. `None` if there is no such day.
    pub fn on(year: Option<i16>, month: Option<i8>, day: i8, micros: i64) -> Option<Self> {
        let (clock, year) = match (month, year) {
            (None, _) => (Clock::TimeOfDay, LEAP_YEAR),
            (_, None) => (Clock::Yearless, LEAP_YEAR),
            (_, Some(year)) => (Clock::Dated, year),
        };
        let date = Date::new(year, month.unwrap_or(1), day).ok()?;
        Some(Self::new(clock, date.duration_since(ORIGIN.date()).as_secs() * SECOND + micros))
    }

    /// 1 if `other` is later and -1 if it is earlier. Dates without a year go the shorter way round.
    pub fn direction_to(self, other: Self) -> i64 {
        let step = other.micros - self.micros;
        if self.clock.lacks_year() && step.abs() > self.clock.restart() {
            -step.signum()
        } else {
            step.signum()
        }
    }

    /// Makes it comparable with times at another offset from UTC. It is still shown as the line has it.
    pub fn move_to(&mut self, utc_offset: i16) {
        self.moved = self.utc_offset.map_or(0, |own| utc_offset - own);
        self.micros += i64::from(self.moved) * MINUTE;
    }

    /// The number of a month such as `Mar`.
    pub fn month(name: &[u8]) -> Option<i8> {
        (1..)
            .zip(MONTHS)
            .find(|(_, month)| month.as_bytes().eq_ignore_ascii_case(name))
            .map(|(number, _)| number)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let micros = self.micros - i64::from(self.moved) * MINUTE;
        let fraction = micros.rem_euclid(SECOND);
        let format = match self.clock {
            Clock::Uptime => return write!(f, "{}.{fraction:06}", micros / SECOND),
            Clock::TimeOfDay => "%T",
            Clock::Minutes => "%b %d %R",
            Clock::Yearless => "%b %d %T",
            Clock::Dated => "%F %T",
        };
        write!(f, "{}", ORIGIN.saturating_add(SignedDuration::from_micros(micros)).strftime(format))?;
        if fraction == 0 { Ok(()) } else { write!(f, ".{fraction:06}") }
    }
}
