//! Functions that pick a key's records by their position: `before`, `first`, `last` and `collect`.

use crate::data::{Cell, Phase, Text, Value};
use crate::dataflow::operators::{Args, Record, RowFunction, Wake};
use crate::format::json_list;
use std::collections::VecDeque;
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
    /// The first value of each phase that had any.
    type State = VecDeque<(Phase, T)>;
    type Output = T;

    fn record(&self, firsts: &mut Self::State, record: Record<'_>) {
        let value: &T = record.get(0);
        if !value.is_null() && firsts.back().is_none_or(|(phase, _)| *phase != record.phase) {
            firsts.push_back((record.phase, value.clone()));
        }
    }

    fn step(&self, firsts: &mut Self::State, args: Args<'_>) -> (T, Wake) {
        while firsts.pop_front_if(|(phase, _)| *phase + self.0 <= args.phase).is_some() {}
        firsts.front().map_or((T::NULL, None), |(phase, value)| (value.clone(), Some(*phase + self.0)))
    }
}

pub struct Last<T>(pub i64, pub PhantomData<T>);

impl<T: Cell> RowFunction for Last<T> {
    type State = Option<(Phase, T)>;
    type Output = T;

    fn record(&self, last: &mut Self::State, record: Record<'_>) {
        let value: &T = record.get(0);
        if !value.is_null() {
            *last = Some((record.phase, value.clone()));
        }
    }

    fn step(&self, last: &mut Self::State, args: Args<'_>) -> (T, Wake) {
        last.take_if(|(phase, _)| *phase + self.0 <= args.phase);
        last.as_ref().map_or((T::NULL, None), |(phase, value)| (value.clone(), Some(*phase + self.0)))
    }
}

pub struct Collect {
    pub n: i64,
    pub k: usize,
}

impl RowFunction for Collect {
    type State = VecDeque<(Phase, Value)>;
    type Output = Text;

    fn record(&self, newest: &mut Self::State, record: Record<'_>) {
        let value = record.value();
        if value != Value::Null {
            if newest.len() >= self.k {
                newest.pop_front();
            }
            newest.push_back((record.phase, value));
        }
    }

    fn step(&self, newest: &mut Self::State, args: Args<'_>) -> (Text, Wake) {
        while newest.pop_front_if(|(phase, _)| *phase + self.n <= args.phase).is_some() {}
        (Some(json_list(newest.iter().map(|(_, value)| value))), newest.front().map(|(phase, _)| *phase + self.n))
    }
}
