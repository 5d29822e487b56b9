//! Reads a snapshot's chunks as one stream, and frees each once it has been read.

use super::bytes::{Corrupt, Reader};
use serde::de::DeserializeOwned;

pub struct ChunkReader<Chunks> {
    chunks: Chunks,
    current: Vec<u8>,
    at: usize,
}

impl<Chunks: Iterator<Item = Vec<u8>>> ChunkReader<Chunks> {
    pub fn new(chunks: Chunks) -> Self {
        Self { chunks, current: Vec::new(), at: 0 }
    }

    /// Adds the next chunk to what is left of the current one. False if there is none.
    fn read_on(&mut self) -> bool {
        let Some(next) = self.chunks.next() else { return false };
        self.current.drain(..std::mem::take(&mut self.at));
        match self.current.is_empty() {
            true => self.current = next,
            false => self.current.extend(next),
        }
        true
    }

    pub fn is_empty(&mut self) -> bool {
        while self.at == self.current.len() {
            if !self.read_on() {
                return true;
            }
        }
        false
    }

    /// For something small, which is simply tried again if the chunk ends within it.
    pub fn take<T: DeserializeOwned>(&mut self) -> Result<T, Corrupt> {
        loop {
            let mut reader = Reader(&self.current[self.at..]);
            let taken = reader.take();
            self.at = self.current.len() - reader.0.len();
            if taken.is_ok() || !self.read_on() {
                return taken;
            }
        }
    }

    pub fn take_bytes(&mut self, len: usize) -> Result<Vec<u8>, Corrupt> {
        /// A damaged length must not take all memory.
        const MAX_RESERVED_BYTES: usize = 1 << 20;
        let mut bytes = Vec::with_capacity(len.min(MAX_RESERVED_BYTES));
        while bytes.len() < len {
            if self.is_empty() {
                return Err(Corrupt::new("a snapshot that ends too early"));
            }
            let end = self.current.len().min(self.at.saturating_add(len - bytes.len()));
            bytes.extend_from_slice(&self.current[self.at..end]);
            self.at = end;
        }
        Ok(bytes)
    }

    /// A length, and so many bytes.
    pub fn take_sized(&mut self) -> Result<Vec<u8>, Corrupt> {
        let len = self.take()?;
        self.take_bytes(len)
    }
}
