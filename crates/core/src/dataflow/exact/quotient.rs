//! Division, which is where exact numbers are rounded. It needs only their leading bits.

/// The leading bits of a number that is not zero: 128 of a dividend, and 64 of a divisor.
pub struct Leading {
    pub magnitude: u128,
    pub exponent: i32,
    pub is_negative: bool,
    /// Whether anything was cut off.
    pub is_inexact: bool,
}

pub const DIVIDEND_BITS: u32 = 128;
pub const DIVISOR_BITS: u32 = 64;

impl Leading {
    #[inline]
    pub fn of(mantissa: i128, exponent: i32, bits: u32) -> Self {
        let zeros = mantissa.unsigned_abs().leading_zeros();
        let aligned = mantissa.unsigned_abs() << zeros;
        let cut = u128::BITS - bits;
        Self {
            magnitude: aligned >> cut,
            exponent: exponent - zeros as i32 + cut as i32,
            is_negative: mantissa < 0,
            is_inexact: aligned.trailing_zeros() < cut,
        }
    }

    /// Null (NaN) if the result is not finite.
    #[inline]
    pub fn over(&self, divisor: &Leading) -> f64 {
        let quotient = self.magnitude / divisor.magnitude;
        let has_remainder = self.is_inexact || quotient * divisor.magnitude != self.magnitude;
        // A last bit for whatever remains, far below those that a float keeps, breaks ties the right way.
        let magnitude = (quotient | u128::from(has_remainder)) as f64;
        let exponent = (self.exponent - divisor.exponent).clamp(-2000, 2000);
        let power_of_two = |exponent: i32| f64::from_bits(((1023 + exponent) as u64) << 52);
        let scaled = magnitude * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
        crate::data::finite(if self.is_negative == divisor.is_negative { scaled } else { -scaled })
    }
}
