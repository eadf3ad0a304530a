//! Watchpoints and reverse execution, through real debuggers.
