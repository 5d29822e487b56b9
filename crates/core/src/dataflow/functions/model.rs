//! The model that a node shares with its successors, and the three views of it: its value, `sent` and `trend`.

use crate::data::{Cell, Phase, PhaseLength, Truth, finite};
use crate::dataflow::operators::{Args, RowFunction, Wake};
use crate::lang::topology::{Model, Tolerance};
use serde::{Deserialize, Serialize};

/// The last send, unless it was null.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Send {
    value: f64,
    phase: Phase,
    /// Per phase.
    rate: f64,
}

struct Outcome {
    seen: f64,
    is_sent: bool,
    rate: f64,
    wake: Wake,
}

fn correct(model: Model, last: &mut Option<Send>, args: Args<'_>) -> Outcome {
    let phase = args.phase;
    let result = args.number(0);
    let outcome =
        |seen, is_sent, rate: f64| Outcome { seen, is_sent, rate, wake: (rate.abs() > 0.0).then_some(phase + 1) };
    let (Some(send), Some(result)) = (*last, result) else {
        let is_sent = last.is_some() != result.is_some();
        *last = result.map(|value| Send { value, phase, rate: 0.0 });
        return outcome(result.unwrap_or(f64::NULL), is_sent, result.map_or(f64::NULL, |_| 0.0));
    };
    let elapsed = (phase - send.phase) as f64;
    let predicted = finite(send.value + send.rate * elapsed);
    let tolerance = match model.tolerance {
        Tolerance::Absolute(amount) => amount,
        Tolerance::Relative(share) => share * predicted.abs(),
    };
    if (result - predicted).abs() <= tolerance {
        return outcome(predicted, false, send.rate);
    }
    let rate = if model.is_linear { (result - send.value) / elapsed } else { 0.0 };
    *last = Some(Send { value: result, phase, rate });
    outcome(result, true, rate)
}

pub struct Seen(pub Model);

impl RowFunction for Seen {
    type State = Option<Send>;
    type Output = f64;

    fn step(&self, last: &mut Option<Send>, args: Args<'_>) -> (f64, Wake) {
        let outcome = correct(self.0, last, args);
        (outcome.seen, outcome.wake)
    }
}

pub struct Sent(pub Model);

impl RowFunction for Sent {
    type State = Option<Send>;
    type Output = Truth;

    fn step(&self, last: &mut Option<Send>, args: Args<'_>) -> (Truth, Wake) {
        let Outcome { is_sent, wake, .. } = correct(self.0, last, args);
        (is_sent.into(), wake.or(is_sent.then_some(args.phase + 1)))
    }
}

pub struct Trend(pub Model, pub PhaseLength);

impl RowFunction for Trend {
    type State = Option<Send>;
    type Output = f64;

    fn step(&self, last: &mut Option<Send>, args: Args<'_>) -> (f64, Wake) {
        let outcome = correct(self.0, last, args);
        (finite(outcome.rate / self.1.seconds()), outcome.wake)
    }
}
