//! The primitives of the stored format. They agree with postcard's, so the two can be mixed.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Corrupt(pub String);

impl Corrupt {
    pub fn new(what: impl Into<String>) -> Self {
        Self(what.into())
    }
}

#[inline]
pub fn put_unsigned(out: &mut Vec<u8>, mut n: u64) {
    while n >= 0x80 {
        out.push(n as u8 | 0x80);
        n >>= 7;
    }
    out.push(n as u8);
}

#[inline]
pub fn put_signed(out: &mut Vec<u8>, n: i64) {
    put_unsigned(out, ((n << 1) ^ (n >> 63)) as u64);
}

#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_unsigned(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub fn put(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    postcard::to_io(value, out).expect("plain data, written to memory");
}

pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn take<T: Deserialize<'a>>(&mut self) -> Result<T, Corrupt> {
        let (value, rest) =
            postcard::take_from_bytes(self.0).map_err(|error| Corrupt(format!("unreadable data: {error}")))?;
        self.0 = rest;
        Ok(value)
    }

    /// A number of things that follow, each of at least one byte.
    pub fn count(&mut self) -> Result<usize, Corrupt> {
        let count: usize = self.take()?;
        if count <= self.0.len() { Ok(count) } else { Err(Corrupt::new("a count that exceeds its data")) }
    }
}
