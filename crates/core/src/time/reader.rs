//! One source in one partition, and how long time waits for it.

use super::habits::{Habits, MAX_LAG, Sample};
use super::{IdlenessDetector, PartitionWatermark};
use crate::checkpoint::{Idle, InputTime, SourceOffset};
use crate::data::{Nanos, Offset, Phase, PhaseLength};
use crate::lang::topology::{IdleAfter, Source};

/// For producers whose records overtake each other by a little, before that has been learnt.
const MIN_DISORDER: Nanos = Nanos::from_millis(200);
/// For a record that is on its way to a quiet partition.
const MIN_AGE: Nanos = Nanos::from_secs(1);
/// A minute, and the time that a backlog takes to come through.
const MAX_STALL: Nanos = Nanos::from_secs(61);
/// `grace` is waited for on a quiet partition too, up to this.
const MAX_QUIET_GRACE: Nanos = Nanos::from_secs(10);
/// Tables' rows often bear old times, and must hold nothing up for long.
const MAX_AGE_IN_A_TABLE: Nanos = Nanos::from_millis(500);
/// Old records that keep coming for this long are a stream, and no longer a file that was loaded.
const STREAMS_AFTER: Nanos = Nanos::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WaitCause {
    /// The task has not read all that it has, or does not know whether it has.
    Backlog,
    /// Its source has had no record yet.
    FirstRecord,
    Grace,
    IdleAfter,
    /// Its records come out of order.
    Disorder,
    /// It is usually busy, and has fallen silent.
    Stall,
    /// It is usually quiet. Its records take this long to come.
    Quiet,
    /// Its records are usually old when they come.
    Lag,
}

impl WaitCause {
    pub fn name(self) -> &'static str {
        match self {
            WaitCause::Backlog => "backlog",
            WaitCause::FirstRecord => "first_record",
            WaitCause::Grace => "grace",
            WaitCause::IdleAfter => "idle_after",
            WaitCause::Disorder => "disorder",
            WaitCause::Stall => "stall",
            WaitCause::Quiet => "quiet",
            WaitCause::Lag => "lag",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Wait {
    /// `None` for as long as it takes.
    pub time: Option<Nanos>,
    pub cause: WaitCause,
}

/// All else that decides how long a reader is waited for.
pub struct Situation<'a> {
    pub settings: &'a Source,
    pub length: PhaseLength,
    pub idleness: &'a IdlenessDetector,
    pub position: Offset,
    pub now: Nanos,
    /// When a record of any partition last moved event time, by the clock.
    pub time_moved_at: Nanos,
    /// How far any partition of the group has come.
    pub group_front: Option<Nanos>,
    /// How much longer its source's first record is waited for.
    pub first_record_within: Option<Nanos>,
    pub can_correct: bool,
}

pub struct Reader {
    pub source: usize,
    pub watermark: PartitionWatermark,
    first_offset: Offset,
    /// Records before it have been taken, or are only read for another source, which starts earlier.
    pub next_offset: Offset,
    /// The time of its last record, if that reached an open phase. The next may show it to be a stray.
    pub leap: Option<Nanos>,
    habits: Habits,
    /// By the clock: the last record that had a time, and the last that was ahead of the front.
    last_record_at: Nanos,
    last_advance_at: Nanos,
    /// By the clock: the first record that came while the task kept up.
    first_live_at: Option<Nanos>,
}

impl Reader {
    pub fn new(settings: &Source, length: PhaseLength, stored: SourceOffset) -> Self {
        let SourceOffset { source, first_offset, next_offset, seen, learnt, .. } = stored;
        Self {
            source,
            watermark: PartitionWatermark::new(length, settings.grace, seen),
            first_offset,
            next_offset,
            leap: None,
            habits: Habits::new(learnt),
            last_record_at: Nanos::MIN,
            last_advance_at: Nanos::MIN,
            first_live_at: None,
        }
    }

    pub fn stored(&self, topic: &str, partition: i32) -> SourceOffset {
        let Self { source, first_offset, next_offset, .. } = *self;
        let seen = self.watermark.seen().clone();
        SourceOffset {
            source,
            topic: topic.into(),
            partition,
            first_offset,
            next_offset,
            seen,
            learnt: self.habits.learnt(),
        }
    }

    /// How far it has come, less the disorder that is waited for.
    pub fn shown_watermark(&self, settings: &Source) -> Option<Nanos> {
        let [_, latest] = self.watermark.reached();
        let wait = settings.grace.unwrap_or_else(|| self.habits.wait_for_disorder().max(MIN_DISORDER));
        (latest > Nanos::MIN).then(|| latest.saturating_sub(wait))
    }

    pub fn begin_batch(&self, now: Nanos) -> BatchTimes {
        BatchTimes { sample: Sample::new(now), front_before: self.watermark.front().time(), newest: None }
    }

    /// For each record that has a time.
    #[inline]
    pub fn observe(&mut self, time: Nanos, offset: Offset, batch: &mut BatchTimes) {
        self.watermark.observe(time, offset);
        batch.sample.add(time, self.watermark.front().time());
        batch.newest = batch.newest.max(Some(time));
    }

    pub fn end_batch(&mut self, batch: &BatchTimes, idleness: &IdlenessDetector, now: Nanos) {
        let Some(newest) = batch.newest else { return };
        self.habits.observe(&batch.sample, idleness.read_up_to(), self.watermark.front().is_dense());
        self.last_record_at = now;
        if newest > batch.front_before {
            self.last_advance_at = now;
        }
        if idleness.is_keeping_up(now) {
            self.first_live_at.get_or_insert(now);
        }
    }

    pub fn note_silence(&mut self, idleness: &IdlenessDetector, position: Offset, now: Nanos) {
        if let Some((since, until)) = idleness.silence(self.last_record_at, position, now) {
            self.habits.note_silence(until - since);
        }
    }

    pub fn time(&self, situation: &Situation<'_>) -> (InputTime, Wait) {
        let &Situation { settings, idleness, position, now, .. } = situation;
        let (held_at, wait) = self.hold(situation);
        let held = |wait: Wait| (InputTime::held_at(held_at), wait);
        match settings.idle_after {
            IdleAfter::Never => held(wait),
            IdleAfter::Fixed(idle_after) => match idleness.silence(self.last_record_at, position, now) {
                Some((since, until)) if until - since >= idle_after => {
                    (idle(situation, until, idle_after), Wait { time: Some(idle_after), cause: WaitCause::IdleAfter })
                }
                _ => held(wait),
            },
            IdleAfter::Learnt if situation.first_record_within.is_some() => {
                held(Wait { time: situation.first_record_within, cause: WaitCause::FirstRecord })
            }
            IdleAfter::Learnt => match idleness.silence(self.last_advance_at, position, now) {
                Some((since, until)) if until - since >= self.patience(situation) => self.quiet(situation, until),
                Some((since, until)) if until - since >= STREAMS_AFTER && self.is_busy(situation) => {
                    held(Wait { time: Some(MAX_STALL), cause: WaitCause::Stall })
                }
                _ => held(wait),
            },
        }
    }

    /// The first phase that it keeps open unless it is idle.
    fn hold(&self, &Situation { settings, length, idleness, now, can_correct, .. }: &Situation<'_>) -> (Phase, Wait) {
        let certain = self.watermark.first_open();
        if let Some(grace) = settings.grace {
            return (certain, Wait { time: Some(grace), cause: WaitCause::Grace });
        }
        let disorder = self.habits.wait_for_disorder().max(MIN_DISORDER);
        let behind = |time: Option<Nanos>| match time.filter(|&time| time > Nanos::MIN) {
            Some(time) => certain.max(length.containing(time.min(now).saturating_sub(disorder))),
            None => certain,
        };
        if idleness.is_keeping_up(now) {
            return (
                behind(Some(self.watermark.front().time())),
                Wait { time: Some(disorder), cause: WaitCause::Disorder },
            );
        }
        // A backlog is in no hurry. But to wait for the watermark would keep a minute of records in memory.
        (behind(self.watermark.confirmed().filter(|_| can_correct)), Wait { time: None, cause: WaitCause::Backlog })
    }

    fn is_busy(&self, situation: &Situation<'_>) -> bool {
        let front = self.watermark.front();
        let is_current = self.last_advance_at.max(situation.now - MAX_STALL).saturating_sub(front.time()) <= MAX_LAG;
        let is_stream = self.first_live_at.is_some_and(|first| self.last_advance_at >= first + STREAMS_AFTER);
        !situation.settings.is_table && front.is_dense() && (is_current || is_stream)
    }

    /// How long a silence must be for time to go on without it.
    fn patience(&self, situation: &Situation<'_>) -> Nanos {
        let front = self.watermark.front();
        let now = situation.now;
        let is_ancient =
            situation.group_front.is_some_and(|group| group.min(now).saturating_sub(front.latest()) > MAX_LAG);
        let reached = if front.time() > Nanos::MIN { front.time() } else { front.latest() };
        match situation.settings.grace {
            _ if is_ancient => Nanos::ZERO,
            _ if self.is_busy(situation) => MAX_STALL,
            Some(grace) => grace.clamp(MIN_AGE, MAX_QUIET_GRACE),
            // The clock says better than any silence what may still come.
            None if now.saturating_sub(reached) <= MAX_LAG => Nanos::ZERO,
            None => MIN_AGE,
        }
    }

    /// It has nothing that was sent before `until`, less the time that its records take to come.
    fn quiet(&self, situation: &Situation<'_>, until: Nanos) -> (InputTime, Wait) {
        let max_learnt = if situation.settings.is_table { MAX_AGE_IN_A_TABLE } else { Nanos::MAX };
        let learnt = self.habits.wait_for_age().min(max_learnt);
        let age = learnt.saturating_add(MIN_AGE);
        let cause = if learnt > MIN_AGE { WaitCause::Lag } else { WaitCause::Quiet };
        let limit = Some(situation.length.containing(until.saturating_sub(age)));
        let run_on_after = situation.settings.grace.map_or(MIN_AGE, |grace| grace.clamp(MIN_AGE, MAX_QUIET_GRACE));
        (InputTime { limit, ..idle(situation, until, run_on_after) }, Wait { time: Some(age), cause })
    }
}

fn idle(situation: &Situation<'_>, as_of: Nanos, longest_wait: Nanos) -> InputTime {
    let quiet_for = as_of.saturating_sub(situation.time_moved_at);
    InputTime { idle: Some(Idle { quiet_for, longest_wait }), ..InputTime::default() }
}

/// The times of the batch that a reader is taking.
pub struct BatchTimes {
    sample: Sample,
    front_before: Nanos,
    newest: Option<Nanos>,
}
