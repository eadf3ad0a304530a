//! Monitor commands.
