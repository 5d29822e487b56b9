//! Arithmetic without rounding, on integers times a power of two.
//!
//! Sums that are kept this way can subtract. So a value that has left a window or a group leaves no trace,
//! small wiggles survive a large offset, and no result depends on the order in which values came.

use dashu_int::ops::{BitTest, UnsignedAbs};
use dashu_int::{IBig, Sign, UBig};
use serde::{Deserialize, Serialize};
use std::ops::{AddAssign, Mul, Sub};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Exact {
    mantissa: IBig,
    exponent: i32,
}

impl From<f64> for Exact {
    /// `x` must be finite.
    fn from(x: f64) -> Self {
        if x == 0.0 {
            return Self::default();
        }
        let (biased, fraction) = ((x.to_bits() >> 52 & 0x7ff) as i32, (x.to_bits() & ((1 << 52) - 1)) as i64);
        let magnitude = if biased == 0 { fraction } else { fraction | 1 << 52 };
        let zeros = magnitude.trailing_zeros();
        let mantissa = if x < 0.0 { -(magnitude >> zeros) } else { magnitude >> zeros };
        Self { mantissa: mantissa.into(), exponent: biased.max(1) - 1075 + zeros as i32 }
    }
}

impl From<i64> for Exact {
    fn from(n: i64) -> Self {
        Self { mantissa: n.into(), exponent: 0 }
    }
}

impl AddAssign for Exact {
    fn add_assign(&mut self, other: Exact) {
        if self.is_zero() {
            *self = other;
        } else if !other.is_zero() {
            if other.exponent < self.exponent {
                self.mantissa <<= (self.exponent - other.exponent) as usize;
                self.exponent = other.exponent;
            }
            self.mantissa += other.mantissa << (other.exponent - self.exponent) as usize;
            // Give back the width that a tiny value, now gone, once needed.
            if let Some(zeros) = self.mantissa.trailing_zeros().filter(|&zeros| zeros >= 24) {
                self.mantissa >>= zeros;
                self.exponent += zeros as i32;
            }
        }
    }
}

impl Sub for Exact {
    type Output = Exact;

    fn sub(mut self, other: Exact) -> Exact {
        self += Exact { mantissa: -other.mantissa, exponent: other.exponent };
        self
    }
}

impl Mul for &Exact {
    type Output = Exact;

    fn mul(self, other: &Exact) -> Exact {
        Exact { mantissa: &self.mantissa * &other.mantissa, exponent: self.exponent + other.exponent }
    }
}

impl Mul<i64> for &Exact {
    type Output = Exact;

    fn mul(self, times: i64) -> Exact {
        Exact { mantissa: &self.mantissa * times, exponent: self.exponent }
    }
}

impl Exact {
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
    pub fn over(&self, divisor: &Exact) -> f64 {
        if divisor.is_zero() {
            return f64::NAN;
        }
        if self.is_zero() {
            return 0.0;
        }
        let ((above, above_exponent, is_inexact), (below, below_exponent, _)) =
            (self.leading(128), divisor.leading(64));
        let quotient = above / below;
        // A last bit for whatever remains, far below those that a float keeps, breaks ties the right way.
        let magnitude = (quotient | u128::from(is_inexact || quotient * below != above)) as f64;
        let exponent = (above_exponent - below_exponent).clamp(-2000, 2000);
        let power_of_two = |exponent: i32| f64::from_bits(((1023 + exponent) as u64) << 52);
        let scaled = magnitude * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2);
        crate::expr::finite(if self.is_negative() == divisor.is_negative() { scaled } else { -scaled })
    }

    pub fn to_f64(&self) -> f64 {
        self.over(&Exact::from(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn any_float(random: &mut fastrand::Rng) -> f64 {
        std::iter::repeat_with(|| f64::from_bits(random.u64(..))).find(|x| x.is_finite()).unwrap()
    }

    #[test]
    fn one_operation_rounds_as_floats_do() {
        let mut random = fastrand::Rng::with_seed(1);
        for round in 0..20_000 {
            let mut float = || if round % 2 == 0 { any_float(&mut random) } else { random.f64() * 200.0 - 100.0 };
            let (a, b) = (float(), float());
            let (x, y) = (Exact::from(a), Exact::from(b));
            for (exact, float) in [((&x * &y).to_f64(), a * b), (x.over(&y), a / b), ((x - y).to_f64(), a - b)] {
                assert!(exact == float || !float.is_normal(), "{a:e} and {b:e}: {exact:e} is not {float:e}");
                assert_eq!(exact.is_nan(), !float.is_finite());
            }
        }
    }

    #[test]
    fn what_is_taken_back_leaves_no_trace() {
        let mut sum = Exact::from(0.1);
        for x in [1e300, 5e-324, -1e300, -5e-324] {
            sum += Exact::from(x);
        }
        assert_eq!(sum.to_f64(), 0.1);
        assert!(sum.mantissa.bit_len() < 100);
        assert_eq!((&sum * 600).over(&Exact::from(600)), 0.1);
    }
}
