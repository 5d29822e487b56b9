//! What a function of time must provide, and what it is given. `per_row.rs` runs it.

use crate::checkpoint::{Corrupt, FIRST_VERSION, Reader, StateVersion, unknown_version};
use crate::data::{Array, Cell, Phase, Truth, Value};
use crate::dataflow::column::Input;
use crate::dataflow::records::Fate;
use crate::dataflow::slots::Slot;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The next phase in which the value could change although the arguments do not.
pub type Wake = Option<Phase>;

pub trait RowFunction: Send + 'static {
    /// Part of the stored format. The default is the state of a row about to be born.
    type State: Default + Serialize + DeserializeOwned + Send;
    type Output: Cell;

    /// Raise it when `State` changes, and read the earlier ones in `read_other_version`.
    const STATE_VERSION: StateVersion = FIRST_VERSION;

    fn read_other_version(&self, version: StateVersion, _stored: &mut Reader<'_>) -> Result<Self::State, Corrupt> {
        Err(unknown_version(version))
    }

    /// For a function over records: takes one. A step follows in that phase.
    fn record(&self, _state: &mut Self::State, _record: Record<'_>) {}

    /// For a function over records: its value for the record that it has just taken.
    #[inline]
    fn running(&self, state: &mut Self::State, phase: Phase) -> Self::Output {
        self.step(state, Args::none(phase)).0
    }

    /// For a function over records: empties its window.
    fn clear(&self, state: &mut Self::State) {
        *state = Self::State::default();
    }

    /// Called at birth, when an argument changes, and at the wake. In between, the arguments were as last seen.
    fn step(&self, state: &mut Self::State, args: Args<'_>) -> (Self::Output, Wake);

    /// Prefetches what `record` will soon read through the state's pointers.
    #[inline]
    fn prefetch_for_record(&self, _state: &Self::State, _record: Record<'_>) {}

    /// The same for `step`.
    #[inline]
    fn prefetch_for_step(&self, _state: &Self::State, _phase: Phase) {}

    /// For a state that is mostly a long queue, of which each step changes only the ends: a copy without that queue.
    /// A snapshot then need not copy the queue at once, but only as `copy_queue` says.
    fn copy_without_queue(&self, _state: &Self::State) -> Option<Self::State> {
        None
    }

    /// Adds to such a copy, made after the phase `copied_at`, the entries of that time which a step in `phase` may drop.
    fn copy_queue(&self, _state: &Self::State, _copy: &mut Self::State, _copied_at: Phase, _phase: Phase) {}

    /// For a restored state that holds something twice, and whose steps rely on the two agreeing.
    fn is_sound(&self, _state: &Self::State) -> bool {
        true
    }
}

/// One record's arguments.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    /// The phase in which it arrives.
    pub phase: Phase,
    /// The phase by which it enters and leaves windows of time. For a late record that is an earlier one.
    pub own_phase: Phase,
    pub source: usize,
    pub fate: Fate,
    /// Those arguments that are computed for the records of its source.
    pub(super) args: &'a [Array],
    pub(super) index: usize,
}

impl<'a> Record<'a> {
    #[inline]
    pub fn get<T: Cell>(&self, argument: usize) -> &'a T {
        &self.args[argument].cells()[self.index]
    }

    /// Its first argument.
    #[inline]
    pub fn value(&self) -> Value {
        self.args[0].value(self.index)
    }

    /// Its first argument, unless that is null.
    #[inline]
    pub fn number(&self) -> Option<f64> {
        Some(*self.get::<f64>(0)).filter(|x| !x.is_null())
    }

    /// Null counts as false.
    #[inline]
    pub fn holds(&self, argument: usize) -> bool {
        self.get::<Truth>(argument).is_true()
    }

    /// As if it had come in another phase, and in time.
    #[inline]
    pub fn in_phase(self, phase: Phase) -> Self {
        Self { phase, own_phase: phase, ..self }
    }

    /// As if it belonged to another phase.
    #[inline]
    pub fn belonging_to(self, own_phase: Phase) -> Self {
        Self { own_phase, ..self }
    }
}

/// One row's arguments in one phase.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    pub(super) inputs: &'a [Input<'a>],
    pub(super) slot: Slot,
    pub phase: Phase,
}

impl Args<'_> {
    /// For a function over records, which reads no column.
    #[inline]
    pub fn none(phase: Phase) -> Self {
        Self { inputs: &[], slot: Slot::NULL, phase }
    }

    #[inline]
    pub fn get<T: Cell>(&self, index: usize) -> T {
        self.inputs[index].get(self.slot)
    }

    #[inline]
    pub fn number(&self, index: usize) -> Option<f64> {
        Some(self.get::<f64>(index)).filter(|x| !x.is_null())
    }

    /// Null counts as false.
    #[inline]
    pub fn holds(&self, index: usize) -> bool {
        self.get::<Truth>(index).is_true()
    }
}
