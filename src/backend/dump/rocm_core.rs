//! ROCm GPU cores.

use bytes::Bytes;

use super::incident::Incident;
use crate::model::{Error, Result};

/// `cores` are all the ELF core files of the incident, by name.
pub fn read(cores: &[(String, Bytes)], _incident: &mut Incident) -> Result<()> {
    Err(Error::Input(format!("{}: cores are not read yet", cores[0].0)))
}
