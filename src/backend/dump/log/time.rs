//! The timestamps of log lines.

use std::fmt;

pub const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;
/// Events further apart are of different incidents. The longest default timeout of a job is 60 s.
pub const INCIDENT_GAP: i64 = 120 * SECOND;

const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];
/// Every year counts as a leap year, since only order and short distances matter.
const DAYS_BEFORE_MONTH: [i64; 12] = [0, 31, 60, 91, 121, 152, 182, 213, 244, 274, 305, 335];
const YEAR: i64 = 366 * DAY;

/// Only times of one clock can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Clock {
    /// Seconds since boot.
    Uptime,
    /// With the day of the month if that is known, but no month that we can read.
    TimeOfDay,
    /// syslog's date, which has no year.
    Yearless,
    Dated,
}

impl Clock {
    /// A step back by more than this means that the clock started again, and not that lines are out of order.
    pub fn restart(self) -> i64 {
        match self {
            Self::Uptime | Self::TimeOfDay => INCIDENT_GAP,
            Self::Yearless => YEAR / 2,
            Self::Dated => i64::MAX,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time {
    pub clock: Clock,
    pub micros: i64,
}

impl Time {
    /// `month` and `day` count from 1, and `micros` from midnight.
    pub fn on(year: Option<u16>, month: Option<u8>, day: u8, micros: i64) -> Self {
        let before = month.and_then(|month| DAYS_BEFORE_MONTH.get(usize::from(month).wrapping_sub(1)));
        let (clock, year) = match (before, year) {
            (None, _) => (Clock::TimeOfDay, 0),
            (_, None) => (Clock::Yearless, 0),
            (_, Some(year)) => (Clock::Dated, year.into()),
        };
        let days = before.unwrap_or(&0) + i64::from(day.clamp(1, 31)) - 1;
        Self { clock, micros: year * YEAR + days * DAY + micros }
    }

    /// The number of a month such as `Mar`.
    pub fn month(name: &[u8]) -> Option<u8> {
        (1..)
            .zip(MONTHS)
            .find(|(_, month)| month.as_bytes().eq_ignore_ascii_case(name))
            .map(|(number, _)| number)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seconds, fraction) = (self.micros / SECOND, self.micros % SECOND);
        let days = self.micros % YEAR / DAY;
        let month = DAYS_BEFORE_MONTH.partition_point(|&before| before <= days) - 1;
        let day = days - DAYS_BEFORE_MONTH[month] + 1;
        match self.clock {
            Clock::Uptime => return write!(f, "{seconds}.{fraction:06}"),
            Clock::TimeOfDay => {}
            Clock::Yearless => write!(f, "{} {day:02} ", MONTHS[month])?,
            Clock::Dated => write!(f, "{}-{:02}-{day:02} ", self.micros / YEAR, month + 1)?,
        }
        write!(f, "{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60)?;
        if fraction == 0 { Ok(()) } else { write!(f, ".{fraction:06}") }
    }
}
