//! Functions that pick a key's records by their position: `before`, `first`, `last` and `collect`.

use crate::data::{Cell, Phase, Text, Value};
use crate::dataflow::operators::{Args, Record, RowFunction, Wake};
use crate::format::json_list;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::marker::PhantomData;

/// `before(x)`, which is common enough to be spared an allocation for each key.
pub struct Previous<T>(pub PhantomData<T>);

impl<T: Cell> RowFunction for Previous<T> {
    /// Of the record before the newest, and of the newest.
    type State = Option<(T, T)>;
    type Output = T;

    fn record(&self, last_two: &mut Self::State, record: Record<'_>) {
        let previous = last_two.take().map_or(T::NULL, |(_, newest)| newest);
        *last_two = Some((previous, record.get::<T>(0).clone()));
    }

    fn step(&self, last_two: &mut Self::State, _: Args<'_>) -> (T, Wake) {
        (last_two.as_ref().map_or(T::NULL, |(previous, _)| previous.clone()), None)
    }
}

/// `before(x, k)`.
pub struct Before<T>(pub usize, pub PhantomData<T>);

impl<T: Cell> RowFunction for Before<T> {
    /// Of the newest record and the `k` before it.
    type State = VecDeque<T>;
    type Output = T;

    fn record(&self, values: &mut VecDeque<T>, record: Record<'_>) {
        if values.len() > self.0 {
            values.pop_front();
        }
        values.push_back(record.get::<T>(0).clone());
    }

    fn step(&self, values: &mut VecDeque<T>, _: Args<'_>) -> (T, Wake) {
        (values.front().filter(|_| values.len() > self.0).cloned().unwrap_or(T::NULL), None)
    }
}

pub struct First<T>(pub i64, pub PhantomData<T>);

impl<T: Cell> RowFunction for First<T> {
    /// In order of arrival: the values that stay in the window for longer than all before them.
    type State = VecDeque<(Phase, T)>;
    type Output = T;

    fn record(&self, firsts: &mut Self::State, record: Record<'_>) {
        let value: &T = record.get(0);
        if !value.is_null() && firsts.back().is_none_or(|(phase, _)| *phase < record.own_phase) {
            firsts.push_back((record.own_phase, value.clone()));
        }
    }

    fn step(&self, firsts: &mut Self::State, args: Args<'_>) -> (T, Wake) {
        while firsts.pop_front_if(|(phase, _)| *phase + self.0 <= args.phase).is_some() {}
        firsts.front().map_or((T::NULL, None), |(phase, value)| (value.clone(), Some(*phase + self.0)))
    }
}

pub struct Last<T>(pub i64, pub PhantomData<T>);

impl<T: Cell> RowFunction for Last<T> {
    /// The last value to arrive. If that was late: also those before it that outlast all after them.
    type State = (Option<(Phase, T)>, Vec<(Phase, T)>);
    type Output = T;

    fn record(&self, (last, earlier): &mut Self::State, record: Record<'_>) {
        let value: &T = record.get(0);
        if !value.is_null() {
            while earlier.pop_if(|(phase, _)| *phase <= record.own_phase).is_some() {}
            earlier.extend(last.replace((record.own_phase, value.clone())).filter(|old| old.0 > record.own_phase));
        }
    }

    fn step(&self, (last, earlier): &mut Self::State, args: Args<'_>) -> (T, Wake) {
        while last.as_ref().is_some_and(|(phase, _)| *phase + self.0 <= args.phase) {
            *last = earlier.pop();
        }
        last.as_ref().map_or((T::NULL, None), |(phase, value)| (value.clone(), Some(*phase + self.0)))
    }
}

pub struct Collect {
    pub n: i64,
    pub k: usize,
}

impl Collect {
    /// Drops each value after which `k` others have come that stay in the window at least as long.
    fn drop_hidden(&self, values: &mut VecDeque<(Phase, Value)>) {
        let mut longest_stays: BinaryHeap<Reverse<Phase>> = BinaryHeap::new();
        let mut can_show = |phase: Phase| {
            let is_hidden = longest_stays.len() == self.k && longest_stays.peek().is_some_and(|least| least.0 >= phase);
            longest_stays.push(Reverse(phase));
            if longest_stays.len() > self.k {
                longest_stays.pop();
            }
            !is_hidden
        };
        let mut verdicts: Vec<bool> = values.iter().rev().map(|(phase, _)| can_show(*phase)).collect();
        values.retain(|_| verdicts.pop() == Some(true));
    }
}

impl RowFunction for Collect {
    /// In order of arrival.
    type State = VecDeque<(Phase, Value)>;
    type Output = Text;

    fn record(&self, values: &mut Self::State, record: Record<'_>) {
        let value = record.value();
        if value != Value::Null {
            values.push_back((record.own_phase, value));
            // Only now and then, so that the cost for each record does not grow with `k`.
            if values.len().is_multiple_of(2 * self.k + 4) {
                self.drop_hidden(values);
            }
        }
    }

    fn step(&self, values: &mut Self::State, args: Args<'_>) -> (Text, Wake) {
        values.retain(|(phase, _)| *phase + self.n > args.phase);
        let shown = values.range(values.len().saturating_sub(self.k)..);
        let wake = values.iter().map(|(phase, _)| *phase + self.n).min();
        (Some(json_list(shown.map(|(_, value)| value))), wake)
    }
}
