//! The built binary under real gdb and lldb.

mod conditions;
mod demo;
mod dumps;
mod editors;
mod host;
mod lanes;
mod launch;
mod programs;
mod protocol;
mod scale;
mod scenarios;
mod session;

use launch::Route;

/// One test for each scenario, on one route and target.
macro_rules! scenarios {
    ($module:ident, $via:expr, $target:literal: $($name:ident)*) => {
        mod $module {
            const ROUTE: super::Route = super::Route { via: $via, target: $target };

            mod gdb {
                use crate::debugging::{scenarios, session::Client};
                $(#[test] fn $name() { scenarios::$name(super::ROUTE, Client::Gdb) })*
            }

            mod lldb {
                use crate::debugging::{scenarios, session::Client};
                $(#[test] fn $name() { scenarios::$name(super::ROUTE, Client::Lldb) })*
            }
        }
    };
}

/// What every route does that can break and step, and then `$more`.
macro_rules! run_control {
    ($module:ident, $via:expr, $target:literal: $($more:ident)*) => {
        scenarios!($module, $via, $target:
            lists_and_edits_waves
            reports_each_hit_once
            reports_each_hit_once_at_a_barrier_and_at_the_end
            steps_one_wave_alone
            steps_through_a_barrier
            steps_off_the_end
            interrupts
            $($more)*);
    };
}

run_control!(simulator_gfx900, None, "gfx900": names_a_bad_address names_an_unknown_instruction reconnects_and_kills);
run_control!(simulator_gfx1030, None, "gfx1030": names_a_bad_address names_an_unknown_instruction reconnects_and_kills);
run_control!(simulator_gfx1201, None, "gfx1201": names_a_bad_address loses_no_hit_of_an_unlisted_wave);
scenarios!(simulator_gfx1250, None, "gfx1250": lists_and_edits_waves reports_each_hit_once steps_through_a_barrier names_a_bad_address);

// The others need waves that wait at their entry.
scenarios!(exec_gfx1030, Some("exec"), "gfx1030": reports_each_hit_once names_a_bad_address);

#[cfg(feature = "fake-driver")]
mod live {
    use super::Route;

    run_control!(kfd_gfx900, Some("kfd"), "gfx900": names_an_unknown_instruction loses_no_hit_of_an_unlisted_wave);
    run_control!(kfd_gfx942, Some("kfd"), "gfx942":);
    run_control!(kfd_gfx1030, Some("kfd"), "gfx1030": names_a_bad_address reconnects_to_waves_that_ran_on);
    run_control!(kfd_gfx1100, Some("kfd"), "gfx1100": reconnects_to_waves_that_ran_on);
    run_control!(kfd_gfx1201, Some("kfd"), "gfx1201": names_an_unknown_instruction);

    // gfx9 can neither step nor break on this route.
    scenarios!(debugfs_gfx900, Some("debugfs"), "gfx900": lists_and_edits_waves interrupts reconnects_to_waves_that_ran_on);
    run_control!(debugfs_gfx1030, Some("debugfs"), "gfx1030": names_an_unknown_instruction loses_no_hit_of_an_unlisted_wave);
    run_control!(debugfs_gfx1100, Some("debugfs"), "gfx1100": names_a_bad_address);
    run_control!(debugfs_gfx1201, Some("debugfs"), "gfx1201": reconnects_to_waves_that_ran_on);
}
