//! Functions of when conditions were true. Each takes null as false, and never gives it.

use crate::data::{Phase, Truth};
use crate::dataflow::operators::{Args, RowFunction, Wake};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;

/// `rose` and `fell`.
pub struct Turned {
    pub to: bool,
}

impl RowFunction for Turned {
    type State = bool;
    type Output = Truth;

    fn step(&self, was: &mut bool, args: Args<'_>) -> (Truth, Wake) {
        let is = args.holds(0);
        let turned = std::mem::replace(was, is) != is && is == self.to;
        (turned.into(), turned.then_some(args.phase + 1))
    }
}

pub struct Held(pub i64);

impl RowFunction for Held {
    type State = Option<Phase>;
    type Output = Truth;

    fn step(&self, since: &mut Option<Phase>, args: Args<'_>) -> (Truth, Wake) {
        *since = args.holds(0).then(|| since.unwrap_or(args.phase));
        let due = since.map(|since| since + self.0);
        (due.is_some_and(|due| due <= args.phase).into(), due.filter(|&due| due > args.phase))
    }
}

/// When a condition was last true, before the phase in hand.
#[derive(Default, Serialize, Deserialize)]
pub struct LastTrue {
    is_true: bool,
    before: Option<Phase>,
}

impl LastTrue {
    fn update(&mut self, is_true: bool, phase: Phase) -> Option<Phase> {
        if std::mem::replace(&mut self.is_true, is_true) {
            self.before = Some(phase - 1);
        }
        self.before
    }
}

pub struct Within(pub i64);

impl RowFunction for Within {
    type State = LastTrue;
    type Output = Truth;

    fn step(&self, last: &mut LastTrue, args: Args<'_>) -> (Truth, Wake) {
        let is_true = args.holds(0);
        let ends =
            last.update(is_true, args.phase).map(|last| last + self.0).filter(|&ends| ends > args.phase && !is_true);
        ((is_true || ends.is_some()).into(), ends)
    }
}

pub struct FollowedBy(pub i64);

impl RowFunction for FollowedBy {
    type State = LastTrue;
    type Output = Truth;

    fn step(&self, last: &mut LastTrue, args: Args<'_>) -> (Truth, Wake) {
        let first = args.holds(0);
        let second = args.holds(1);
        let ends = last.update(first, args.phase).map(|last| last + self.0 + 1).filter(|&ends| ends > args.phase);
        let wake = if first { ends.is_none().then_some(args.phase + 1) } else { ends };
        ((second && ends.is_some()).into(), wake.filter(|_| second))
    }
}

pub struct NotFollowedBy(pub i64);

#[derive(Default, Serialize, Deserialize)]
pub struct Unanswered {
    is_asking: bool,
    is_overdue: bool,
    /// The phases in which `is_overdue` will flip, unless an answer comes first.
    flips: VecDeque<Phase>,
}

impl RowFunction for NotFollowedBy {
    type State = Unanswered;
    type Output = Truth;

    fn step(&self, state: &mut Unanswered, args: Args<'_>) -> (Truth, Wake) {
        if args.holds(1) {
            *state = Unanswered::default();
        } else if std::mem::replace(&mut state.is_asking, args.holds(0)) != args.holds(0) {
            state.flips.push_back(args.phase + self.0);
        }
        state.is_overdue ^= state.flips.pop_front_if(|flip| *flip <= args.phase).is_some();
        (state.is_overdue.into(), state.flips.front().copied())
    }
}

pub struct Latch;

impl RowFunction for Latch {
    type State = bool;
    type Output = Truth;

    fn step(&self, is_set: &mut bool, args: Args<'_>) -> (Truth, Wake) {
        *is_set = args.holds(0) || (*is_set && !args.holds(1));
        ((*is_set).into(), None)
    }
}
