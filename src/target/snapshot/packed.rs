//! The memory of a version 2 snapshot: pieces that are packed one by one, so that neither the writer nor the reader
//! ever holds much of it.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use super::format::{Packed, Piece};
use crate::file::Contents;

/// The most that a piece unpacks to, unless it is all zeros.
pub const PIECE_BYTES: usize = 64 << 10;
/// A kernel walks through a few buffers at once.
const KEPT_PIECES: usize = 32;

pub struct Packer<'a> {
    out: &'a mut dyn Write,
    compressor: zstd::bulk::Compressor<'static>,
    checksum: crc32fast::Hasher,
    pieces: Vec<Piece>,
}

impl<'a> Packer<'a> {
    pub(super) fn new(out: &'a mut dyn Write) -> io::Result<Self> {
        let (checksum, pieces) = Default::default();
        Ok(Self { out, compressor: zstd::bulk::Compressor::new(1)?, checksum, pieces })
    }

    /// At most `PIECE_BYTES`.
    pub fn add(&mut self, address: u64, bytes: &[u8]) -> io::Result<()> {
        static ZEROS: [u8; PIECE_BYTES] = [0; _];
        if ZEROS.starts_with(bytes) {
            self.add_zeros(address..address + bytes.len() as u64);
            return Ok(());
        }
        let packed = self.compressor.compress(bytes)?;
        self.checksum.update(&packed);
        self.pieces.push(Piece(address, bytes.len() as u64, packed.len() as u32));
        self.out.write_all(&packed)
    }

    pub fn add_zeros(&mut self, range: Range<u64>) {
        match self.pieces.last_mut() {
            _ if range.is_empty() => {}
            Some(Piece(address, bytes, 0)) if *address + *bytes == range.start => {
                *bytes = range.end - *address
            }
            _ => self.pieces.push(Piece(range.start, range.end - range.start, 0)),
        }
    }

    pub(super) fn finish(self) -> Packed {
        Packed { checksum: self.checksum.finalize(), pieces: self.pieces }
    }
}

impl Packed {
    pub(super) fn bytes_in_file(&self) -> u64 {
        self.pieces.iter().map(|&Piece(.., packed)| u64::from(packed)).sum()
    }

    /// Checks `frames`, and gives each piece with its address. A piece is unpacked when it is read.
    pub(super) fn open(&self, frames: &Contents) -> io::Result<Vec<(u64, Contents)>> {
        let is_sound = |&Piece(address, bytes, packed): &Piece| {
            address.saturating_add(bytes) <= 1 << 48
                && (packed == 0 || bytes.max(u64::from(packed) / 2) <= PIECE_BYTES as u64)
        };
        if !self.pieces.iter().all(is_sound) {
            return Err(io::Error::other(
                "a piece of its memory is past the limit of 64 KiB, or has no GPU's address",
            ));
        }
        if self.bytes_in_file() != frames.len() || checksum(frames)? != self.checksum {
            return Err(io::Error::other("the checksum of its memory is wrong, so it was changed"));
        }
        let (recent, mut offset) = (Arc::new(Recent::default()), 0);
        let open = |&Piece(address, bytes, packed): &Piece| {
            let (start, recent) = (offset, recent.clone());
            offset += u64::from(packed);
            let frame = frames.slice(start..offset);
            (
                address,
                Contents::computed(bytes, move |at, buffer| {
                    if packed == 0 {
                        buffer.fill(0);
                        return Ok(());
                    }
                    recent.read(start, || unpack(&frame, bytes as usize), at as usize, buffer)
                }),
            )
        };
        Ok(self.pieces.iter().map(open).collect())
    }
}

fn checksum(frames: &Contents) -> io::Result<u32> {
    let (mut hasher, mut reader, mut buffer) = (crc32fast::Hasher::new(), frames.reader(), vec![0; 1 << 18]);
    while let length @ 1.. = reader.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(hasher.finalize())
}

fn unpack(frame: &Contents, bytes: usize) -> io::Result<Vec<u8>> {
    let unpacked =
        zstd::bulk::decompress(&frame.to_vec()?, bytes).ok().filter(|unpacked| unpacked.len() == bytes);
    unpacked.ok_or_else(|| io::Error::other("a piece of its memory is damaged"))
}

/// The pieces that were unpacked last, each after its offset.
#[derive(Default)]
struct Recent(Mutex<VecDeque<(u64, Vec<u8>)>>);

impl Recent {
    fn read(
        &self,
        piece: u64,
        unpack: impl Fn() -> io::Result<Vec<u8>>,
        at: usize,
        buffer: &mut [u8],
    ) -> io::Result<()> {
        let mut recent = self.0.lock().expect("no read panics");
        let place = recent.iter().position(|(offset, _)| *offset == piece);
        if place.is_none() {
            recent.truncate(KEPT_PIECES - 1);
            recent.push_front((piece, unpack()?));
        }
        buffer.copy_from_slice(&recent[place.unwrap_or(0)].1[at..][..buffer.len()]);
        Ok(())
    }
}
