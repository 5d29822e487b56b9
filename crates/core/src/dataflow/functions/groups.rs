//! Functions across the rows of a group.

use super::moments::Summary;
use super::records::counts;
use crate::data::{Cell, Truth, Value};
use crate::dataflow::operators::{Aggregate, Args};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::marker::PhantomData;

/// `sum`, `avg` and `stddev`.
#[derive(Default)]
pub struct Statistic<S>(S);

impl<S: Summary> Aggregate for Statistic<S> {
    type Item = f64;
    /// With a byte that format 1 lacks.
    type Summary = (S, u8);
    type Output = f64;

    fn item(args: Args<'_>) -> Option<f64> {
        args.number(0)
    }

    fn change(&mut self, x: &f64, times: i64) {
        self.0.add(*x, times);
    }

    fn value(&self) -> f64 {
        self.0.value()
    }

    fn summary(&self) -> (S, u8) {
        (self.0.clone(), 0)
    }

    fn read_summary(bytes: &[u8]) -> Option<(S, u8)> {
        postcard::from_bytes(bytes).or_else(|_| postcard::from_bytes(bytes).map(|old| (S::upgraded(old), 0))).ok()
    }

    fn merge(&mut self, (part, _): &(S, u8), times: i64) {
        self.0.merge(part, times);
    }
}

pub struct Count<T>(i64, PhantomData<T>);

impl<T> Default for Count<T> {
    fn default() -> Self {
        Self(0, PhantomData)
    }
}

impl<T: Cell> Aggregate for Count<T> {
    type Item = ();
    type Summary = i64;
    type Output = f64;

    fn item(args: Args<'_>) -> Option<()> {
        counts(&args.get::<T>(0).to_value()).then_some(())
    }

    fn change(&mut self, (): &(), times: i64) {
        self.0 += times;
    }

    fn value(&self) -> f64 {
        self.0 as f64
    }

    fn summary(&self) -> i64 {
        self.0
    }

    fn merge(&mut self, part: &i64, times: i64) {
        self.0 += part * times;
    }
}

/// `any`, or `all` if unanimous.
#[derive(Default)]
pub struct Votes<const UNANIMOUS: bool> {
    ayes: i64,
    noes: i64,
}

impl<const UNANIMOUS: bool> Aggregate for Votes<UNANIMOUS> {
    type Item = bool;
    type Summary = (bool, bool);
    type Output = Truth;

    fn item(args: Args<'_>) -> Option<bool> {
        Some(args.holds(0))
    }

    fn change(&mut self, vote: &bool, times: i64) {
        *if *vote { &mut self.ayes } else { &mut self.noes } += times;
    }

    fn value(&self) -> Truth {
        (self.ayes > 0 && (!UNANIMOUS || self.noes == 0)).into()
    }

    fn summary(&self) -> Self::Summary {
        (self.ayes > 0, self.noes > 0)
    }

    fn merge(&mut self, part: &Self::Summary, times: i64) {
        self.ayes += i64::from(part.0) * times;
        self.noes += i64::from(part.1) * times;
    }
}

/// A sorted set that may hold a member several times.
#[derive(Serialize, Deserialize)]
pub struct Bag<T: Ord> {
    counts: BTreeMap<T, usize>,
    len: usize,
}

impl<T: Ord> Default for Bag<T> {
    fn default() -> Self {
        Self { counts: BTreeMap::new(), len: 0 }
    }
}

impl<T: Ord + Clone> Bag<T> {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn first(&self) -> Option<&T> {
        self.counts.first_key_value().map(|(member, _)| member)
    }

    pub fn last(&self) -> Option<&T> {
        self.counts.last_key_value().map(|(member, _)| member)
    }

    /// In order. `None` if its counts and its length disagree.
    pub fn members(&self) -> Option<impl Iterator<Item = &T>> {
        let less = |rest: usize, &count: &usize| rest.checked_sub(count).filter(|_| count > 0);
        let members = self.counts.iter().flat_map(|(member, &count)| std::iter::repeat_n(member, count));
        (self.counts.values().try_fold(self.len, less) == Some(0)).then_some(members)
    }

    pub fn insert(&mut self, member: T) {
        *self.counts.entry(member).or_default() += 1;
        self.len += 1;
    }

    pub fn remove(&mut self, member: &T) {
        match self.counts.get_mut(member) {
            None => return,
            Some(1) => _ = self.counts.remove(member),
            Some(count) => *count -= 1,
        }
        self.len -= 1;
    }

    fn change(&mut self, member: &T, times: i64) {
        if times > 0 { self.insert(member.clone()) } else { self.remove(member) }
    }
}

#[derive(Default)]
pub struct Extreme<const GREATEST: bool>(Bag<Value>);

impl<const GREATEST: bool> Aggregate for Extreme<GREATEST> {
    type Item = Value;
    type Summary = Option<Value>;
    type Output = f64;

    fn item(args: Args<'_>) -> Option<Value> {
        args.number(0).map(Value::Number)
    }

    fn change(&mut self, x: &Value, times: i64) {
        self.0.change(x, times);
    }

    fn value(&self) -> f64 {
        self.summary().as_ref().map_or(f64::NULL, f64::from_value)
    }

    fn summary(&self) -> Option<Value> {
        if GREATEST { self.0.last() } else { self.0.first() }.cloned()
    }

    fn merge(&mut self, part: &Option<Value>, times: i64) {
        part.iter().for_each(|best| self.0.change(best, times));
    }
}

pub struct ArgExtreme<T, const GREATEST: bool>(Bag<(Value, Value)>, PhantomData<T>);

impl<T, const GREATEST: bool> Default for ArgExtreme<T, GREATEST> {
    fn default() -> Self {
        Self(Bag::default(), PhantomData)
    }
}

impl<T: Cell, const GREATEST: bool> Aggregate for ArgExtreme<T, GREATEST> {
    /// `x`, negated if the greatest is wanted, and `a`. So the first is the answer, ties included.
    type Item = (Value, Value);
    type Summary = Option<(Value, Value)>;
    type Output = T;

    fn item(args: Args<'_>) -> Option<(Value, Value)> {
        let a = args.get::<T>(0);
        let x = args.number(1)?;
        (!a.is_null()).then(|| (Value::Number(if GREATEST { -x } else { x }), a.to_value()))
    }

    fn change(&mut self, item: &(Value, Value), times: i64) {
        self.0.change(item, times);
    }

    fn value(&self) -> T {
        self.0.first().map_or(T::NULL, |(_, a)| T::from_value(a))
    }

    fn summary(&self) -> Self::Summary {
        self.0.first().cloned()
    }

    fn merge(&mut self, part: &Self::Summary, times: i64) {
        part.iter().for_each(|best| self.0.change(best, times));
    }
}
