//! Arithmetic without rounding, on integers times a power of two.
//!
//! Sums that are kept this way can subtract. So a value that has left a window or a group leaves no trace,
//! small wiggles survive a large offset, and no result depends on the order in which values came.

mod quotient;
mod wide;

use crate::data::amount;
use quotient::{DIVIDEND_BITS, DIVISOR_BITS, Leading};
use serde::{Deserialize, Serialize};
use std::ops::{AddAssign, Mul, Sub};
use wide::Wide;

/// With this many, a sum gives back the width that a tiny value, now gone, once needed.
const SPARE_ZEROS: u32 = 24;

/// Nearly all mantissas fit in 128 bits, which is several times faster than a big integer of that size.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(from = "Wide", into = "Wide")]
pub struct Exact {
    mantissa: i128,
    exponent: i32,
    /// If it is there, it is the value.
    wide: Option<Box<Wide>>,
}

impl From<Wide> for Exact {
    fn from(wide: Wide) -> Self {
        match i128::try_from(&wide.mantissa) {
            Ok(mantissa) => Self::narrow(mantissa, wide.exponent),
            Err(_) => Self { wide: Some(Box::new(wide)), ..Self::default() },
        }
    }
}

/// In lowest terms, so that equal sums are stored and sent as equal bytes, however they came about.
impl From<Exact> for Wide {
    fn from(Exact { mantissa, exponent, wide }: Exact) -> Self {
        let Wide { mantissa, exponent } =
            wide.map_or_else(|| Wide { mantissa: mantissa.into(), exponent }, |wide| *wide);
        match mantissa.trailing_zeros() {
            Some(zeros) => Wide { mantissa: mantissa >> zeros, exponent: exponent + zeros as i32 },
            None => Wide::default(),
        }
    }
}

impl From<f64> for Exact {
    /// `x` must be finite.
    #[inline]
    fn from(x: f64) -> Self {
        if x == 0.0 {
            return Self::default();
        }
        let biased = (x.to_bits() >> 52 & 0x7ff) as i32;
        let fraction = (x.to_bits() & ((1 << 52) - 1)) as i64;
        let magnitude = if biased == 0 { fraction } else { fraction | 1 << 52 };
        let zeros = magnitude.trailing_zeros();
        let mantissa = if x < 0.0 { -(magnitude >> zeros) } else { magnitude >> zeros };
        Self::narrow(mantissa.into(), biased.max(1) - 1075 + zeros as i32)
    }
}

impl From<i64> for Exact {
    #[inline]
    fn from(n: i64) -> Self {
        Self::narrow(n.into(), 0)
    }
}

impl AddAssign for Exact {
    #[inline]
    fn add_assign(&mut self, other: Exact) {
        match self.narrow_sum(&other) {
            Some(sum) => (self.mantissa, self.exponent) = sum,
            None => self.add_wide(other),
        }
    }
}

impl Sub for Exact {
    type Output = Exact;

    #[inline]
    fn sub(mut self, other: Exact) -> Exact {
        self += &other * -1;
        self
    }
}

impl Mul for &Exact {
    type Output = Exact;

    #[inline]
    fn mul(self, other: &Exact) -> Exact {
        let product = match (i64::try_from(self.mantissa), i64::try_from(other.mantissa)) {
            _ if self.wide.is_some() || other.wide.is_some() => None,
            (Ok(a), Ok(b)) => Some(i128::from(a) * i128::from(b)),
            // A multiplication that checks for overflow is several times as slow.
            _ if self.spare_bits() + other.spare_bits() > i128::BITS => {
                Some(self.mantissa.wrapping_mul(other.mantissa))
            }
            _ => self.mantissa.checked_mul(other.mantissa),
        };
        product.map_or_else(|| self.times_wide(other), |product| Exact::narrow(product, self.exponent + other.exponent))
    }
}

impl Mul<i64> for &Exact {
    type Output = Exact;

    #[inline]
    fn mul(self, times: i64) -> Exact {
        self * &Exact::from(times)
    }
}

impl Exact {
    #[inline]
    fn narrow(mantissa: i128, exponent: i32) -> Self {
        Self { mantissa, exponent, wide: None }
    }

    #[inline]
    fn spare_bits(&self) -> u32 {
        self.mantissa.unsigned_abs().leading_zeros()
    }

    #[inline]
    fn narrow_sum(&self, other: &Exact) -> Option<(i128, i32)> {
        let (coarse, fine) = if self.exponent >= other.exponent { (self, other) } else { (other, self) };
        let shift = coarse.exponent.abs_diff(fine.exponent);
        let sum = match (coarse.mantissa, fine.mantissa) {
            _ if self.wide.is_some() || other.wide.is_some() => return None,
            (only, 0) => return Some((only, coarse.exponent)),
            (0, only) => return Some((only, fine.exponent)),
            (coarse, _) if shift >= coarse.unsigned_abs().leading_zeros() => return None,
            (coarse, fine) => (coarse << shift).checked_add(fine)?,
        };
        Some(match sum.trailing_zeros() {
            zeros @ SPARE_ZEROS..128 => (sum >> zeros, fine.exponent + zeros as i32),
            _ => (sum, fine.exponent),
        })
    }

    #[inline(never)]
    fn add_wide(&mut self, other: Exact) {
        let mut sum = Wide::from(std::mem::take(self));
        sum += other.into();
        *self = sum.into();
    }

    #[inline(never)]
    fn times_wide(&self, other: &Exact) -> Exact {
        (&Wide::from(self.clone()) * &other.clone().into()).into()
    }

    /// A million times `x`, where an amount counts as it is written.
    #[inline]
    pub fn millionths_of(x: f64) -> Self {
        amount::millionths(x).map_or_else(|| &Self::from(x) * amount::MILLION, |count| Self::narrow(count, 0))
    }

    /// Of a sum of floats, as format 1 has them. If it is one amount, it becomes that amount as it is written.
    pub fn in_millionths(&self) -> Self {
        match amount::millionths(self.to_f64()) {
            Some(count) => Self::narrow(count, 0),
            None => self * amount::MILLION,
        }
    }

    pub fn is_zero(&self) -> bool {
        self.wide.is_none() && self.mantissa == 0
    }

    pub fn is_negative(&self) -> bool {
        self.wide.as_ref().map_or(self.mantissa < 0, |wide| wide.is_negative())
    }

    /// If a float holds it exactly, and far from the ends of a float's range.
    #[inline]
    fn as_float(&self) -> Option<f64> {
        let is_modest =
            self.wide.is_none() && self.mantissa.unsigned_abs() < 1 << 53 && self.exponent.unsigned_abs() < 400;
        is_modest.then(|| self.mantissa as i64 as f64 * f64::from_bits(((1023 + self.exponent) as u64) << 52))
    }

    /// Rounds as `Wide::over` does.
    #[inline]
    pub fn over(&self, divisor: &Exact) -> f64 {
        match self.as_float().zip(divisor.as_float()) {
            Some((above, below)) => crate::data::finite(above / below),
            None => self.over_in_integers(divisor),
        }
    }

    /// Sums of decimal fractions, such as money, soon have more bits than a float.
    fn over_in_integers(&self, divisor: &Exact) -> f64 {
        match self.narrow_leading(DIVIDEND_BITS).zip(divisor.narrow_leading(DIVISOR_BITS)) {
            Some((above, below)) => above.over(&below),
            None => Wide::from(self.clone()).over(&divisor.clone().into()),
        }
    }

    #[inline]
    fn narrow_leading(&self, bits: u32) -> Option<Leading> {
        (self.wide.is_none() && self.mantissa != 0).then(|| Leading::of(self.mantissa, self.exponent, bits))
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
            let a = float();
            let b = float();
            let x = Exact::from(a);
            let y = Exact::from(b);
            for (exact, float) in [((&x * &y).to_f64(), a * b), (x.over(&y), a / b), ((x - y).to_f64(), a - b)] {
                assert!(exact == float || !float.is_normal(), "{a:e} and {b:e}: {exact:e} is not {float:e}");
                assert_eq!(exact.is_nan(), !float.is_finite());
            }
        }
    }

    #[test]
    fn narrow_and_wide_arithmetic_agree_at_every_width() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..50_000 {
            let [a, b] = [(); 2].map(|()| Exact::narrow(random.i128(..) >> random.u32(..128), random.i32(-70..70)));
            let [wide_a, wide_b] = [&a, &b].map(|exact| Wide::from(exact.clone()));
            let mut sum = a.clone();
            let mut wide_sum = wide_a.clone();
            sum += b.clone();
            wide_sum += wide_b.clone();
            for (exact, mut wide) in [(sum, wide_sum), (&a * &b, &wide_a * &wide_b)] {
                wide += (&exact * -1).into();
                assert!(wide.is_zero(), "{a:?} and {b:?}");
            }
            assert!(crate::data::Cell::same(&a.over(&b), &wide_a.over(&wide_b)), "{a:?} over {b:?}");
        }
    }

    #[test]
    fn what_is_taken_back_leaves_no_trace() {
        let mut sum = Exact::from(0.1);
        for x in [1e300, 5e-324, -1e300, -5e-324] {
            sum += Exact::from(x);
        }
        assert_eq!(sum.to_f64(), 0.1);
        assert!(sum.wide.is_none());
        assert_eq!((&sum * 600).over(&Exact::from(600)), 0.1);
    }
}
