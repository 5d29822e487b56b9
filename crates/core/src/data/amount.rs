//! Arithmetic that gives what it gives on paper.
//!
//! An **amount** is a number of up to 15 digits, at most 6 of them decimals. No two amounts share their nearest float,
//! so that float stands for the amount. Where the operands and the result are amounts, the work is done on whole
//! millionths. Everything else is left to floats.

pub const MILLION: i64 = 1_000_000;

/// No amount has this many of its last digit's unit.
const TOO_MANY_UNITS: f64 = 1e15;
const MAX_DECIMALS: u32 = 6;
const POWERS_OF_TEN: [f64; 7] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6];

/// A float in which these bits are zero is either no amount, or exactly its amount, as 3 and 0.25 are. The nearest float
/// to any other amount cannot end in more than 13 zero bits. So among such floats, plain arithmetic is already right.
pub const LOW_BITS: u64 = 0xffff;

/// For `x` below 2⁵¹ in size. `round` would be a library call on most processors.
#[inline(always)]
fn nearest_whole(x: f64) -> f64 {
    const SHIFT: f64 = (3_u64 << 51) as f64;
    (x + SHIFT) - SHIFT
}

#[inline(always)]
fn are_short(x: f64, y: f64) -> bool {
    (x.to_bits() | y.to_bits()) & LOW_BITS == 0
}

/// `None` if it is no amount.
#[inline]
pub fn millionths(x: f64) -> Option<i128> {
    let decimals = POWERS_OF_TEN.iter().rposition(|scale| x.abs() * scale < TOO_MANY_UNITS)?;
    let scale = POWERS_OF_TEN[decimals];
    let units = nearest_whole(x * scale);
    let unit = POWERS_OF_TEN[MAX_DECIMALS as usize - decimals];
    (units / scale == x).then(|| i128::from(units as i64) * i128::from(unit as i64))
}

/// `None` if so many are no amount.
#[inline]
fn from_millionths(mut units: i128) -> Option<f64> {
    for scale in POWERS_OF_TEN.into_iter().rev() {
        if units.unsigned_abs() < TOO_MANY_UNITS as u128 {
            return Some(units as i64 as f64 / scale);
        }
        units = (units % 10 == 0).then_some(units / 10)?;
    }
    None
}

#[inline]
pub fn add(x: f64, y: f64) -> f64 {
    let on_paper = || from_millionths(millionths(x)? + millionths(y)?);
    if are_short(x, y) { x + y } else { on_paper().unwrap_or(x + y) }
}

/// It is on paper only if one of them is whole.
#[inline]
pub fn multiply(x: f64, y: f64) -> f64 {
    let is_whole = |x: f64| x.abs() < TOO_MANY_UNITS && nearest_whole(x) == x;
    let times = |amount: f64, whole: f64| from_millionths(millionths(amount)? * i128::from(whole as i64));
    let on_paper = match (is_whole(x), is_whole(y)) {
        (false, true) if y.abs() != 1.0 => times(x, y),
        (true, false) if x.abs() != 1.0 => times(y, x),
        _ => None,
    };
    on_paper.unwrap_or(x * y)
}

/// Halves go away from zero.
pub fn round(x: f64, digits: f64) -> f64 {
    let on_paper = || {
        let dropped = f64::from(MAX_DECIMALS) - digits;
        let dropped = (dropped.fract() == 0.0 && dropped <= 30.0).then_some(dropped.max(0.0) as u32)?;
        let unit = 10_i128.pow(dropped);
        let all = millionths(x)?;
        from_millionths(all.signum() * ((all.abs() + unit / 2) / unit * unit))
    };
    on_paper().unwrap_or_else(|| {
        let scale = libm::pow(10.0, digits);
        (x * scale).round() / scale
    })
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// In millionths.
    pub fn any_amount(random: &mut fastrand::Rng) -> i128 {
        let units = random.i128(0..10_i128.pow(random.clone().u32(1..=15)));
        units * 10_i128.pow(random.u32(..=6)) * if random.bool() { 1 } else { -1 }
    }

    /// By way of its digits and the standard parser. `None` if it has over 15 of them.
    pub fn as_written(millionths: i128) -> Option<f64> {
        let padded = format!("{:07}", millionths.abs());
        let (whole, fraction) = padded.split_at(padded.len() - 6);
        let digits = whole.trim_start_matches('0').len() + fraction.trim_end_matches('0').len();
        let sign = if millionths < 0 { "-" } else { "" };
        (digits <= 15).then(|| format!("{sign}{whole}.{fraction}").parse().unwrap())
    }

    #[test]
    fn amounts_add_multiply_and_round_as_their_digits_do() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut differences = 0;
        for _ in 0..100_000 {
            let [a, b] = [(); 2].map(|()| any_amount(&mut random));
            let [x, y] = [a, b].map(|amount| as_written(amount).unwrap());
            let whole = random.i64(-10_000..10_000) >> random.u8(..14);
            let digits = random.i32(-3..6);
            let unit = 10_i128.pow((6 - digits) as u32);
            let rounded = a - a % unit + if 2 * (a % unit).abs() >= unit { unit * a.signum() } else { 0 };
            assert_eq!(millionths(x), Some(a));
            assert_eq!(add(x, y), as_written(a + b).unwrap_or(x + y), "{x} + {y}");
            let product = as_written(a * i128::from(whole)).unwrap_or(x * whole as f64);
            assert_eq!([multiply(x, whole as f64), multiply(whole as f64, x)], [product; 2], "{x} * {whole}");
            assert!(as_written(rounded).is_none_or(|rounded| round(x, digits.into()) == rounded), "{x} to {digits}");
            differences += usize::from(add(x, y) != x + y);
        }
        assert!(differences > 5000, "floats alone would pass");
    }

    #[test]
    fn other_numbers_are_floats() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..50_000 {
            let x = as_written(any_amount(&mut random) % 10_000_000_000).unwrap().next_up();
            let y = as_written(any_amount(&mut random)).unwrap();
            assert_eq!((millionths(x), add(x, y), multiply(x, 3.0)), (None, x + y, x * 3.0));
        }
        assert_eq!((multiply(0.1, 0.1), round(1.005, 2.0), round(2.5, 400.0)), (0.1 * 0.1, 1.01, 2.5));
        assert!(add(f64::NAN, 0.1).is_nan() && round(1.0, f64::NAN).is_nan());
    }
}
