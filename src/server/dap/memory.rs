//! Memory views.

use base64::prelude::{BASE64_STANDARD, Engine};
use dap_types::requests::{ReadMemoryArguments, WriteMemoryArguments};
use dap_types::responses::{ReadMemoryResponse, WriteMemoryResponse};

use super::gdb::Gdb;
use super::mi::Fields;
use crate::model::{Error, Result, parse_number};

/// The most bytes in one reply. The protocol lets a read be short.
const MAX_READ_BYTES: i64 = 1 << 20;

/// The address that a memory reference and an offset name.
pub fn address(reference: &str, offset: Option<i64>) -> Result<u64> {
    Ok(parse_number(reference)?.wrapping_add_signed(offset.unwrap_or(0)))
}

pub fn read(gdb: &mut Gdb, arguments: ReadMemoryArguments) -> Result<ReadMemoryResponse> {
    let (start, count) =
        (address(&arguments.memory_reference, arguments.offset)?, arguments.count.clamp(0, MAX_READ_BYTES));
    let reply = match gdb.command(&format!("-data-read-memory-bytes {start:#x} {count}")) {
        Err(Error::Refused(_)) => Default::default(),
        outcome => outcome?,
    };
    let block = reply.list("memory").first().filter(|block| block.number("begin") == Some(start));
    let bytes = block.and_then(|block| hex::decode(block.text("contents")).ok()).unwrap_or_default();
    let next =
        reply.list("memory").iter().filter_map(|block| block.number("begin")).find(|&begin| begin > start);
    Ok(ReadMemoryResponse {
        address: format!("{start:#x}"),
        unreadable_bytes: Some(next.map_or(count, |next| (next - start) as i64) - bytes.len() as i64),
        data: Some(BASE64_STANDARD.encode(bytes)),
    })
}

pub fn write(gdb: &mut Gdb, arguments: WriteMemoryArguments) -> Result<WriteMemoryResponse> {
    let start = address(&arguments.memory_reference, arguments.offset)?;
    let bytes = BASE64_STANDARD
        .decode(arguments.data)
        .map_err(|error| Error::Input(format!("`data` is not base64: {error}")))?;
    if !bytes.is_empty() {
        gdb.command(&format!("-data-write-memory-bytes {start:#x} {}", hex::encode(&bytes)))?;
    }
    Ok(WriteMemoryResponse { offset: None, bytes_written: Some(bytes.len() as i64) })
}
