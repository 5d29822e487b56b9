//! A number that keeps all the digits of a whole number of 64 bits. It is for fields that nothing computes with.

use super::finite;
use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::fmt;

/// From here on, floats lack some whole numbers.
const FIRST_GAP: f64 = (1_u64 << 53) as f64;
/// In the stored form, it says that more follows. No number is ever −0.
const LONG_FORM: f64 = -0.0;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Id {
    /// The nearest float, which is NaN for null.
    pub near: f64,
    /// What that lacks.
    pub rest: i16,
}

impl From<f64> for Id {
    #[inline]
    fn from(x: f64) -> Self {
        Self { near: finite(x), rest: 0 }
    }
}

impl Id {
    /// Beyond 64 bits it is rounded.
    pub fn from_whole(whole: i128) -> Self {
        let near = whole as f64;
        let fits = (i64::MIN.into()..=u64::MAX.into()).contains(&whole);
        Self { near, rest: if fits { (whole - near as i128) as i16 } else { 0 } }
    }

    /// Whether it is a whole number that a float might not hold.
    #[inline]
    pub fn is_long(self) -> bool {
        self.rest != 0 || (self.near.abs() > FIRST_GAP && self.near.abs() <= u64::MAX as f64)
    }

    /// Only if it is long.
    pub fn whole(self) -> i128 {
        self.near as i128 + i128::from(self.rest)
    }
}

/// One that a float holds is stored as that float, so that state stays valid when an edit stops computing with a field.
impl Serialize for Id {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.rest {
            0 => (self.near,).serialize(serializer),
            rest => (LONG_FORM, self.near, rest).serialize(serializer),
        }
    }
}

impl<'de> Deserialize<'de> for Id {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_tuple(3, StoredId)
    }
}

struct StoredId;

impl<'de> Visitor<'de> for StoredId {
    type Value = Id;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut parts: A) -> Result<Id, A::Error> {
        let cut_short = || A::Error::custom("a number is cut short");
        let first: f64 = parts.next_element()?.ok_or_else(cut_short)?;
        if first.to_bits() != LONG_FORM.to_bits() {
            return Ok(first.into());
        }
        let near: f64 = parts.next_element()?.ok_or_else(cut_short)?;
        let rest: i16 = parts.next_element()?.ok_or_else(cut_short)?;
        Ok(Id::from_whole((near as i128).saturating_add(rest.into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_whole_number_of_64_bits_is_kept_and_a_float_is_stored_as_ever() {
        let mut random = fastrand::Rng::with_seed(1);
        let edges = [i64::MIN.into(), u64::MAX.into(), (1 << 53) + 1, 1 << 60];
        for whole in (0..10_000).map(|_| random.i128(i128::from(i64::MIN)..=i128::from(u64::MAX))).chain(edges) {
            let id = Id::from_whole(whole);
            assert_eq!(postcard::from_bytes::<Id>(&postcard::to_stdvec(&id).unwrap()).unwrap().whole(), whole);
            assert_eq!(serde_json::from_str::<Id>(&serde_json::to_string(&id).unwrap()).unwrap(), id);
        }
        assert_eq!(postcard::to_stdvec(&Id::from(0.1)), postcard::to_stdvec(&0.1));
    }
}
