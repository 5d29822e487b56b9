//! Plain functions, each as a loop over arrays of equal length.

use super::functions::Literals;
use crate::data::{Array, Cell, Text, Truth, each_type, finite};
use smol_str::{SmolStrBuilder, StrExt};
use std::fmt::Write;

pub type Kernel = fn(&Arguments<'_>, &mut Array);

pub struct Arguments<'a> {
    pub registers: &'a [Array],
    pub args: &'a [usize],
    pub literals: &'a Literals,
    pub len: usize,
}

impl Arguments<'_> {
    fn array(&self, index: usize) -> &Array {
        &self.registers[self.args[index]]
    }

    fn cells<T: Cell>(&self, index: usize) -> &[T] {
        self.array(index).cells()
    }

    #[inline]
    fn map<A: Cell, R: Cell>(&self, out: &mut Array, f: impl Fn(&A) -> R) {
        out.refill(self.cells(0).iter().map(f));
    }

    #[inline]
    fn zip<A: Cell, R: Cell>(&self, out: &mut Array, f: impl Fn(&A, &A) -> R) {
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
    floor: |x| x.floor();
    ceil: |x| x.ceil();
}

numeric! {
    add: |x, y| x + y;
    subtract: |x, y| x - y;
    multiply: |x, y| x * y;
    divide: |x, y| x / y;
    remainder: |x, y| x % y;
    // IEEE 754 has pow(NaN, 0) = pow(1, NaN) = 1, but null must pass through.
    pow: |x, y| if x.is_nan() || y.is_nan() { f64::NULL } else { libm::pow(x, y) };
}

pub fn round(args: &Arguments<'_>, out: &mut Array) {
    if args.args.len() == 1 {
        return args.map(out, |x: &f64| finite(x.round()));
    }
    args.zip(out, |x: &f64, &digits| {
        let scale = libm::pow(10.0, digits);
        finite((x * scale).round() / scale)
    });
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

pub fn lower(args: &Arguments<'_>, out: &mut Array) {
    // Only `str`'s own method knows the Greek final sigma.
    args.map(out, |text: &Text| {
        text.as_ref().map(|t| if t.is_ascii() { t.to_ascii_lowercase_smolstr() } else { t.to_lowercase().into() })
    });
}

fn test_pair(args: &Arguments<'_>, out: &mut Array, test: impl Fn(&str, &str) -> bool) {
    args.zip(out, |a: &Text, b| a.as_ref().zip(b.as_ref()).map_or(Truth::Null, |(a, b)| test(a, b).into()));
}

pub fn contains(args: &Arguments<'_>, out: &mut Array) {
    test_pair(args, out, |text, part| text.contains(part));
}

pub fn starts_with(args: &Arguments<'_>, out: &mut Array) {
    test_pair(args, out, |text, start| text.starts_with(start));
}

pub fn matches(args: &Arguments<'_>, out: &mut Array) {
    let regex = args.literals.regex.as_ref().expect("the checker compiles the regex");
    args.map(out, |text: &Text| text.as_ref().map_or(Truth::Null, |text| regex.is_match(text).into()));
}

pub fn relevance(args: &Arguments<'_>, out: &mut Array) {
    let terms = args.literals.terms.as_ref().expect("the checker reads the terms");
    args.map(out, |text: &Text| text.as_ref().map_or(f64::NULL, |text| terms.score(text)));
}

pub fn format(args: &Arguments<'_>, out: &mut Array) {
    let pattern = args.literals.text.as_deref().unwrap_or_default();
    out.refill((0..args.len).map(|row| {
        let mut text = SmolStrBuilder::new();
        for (index, piece) in pattern.split("{}").enumerate() {
            text.push_str(piece);
            if index < args.args.len() {
                write!(text, "{}", args.array(index).value(row)).expect("writing to memory");
            }
        }
        Some(text.finish())
    }));
}
