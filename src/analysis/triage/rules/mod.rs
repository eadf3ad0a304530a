//! The rules. Each looks for one kind of trouble and knows nothing of the others: `Rank` decides between them.

mod case;
mod hangs;
mod logs;
mod waves;

pub use case::Case;

use super::conclusion::Conclusion;
use crate::model::Incident;

const ABOUT_WAVES: [fn(&mut Case) -> Option<Conclusion>; 7] = [
    waves::hardware_error,
    waves::memory_fault,
    waves::illegal_instruction,
    waves::trap,
    hangs::unreached_barrier,
    hangs::endless_loop,
    hangs::innocent,
];

const ABOUT_AN_INCIDENT: [fn(&Case, &Incident) -> Option<Conclusion>; 7] = [
    logs::hardware_error,
    logs::bad_command,
    logs::page_fault,
    logs::exception,
    logs::driver_error,
    logs::hang,
    logs::reset,
];

pub fn about_waves(case: &mut Case) -> Vec<Conclusion> {
    ABOUT_WAVES.iter().filter_map(|rule| rule(case)).collect()
}

/// The best conclusion for each incident that the report is about.
pub fn about_logs(case: &Case) -> Vec<Conclusion> {
    let best =
        |incident| ABOUT_AN_INCIDENT.iter().filter_map(|rule| rule(case, incident)).max_by_key(|it| it.rank);
    case.evidence.incidents.iter().filter(|incident| incident.current).filter_map(best).collect()
}
