//! Waves from the files of a bug report.
