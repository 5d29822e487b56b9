//! Functions whose value follows from one value of the phase before. Each sleeps once a step changes nothing.

use super::Setup;
use crate::data::{Cell, Truth, finite};
use crate::dataflow::operators::{Args, Record, RowFunction, Wake};
use crate::dataflow::records::Fate;
use std::marker::PhantomData;

pub struct LastKnown<T>(PhantomData<T>);

impl<T> LastKnown<T> {
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T: Cell> RowFunction for LastKnown<T> {
    type State = Option<T>;
    type Output = T;

    fn record(&self, known: &mut Option<T>, record: Record<'_>) {
        let value: &T = record.get(0);
        if record.fate == Fate::Current && !value.is_null() {
            *known = Some(value.clone());
        }
    }

    fn step(&self, known: &mut Option<T>, args: Args<'_>) -> (T, Wake) {
        *known = Some(args.get::<T>(0)).filter(|value| !value.is_null()).or(known.take());
        (known.clone().unwrap_or(T::NULL), None)
    }
}

pub struct Changed<T>(PhantomData<T>);

impl<T> Changed<T> {
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<T: Cell> RowFunction for Changed<T> {
    type State = Option<T>;
    type Output = Truth;

    fn step(&self, before: &mut Option<T>, args: Args<'_>) -> (Truth, Wake) {
        let value: T = args.get(0);
        let changed = !before.replace(value.clone()).unwrap_or(T::NULL).same(&value);
        (changed.into(), changed.then_some(args.phase + 1))
    }
}

fn advance(mine: &mut Option<f64>, next: f64, args: Args<'_>) -> (f64, Wake) {
    let next = finite(next);
    let moved = !mine.unwrap_or(f64::NULL).same(&next);
    *mine = Some(next).filter(|next| !next.is_null());
    (next, moved.then_some(args.phase + 1))
}

pub struct Ewma {
    share: f64,
}

impl Ewma {
    pub fn new(setup: &Setup<'_>) -> Self {
        let half_life = setup.literals.window.expect("a required argument");
        let length = setup.phase.0;
        Self { share: 1.0 - libm::exp2(-(length.0 as f64) / half_life.0 as f64) }
    }
}

impl RowFunction for Ewma {
    type State = Option<f64>;
    type Output = f64;

    fn step(&self, mine: &mut Option<f64>, args: Args<'_>) -> (f64, Wake) {
        let next = match (*mine, args.number(0)) {
            (Some(mine), Some(x)) => {
                let moved = mine + self.share * (x - mine);
                if (x - moved).abs() <= 1e-12 * x.abs().max(1.0) { x } else { moved }
            }
            (mine, x) => x.or(mine).unwrap_or(f64::NULL),
        };
        advance(mine, next, args)
    }
}

pub struct Cusum;

impl RowFunction for Cusum {
    type State = Option<f64>;
    type Output = f64;

    fn step(&self, mine: &mut Option<f64>, args: Args<'_>) -> (f64, Wake) {
        let sum = mine.unwrap_or(0.0);
        advance(mine, args.number(0).zip(args.number(1)).map_or(sum, |(x, slack)| (sum + x - slack).max(0.0)), args)
    }
}
