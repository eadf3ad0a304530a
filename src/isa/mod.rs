//! Bytes to instructions to text. No I/O.
