//! The general case, with a mantissa of any size. This is also the stored form.

use dashu_int::ops::{BitTest, UnsignedAbs};
use dashu_int::{IBig, Sign, UBig};
use serde::{Deserialize, Serialize};
use std::ops::{AddAssign, Mul};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Wide {
    pub mantissa: IBig,
    pub exponent: i32,
}

impl AddAssign for Wide {
    fn add_assign(&mut self, other: Wide) {
        if self.is_zero() {
            *self = other;
        } else if !other.is_zero() {
            if other.exponent < self.exponent {
                self.mantissa <<= (self.exponent - other.exponent) as usize;
                self.exponent = other.exponent;
            }
            self.mantissa += other.mantissa << (other.exponent - self.exponent) as usize;
            // Give back the width that a tiny value, now gone, once needed.
            if let Some(zeros) = self.mantissa.trailing_zeros().filter(|&zeros| zeros >= super::SPARE_ZEROS as usize) {
                self.mantissa >>= zeros;
                self.exponent += zeros as i32;
            }
        }
    }
}

impl Mul for &Wide {
    type Output = Wide;

    fn mul(self, other: &Wide) -> Wide {
        Wide { mantissa: &self.mantissa * &other.mantissa, exponent: self.exponent + other.exponent }
    }
}

impl Wide {
    pub fn is_zero(&self) -> bool {
        self.mantissa.is_zero()
    }

    pub fn is_negative(&self) -> bool {
        self.mantissa.sign() == Sign::Negative
    }

    /// The leading `bits` of the magnitude, their exponent, and whether anything was cut off.
    fn leading(&self, bits: usize) -> (u128, i32, bool) {
        let magnitude: UBig = (&self.mantissa).unsigned_abs();
        let len = magnitude.bit_len();
        let cut = len.saturating_sub(bits);
        let is_inexact = magnitude.trailing_zeros().is_some_and(|zeros| zeros < cut);
        let kept = u128::try_from(magnitude >> cut).expect("at most 128 bits");
        (kept << (bits + cut - len), self.exponent + len as i32 - bits as i32, is_inexact)
    }

    /// The nearest float to the quotient, if the divisor has at most 64 significant bits, and within one unit
    /// in the last place otherwise. Null (NaN) if the divisor is zero or the result is not finite.
    pub fn over(&self, divisor: &Wide) -> f64 {
        if divisor.is_zero() {
            return f64::NAN;
        }
        if self.is_zero() {
            return 0.0;
        }
        let (above, above_exponent, is_inexact) = self.leading(128);
        let (below, below_exponent, _) = divisor.leading(64);
        let quotient = above / below;
        // A last bit for whatever remains, far below those that a float keeps, breaks ties the right way.
        let magnitude = (quotient | u128::from(is_inexact || quotient * below != above)) as f64;
        let exponent = (above_exponent - below_exponent).clamp(-2000, 2000);
        let power_of_two = |exponent: i32| f64::from_bits(((1023 + exponent) as u64) << 52);
        let scaled = magnitude * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
        crate::data::finite(if self.is_negative() == divisor.is_negative() { scaled } else { -scaled })
    }
}
