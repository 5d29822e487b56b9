//! Exact running sums, and the statistics that follow from them. Windows and groups share them.

use crate::data::{Cell, amount};
use crate::dataflow::exact::Exact;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub trait Summary: Default + Clone + Serialize + DeserializeOwned + Send + 'static {
    /// A negative `times` takes the value back.
    fn add(&mut self, x: f64, times: i64);
    /// Adds, or takes back, all that was added to `part`.
    fn merge(&mut self, part: &Self, times: i64);
    /// Null if it is empty.
    fn value(&self) -> f64;

    /// For one that was read from format 1.
    fn upgraded(self) -> Self {
        self
    }
}

/// Of amounts as they are written, and of other numbers as they are.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Sum {
    count: i64,
    millionths: Exact,
}

impl Summary for Sum {
    fn add(&mut self, x: f64, times: i64) {
        self.count += times;
        self.millionths += &Exact::millionths_of(x) * times;
    }

    fn merge(&mut self, part: &Self, times: i64) {
        self.count += part.count * times;
        self.millionths += &part.millionths * times;
    }

    fn value(&self) -> f64 {
        if self.count == 0 { f64::NULL } else { self.millionths.over(&amount::MILLION.into()) }
    }

    /// There it was a `Total`.
    fn upgraded(self) -> Self {
        Self { millionths: self.millionths.in_millionths(), ..self }
    }
}

/// So that it agrees with the sum.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Average(Sum);

impl Summary for Average {
    fn add(&mut self, x: f64, times: i64) {
        self.0.add(x, times);
    }

    fn merge(&mut self, part: &Self, times: i64) {
        self.0.merge(&part.0, times);
    }

    fn value(&self) -> f64 {
        self.0.millionths.over(&(&Exact::from(self.0.count) * amount::MILLION))
    }

    fn upgraded(self) -> Self {
        Self(self.0.upgraded())
    }
}

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Total {
    pub count: i64,
    pub sum: Exact,
}

impl Summary for Total {
    fn add(&mut self, x: f64, times: i64) {
        self.count += times;
        self.sum += &Exact::from(x) * times;
    }

    fn merge(&mut self, part: &Self, times: i64) {
        self.count += part.count * times;
        self.sum += &part.sum * times;
    }

    fn value(&self) -> f64 {
        if self.count == 0 { f64::NULL } else { self.sum.to_f64() }
    }
}

impl Total {
    pub fn mean(&self) -> f64 {
        self.sum.over(&self.count.into())
    }
}

#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Mean(Total);

impl Summary for Mean {
    fn add(&mut self, x: f64, times: i64) {
        self.0.add(x, times);
    }

    fn merge(&mut self, part: &Self, times: i64) {
        self.0.merge(&part.0, times);
    }

    fn value(&self) -> f64 {
        self.0.mean()
    }
}

/// Of the population.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Deviation {
    pub total: Total,
    pub squares: Exact,
}

impl Deviation {
    /// The variance times the square of the count.
    pub fn spread(&self) -> Exact {
        &self.squares * self.total.count - &self.total.sum * &self.total.sum
    }
}

impl Summary for Deviation {
    fn add(&mut self, x: f64, times: i64) {
        let exact = Exact::from(x);
        self.squares += &(&exact * times) * &exact;
        self.total.add(x, times);
    }

    fn merge(&mut self, part: &Self, times: i64) {
        self.squares += &part.squares * times;
        self.total.merge(&part.total, times);
    }

    fn value(&self) -> f64 {
        self.spread().over(&(&Exact::from(self.total.count) * self.total.count)).sqrt()
    }
}
