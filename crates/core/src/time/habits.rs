//! What a live run learns of one source in one partition: how far out of order its records are, and how old they are
//! when they come.

use crate::data::Nanos;
use serde::{Deserialize, Serialize};

/// What happens within this time is one occasion, like one backlog.
const OCCASION: Nanos = Nanos::from_secs(2);
/// An occasion is remembered for one to two of these.
const PERIOD: Nanos = Nanos::from_secs(300);
/// Records that are further out of order are left to corrections, since waiting for them would delay all output.
const MAX_DISORDER: Nanos = Nanos::from_secs(120);
/// The same for their age. A partition that is further behind the others is not waited for either.
pub const MAX_LAG: Nanos = Nanos::from_secs(900);
/// A silence that is longer than this, and than the wait for their age, ends the habit of old records.
const MAX_PAUSE: Nanos = Nanos::from_secs(61);

/// What has come on several occasions lately. One straggler teaches nothing.
#[derive(Debug, Clone, Default)]
struct Habit {
    /// Of this period and the one before: the greatest values of two occasions, the greater first.
    greatest: [[Nanos; 2]; 2],
    period_began: Option<Nanos>,
    /// The occasion that is going on: when it began, and its greatest value.
    occasion: Option<(Nanos, Nanos)>,
    /// Of the occasions before that one, the latest first.
    recent: [Nanos; 6],
}

impl Habit {
    fn known(value: Nanos) -> Self {
        Self { greatest: [[Nanos::ZERO; 2], [value; 2]], recent: [value; 6], ..Self::default() }
    }

    fn observe(&mut self, value: Nanos, now: Nanos) {
        if let Some((_, last)) = self.occasion.take_if(|(began, _)| now.saturating_sub(*began).abs() >= OCCASION) {
            let [first, second] = self.greatest[0];
            self.greatest[0] = [first.max(last), second.max(first.min(last))];
            self.recent.rotate_right(1);
            self.recent[0] = last;
        }
        let (_, greatest) = self.occasion.get_or_insert((now, value));
        *greatest = value.max(*greatest);
        // Only records end a period, so a partition that is seldom written can show a habit too.
        if now.saturating_sub(*self.period_began.get_or_insert(now)).abs() >= PERIOD {
            self.greatest = [[Nanos::ZERO; 2], self.greatest[0]];
            self.period_began = Some(now);
        }
    }

    fn current(&self) -> Nanos {
        self.occasion.map_or(Nanos::ZERO, |(_, value)| value)
    }

    /// The greatest value that two occasions have reached.
    fn value(&self) -> Nanos {
        let [[a, b], [c, d]] = self.greatest;
        let mut all = [a, b, c, d, self.current()];
        all.sort_unstable();
        all[all.len() - 2]
    }

    /// The greatest value that most of the last seven occasions have reached.
    fn usual_value(&self) -> Nanos {
        let [a, b, c, d, e, f] = self.recent;
        let mut all = [a, b, c, d, e, f, self.current()];
        all.sort_unstable();
        all[all.len() / 2]
    }
}

/// With room for a record that is a little worse than any so far.
fn with_margin(value: Nanos) -> Nanos {
    value.saturating_add(value / 4)
}

/// What is stored of the habits, in milliseconds, so that a restart need not learn them again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Learnt {
    disorder: u32,
    age: u32,
}

/// The worst of one batch of records.
pub struct Sample {
    now: Nanos,
    disorder: Nanos,
    oldest: Nanos,
}

impl Sample {
    pub fn new(now: Nanos) -> Self {
        Self { now, disorder: Nanos::ZERO, oldest: Nanos::MAX }
    }

    /// `front` is the partition's. Where that is ahead of the clock, the clock is what a record is behind.
    #[inline]
    pub fn add(&mut self, time: Nanos, front: Nanos) {
        let disorder = front.min(self.now).saturating_sub(time);
        if disorder <= MAX_DISORDER {
            self.disorder = self.disorder.max(disorder);
            self.oldest = self.oldest.min(time);
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct Habits {
    disorder: Habit,
    age: Habit,
    /// Whether the partition's records follow each other closely in event time.
    is_dense: bool,
}

impl Habits {
    pub fn new(Learnt { disorder, age }: Learnt) -> Self {
        let [disorder, age] = [disorder, age].map(|millis| Habit::known(Nanos::from_millis(millis.into())));
        Self { disorder, age, is_dense: false }
    }

    pub fn learnt(&self) -> Learnt {
        let [disorder, age] = [self.disorder.value(), self.age()].map(|value| value.as_millis() as u32);
        Learnt { disorder, age }
    }

    /// `absent_at` is a time at which the partition did not have these records yet. Unlike the time of reading them,
    /// it does not blame the producer for this task's own delays.
    pub fn observe(&mut self, sample: &Sample, absent_at: Option<Nanos>, is_dense: bool) {
        self.is_dense = is_dense;
        self.disorder.observe(sample.disorder, sample.now);
        if let Some(age) = absent_at.map(|at| at.saturating_sub(sample.oldest)).filter(|&age| age <= MAX_LAG) {
            self.age.observe(age.max(Nanos::ZERO), sample.now);
        }
    }

    /// How far behind the partition's front to stay.
    pub fn wait_for_disorder(&self) -> Nanos {
        with_margin(self.disorder.value())
    }

    /// How far behind the clock to stay.
    pub fn wait_for_age(&self) -> Nanos {
        with_margin(self.age())
    }

    /// A few old records in a quiet partition are no lag.
    fn age(&self) -> Nanos {
        if self.is_dense { self.age.value() } else { self.age.usual_value() }
    }

    /// A producer that has stopped must not delay all output for good.
    pub fn note_silence(&mut self, silence: Nanos) {
        let wait = self.wait_for_age();
        if wait > OCCASION && silence > wait.max(MAX_PAUSE) {
            self.age = Habit::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pair is the second on the clock, and a value in seconds.
    fn value(observed: impl IntoIterator<Item = (i64, i64)>) -> i64 {
        let mut habit = Habit::default();
        for (now, value) in observed {
            habit.observe(Nanos::from_secs(value), Nanos::from_secs(now));
        }
        habit.value().as_millis() / 1000
    }

    #[test]
    fn a_habit_takes_two_occasions() {
        assert_eq!(value([(0, 30), (1, 40), (5, 0)]), 0);
        assert_eq!(value([(0, 30), (1, 40), (5, 20)]), 20);
        assert_eq!(value([(0, 30), (5, 20), (10, 50)]), 30);
    }

    #[test]
    fn it_is_forgotten_after_five_to_ten_minutes_of_better_records() {
        let until = |end: i64| value([(0, 30), (5, 30)].into_iter().chain((6..end).map(|now| (now, 1))));
        assert_eq!([until(599), until(602)], [30, 1]);
    }
}
