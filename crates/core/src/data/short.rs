//! Comparison of short byte strings. For keys and JSON member names, the call to `memcmp` costs more than the work.

#[inline]
pub fn equal(a: &[u8], b: &[u8]) -> bool {
    /// For lengths from `N` to twice that.
    #[inline]
    fn ends_match<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk::<N>()) & (a.last_chunk::<N>() == b.last_chunk::<N>())
    }
    a.len() == b.len()
        && match a.len() {
            4..8 => ends_match::<4>(a, b),
            8..=16 => ends_match::<8>(a, b),
            1 => a[0] == b[0],
            _ => a == b,
        }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_byte_and_the_length_count() {
        for len in 0..40 {
            let a = vec![7; len];
            assert!(super::equal(&a, &a) && !super::equal(&a, &vec![7; len + 1]));
            for place in 0..len {
                let mut b = a.clone();
                b[place] = 8;
                assert!(!super::equal(&a, &b), "{place} of {len}");
            }
        }
    }
}
