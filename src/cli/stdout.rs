//! Standard output, where a reader that has left is no failure and a full disk is one.

use std::io::{self, BufWriter, ErrorKind, Write};

use crate::model::{Error, Result};

/// Prints what `fill` writes. It stops early, with success, if the reader closes the pipe as `head` does.
pub fn print_with(fill: impl FnOnce(&mut BufWriter<io::StdoutLock>) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match fill(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::System(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    print_with(|out| out.write_all(text.as_ref()))
}
