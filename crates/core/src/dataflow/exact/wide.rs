//! The general case, with a mantissa of any size. This is also the stored form.

use super::quotient::{DIVIDEND_BITS, DIVISOR_BITS, Leading};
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

    fn leading(&self, bits: u32) -> Leading {
        let bits = bits as usize;
        let magnitude: UBig = (&self.mantissa).unsigned_abs();
        let len = magnitude.bit_len();
        let cut = len.saturating_sub(bits);
        let is_inexact = magnitude.trailing_zeros().is_some_and(|zeros| zeros < cut);
        let kept = u128::try_from(magnitude >> cut).expect("at most 128 bits");
        Leading {
            magnitude: kept << (bits + cut - len),
            exponent: self.exponent + len as i32 - bits as i32,
            is_negative: self.is_negative(),
            is_inexact,
        }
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
        self.leading(DIVIDEND_BITS).over(&divisor.leading(DIVISOR_BITS))
    }
}
