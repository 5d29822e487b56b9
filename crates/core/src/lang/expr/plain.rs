//! Plain functions of numbers and bools, each as a loop over arrays of equal length.

use super::Literals;
use crate::data::{Array, Cell, Id, Truth, amount, each_type, finite};

pub type Kernel = fn(&Arguments<'_>, &mut Array);

pub struct Arguments<'a> {
    pub registers: &'a [Array],
    pub args: &'a [usize],
    pub literals: &'a Literals,
    pub len: usize,
}

impl Arguments<'_> {
    pub(super) fn array(&self, index: usize) -> &Array {
        &self.registers[self.args[index]]
    }

    pub(super) fn cells<T: Cell>(&self, index: usize) -> &[T] {
        self.array(index).cells()
    }

    #[inline]
    pub(super) fn map<A: Cell, R: Cell>(&self, out: &mut Array, f: impl Fn(&A) -> R) {
        out.refill(self.cells(0).iter().map(f));
    }

    #[inline]
    pub(super) fn zip<A: Cell, R: Cell>(&self, out: &mut Array, f: impl Fn(&A, &A) -> R) {
        out.refill(self.cells(0).iter().zip(self.cells(1)).map(|(a, b)| f(a, b)));
    }

    /// Merges every later argument into a copy of the first.
    #[inline]
    fn fold<T: Cell>(&self, out: &mut Array, merge: impl Fn(&mut T, &T)) {
        self.map(out, T::clone);
        for index in 1..self.args.len() {
            T::vec(out).iter_mut().zip(self.cells(index)).for_each(|(so_far, next)| merge(so_far, next));
        }
    }
}

macro_rules! numeric {
    ($($name:ident: |$x:ident| $body:expr;)*) => {$(
        pub fn $name(args: &Arguments<'_>, out: &mut Array) {
            args.map(out, |&$x: &f64| finite($body));
        }
    )*};
    ($($name:ident: |$x:ident, $y:ident| $body:expr;)*) => {$(
        pub fn $name(args: &Arguments<'_>, out: &mut Array) {
            args.zip(out, |&$x: &f64, &$y| finite($body));
        }
    )*};
}

numeric! {
    negate: |x| -x;
    abs: |x| x.abs();
    sqrt: |x| x.sqrt();
    ln: |x| libm::log(x);
    exp: |x| libm::exp(x);
    sin: |x| libm::sin(x);
    cos: |x| libm::cos(x);
    floor: |x| x.floor();
    ceil: |x| x.ceil();
}

numeric! {
    add: |x, y| amount::add(x, y);
    subtract: |x, y| amount::add(x, -y);
    multiply: |x, y| amount::multiply(x, y);
    divide: |x, y| x / y;
    remainder: |x, y| x % y;
    atan2: |y, x| libm::atan2(y, x);
    // IEEE 754 has pow(NaN, 0) = pow(1, NaN) = 1, but null must pass through.
    pow: |x, y| if x.is_nan() || y.is_nan() { f64::NULL } else { libm::pow(x, y) };
}

pub fn round(args: &Arguments<'_>, out: &mut Array) {
    if args.args.len() == 1 {
        return args.map(out, |x: &f64| finite(x.round()));
    }
    args.zip(out, |&x: &f64, &digits| finite(amount::round(x, digits)));
}

pub fn as_float(args: &Arguments<'_>, out: &mut Array) {
    args.map(out, |id: &Id| id.near);
}

/// For a number that meets an id.
pub fn as_id(args: &Arguments<'_>, out: &mut Array) {
    args.map(out, |&x: &f64| Id::from(x));
}

#[inline]
fn unless_null<T: Cell>(a: &T, b: &T, answer: bool) -> Truth {
    if a.is_null() | b.is_null() { Truth::Null } else { answer.into() }
}

macro_rules! ordering {
    ($($name:ident: $operator:tt;)*) => {$(
        pub fn $name(args: &Arguments<'_>, out: &mut Array) {
            args.zip(out, |x: &f64, y| unless_null(x, y, x $operator y));
        }
    )*};
}

ordering! {
    less: <;
    less_or_equal: <=;
    greater: >;
    greater_or_equal: >=;
}

pub fn equal(args: &Arguments<'_>, out: &mut Array) {
    each_type!(args.array(0), T => args.zip(out, |a: &T, b| unless_null(a, b, a.same(b))));
}

pub fn unequal(args: &Arguments<'_>, out: &mut Array) {
    each_type!(args.array(0), T => args.zip(out, |a: &T, b| unless_null(a, b, !a.same(b))));
}

pub fn among(args: &Arguments<'_>, out: &mut Array) {
    out.refill(std::iter::repeat_n(Truth::False, args.len));
    for index in 1..args.args.len() {
        each_type!(args.array(0), T => {
            let pairs = args.cells::<T>(0).iter().zip(args.cells(index));
            for (found, (a, b)) in Truth::vec(out).iter_mut().zip(pairs) {
                *found = (*found).max(unless_null(a, b, a.same(b)));
            }
        });
    }
}

pub fn and(args: &Arguments<'_>, out: &mut Array) {
    args.zip(out, |&a: &Truth, &b| a.min(b));
}

pub fn or(args: &Arguments<'_>, out: &mut Array) {
    args.zip(out, |&a: &Truth, &b| a.max(b));
}

pub fn not(args: &Arguments<'_>, out: &mut Array) {
    args.map(out, |a: &Truth| unless_null(a, a, !a.is_true()));
}

pub fn choose(args: &Arguments<'_>, out: &mut Array) {
    each_type!(args.array(1), T => {
        let branches = args.cells::<T>(1).iter().zip(args.cells::<T>(2));
        let rows = args.cells::<Truth>(0).iter().zip(branches);
        out.refill(rows.map(|(c, (a, b))| T::clone(if c.is_true() { a } else { b })));
    });
}

pub fn coalesce(args: &Arguments<'_>, out: &mut Array) {
    each_type!(args.array(0), T => args.fold(out, |so_far: &mut T, next| {
        if so_far.is_null() {
            so_far.clone_from(next);
        }
    }));
}

pub fn is_null(args: &Arguments<'_>, out: &mut Array) {
    each_type!(args.array(0), T => args.map(out, |a: &T| Truth::from(a.is_null())));
}

pub fn least(args: &Arguments<'_>, out: &mut Array) {
    args.fold(out, |so_far: &mut f64, &next| *so_far = so_far.min(next));
}

pub fn greatest(args: &Arguments<'_>, out: &mut Array) {
    args.fold(out, |so_far: &mut f64, &next| *so_far = so_far.max(next));
}

pub fn at_least(args: &Arguments<'_>, out: &mut Array) {
    out.refill(args.cells::<f64>(0).iter().enumerate().map(|(row, needed)| {
        let count = (1..args.args.len()).filter(|&index| args.cells::<Truth>(index)[row].is_true()).count();
        unless_null(needed, needed, count as f64 >= *needed)
    }));
}

pub fn second(args: &Arguments<'_>, out: &mut Array) {
    out.copy_from(args.array(1));
}

/// The great-circle distance in kilometres, by the haversine formula.
pub fn distance(args: &Arguments<'_>, out: &mut Array) {
    const EARTH_RADIUS_KM: f64 = 6371.0088;
    let degrees: [&[f64]; 4] = std::array::from_fn(|index| args.cells(index));
    out.refill((0..args.len).map(|row| {
        let [lat1, lon1, lat2, lon2] = degrees.map(|all| all[row].to_radians());
        let north = libm::sin((lat2 - lat1) / 2.0);
        let east = libm::sin((lon2 - lon1) / 2.0);
        let haversine = north * north + libm::cos(lat1) * libm::cos(lat2) * (east * east);
        finite(2.0 * EARTH_RADIUS_KM * libm::asin(haversine.sqrt().clamp(0.0, 1.0)))
    }));
}
