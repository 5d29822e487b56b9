//! State machines that are written as straight-line procedures.
//!
//! A protocol reads best as one step after another, so each procedure is an `async fn`, and the compiler makes the
//! state machine. There is no async runtime: a procedure can wait only on its `Port`, and goes on only in `poll`.
//!
//! A driver calls `poll` in a loop. It carries out each effect, and answers the effect's `Reply` before it polls again.
//! While the machine sleeps, the driver passes it events with `handle`.

use super::{CancelToken, POLL_EVERY, RunError};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

/// What a driver must do next.
pub enum Step<Effect, T> {
    Effect(Effect),
    /// Poll again after this long, or sooner if there is an event.
    Sleep(Duration),
    /// The machine must not be polled again.
    Done(T),
}

/// Where a driver puts the result of an effect.
pub struct Reply<T>(Rc<Cell<Option<T>>>);

impl<T> Reply<T> {
    pub fn send(self, value: T) {
        self.0.set(Some(value));
    }
}

/// What passes between a machine and its procedure.
struct Mailboxes<Effect, Event> {
    now: Instant,
    effects: VecDeque<Effect>,
    events: Vec<Event>,
    /// Comes after the effects.
    sleep: Option<Duration>,
}

pub struct Machine<Effect, Event, T> {
    procedure: Pin<Box<dyn Future<Output = T>>>,
    port: Port<Effect, Event>,
    result: Option<T>,
}

impl<Effect: 'static, Event: 'static, T> Machine<Effect, Event, T> {
    pub(super) fn new(now: Instant, procedure: impl AsyncFnOnce(Port<Effect, Event>) -> T + 'static) -> Self {
        let mailboxes =
            Rc::new(RefCell::new(Mailboxes { now, effects: VecDeque::new(), events: Vec::new(), sleep: None }));
        let procedure = Box::pin(procedure(Port(mailboxes.clone())));
        Self { procedure, port: Port(mailboxes), result: None }
    }

    pub fn handle(&mut self, event: Event) {
        self.port.0.borrow_mut().events.push(event);
    }

    pub fn poll(&mut self, now: Instant) -> Step<Effect, T> {
        self.port.0.borrow_mut().now = now;
        loop {
            if let Some(step) = self.pending_step() {
                return step;
            }
            if let Poll::Ready(result) = self.procedure.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                self.result = Some(result);
            }
        }
    }

    fn pending_step(&mut self) -> Option<Step<Effect, T>> {
        let mailboxes = &mut *self.port.0.borrow_mut();
        let effect = mailboxes.effects.pop_front().map(Step::Effect);
        effect.or_else(|| mailboxes.sleep.take().map(Step::Sleep)).or_else(|| self.result.take().map(Step::Done))
    }
}

/// A procedure's only way to the world.
pub(super) struct Port<Effect, Event = Infallible>(Rc<RefCell<Mailboxes<Effect, Event>>>);

impl<Effect, Event> Port<Effect, Event> {
    /// The time of the current `poll`.
    pub fn now(&self) -> Instant {
        self.0.borrow().now
    }

    pub fn since(&self, earlier: Instant) -> Duration {
        self.now().saturating_duration_since(earlier)
    }

    /// Asks for an effect that has no result. Effects are carried out in the order in which they are asked for.
    pub fn emit(&self, effect: impl Into<Effect>) {
        self.0.borrow_mut().effects.push_back(effect.into());
    }

    /// Asks for an effect, and goes on with its result.
    pub async fn ask<T, Request: Into<Effect>>(&self, request: impl FnOnce(Reply<T>) -> Request) -> T {
        let slot = Rc::new(Cell::new(None));
        self.emit(request(Reply(slot.clone())));
        return_to_driver().await;
        slot.take().expect("a driver answers each effect before it polls again")
    }

    /// Waits until there may be an event, or for `time` at most.
    pub async fn wait(&self, time: Duration) {
        self.0.borrow_mut().sleep = Some(time);
        return_to_driver().await;
    }

    /// The events since the last call, oldest first.
    pub fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.0.borrow_mut().events)
    }

    /// Waits for all of `time`, and fails as soon as `stop` is cancelled.
    pub async fn sleep(&self, time: Duration, stop: &CancelToken) -> Result<(), RunError> {
        let began = self.now();
        loop {
            self.wait(time.min(POLL_EVERY)).await;
            stop.check()?;
            if self.since(began) >= time {
                return Ok(());
            }
        }
    }
}

/// Suspends the procedure until the driver has taken all that it has asked for.
async fn return_to_driver() {
    let mut is_back = false;
    std::future::poll_fn(|_| if std::mem::replace(&mut is_back, true) { Poll::Ready(()) } else { Poll::Pending }).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    enum Effect {
        Say(&'static str),
        Double(u32, Reply<u32>),
    }

    #[test]
    fn effects_come_in_order_and_before_the_sleep_or_the_end_that_follows_them() {
        let start = Instant::now();
        let mut machine = Machine::new(start, async move |port: Port<Effect, u32>| {
            port.emit(Effect::Say("first"));
            let doubled = port.ask(|reply| Effect::Double(4, reply)).await;
            port.emit(Effect::Say("second"));
            port.wait(Duration::from_secs(9)).await;
            port.emit(Effect::Say("last"));
            (doubled, port.take_events(), port.since(start))
        });
        let mut now = start;
        let mut steps = Vec::new();
        let result = loop {
            match machine.poll(now) {
                Step::Effect(Effect::Say(word)) => steps.push(word),
                Step::Effect(Effect::Double(number, reply)) => reply.send(2 * number),
                Step::Sleep(time) => {
                    steps.push("sleep");
                    now += time / 3;
                    machine.handle(7);
                }
                Step::Done(result) => break result,
            }
        };
        assert_eq!(steps, ["first", "second", "sleep", "last"]);
        assert_eq!(result, (8, vec![7], Duration::from_secs(3)));
    }
}
