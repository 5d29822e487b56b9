//! One stage on one task: the records that wait for their phases, and the graph that runs them.

use super::checkpoint::MUCH_OUTPUT;
use super::correction::{Difference, Rerun};
use crate::checkpoint::{Corrupt, Section, Sections};
use crate::data::{BatchSlice, Phase};
use crate::dataflow::{Engine, Event, Execution, Exported, MAX_IN_FLIGHT, Origin, SavedState, Saving, SinkBatch, View};
use crate::plan::{Op, Plan};
use crate::time::{OPEN_RECORDS_BUDGET, OpenPhases, Timeline};
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

/// Phases are closed this far ahead of the oldest in the graph, at most. A marker can enter only after them.
const MAX_AHEAD: i64 = 2 * MAX_IN_FLIGHT as i64;

/// Each phase that overlaps another takes a copy of the columns. So large levels have fewer phases in the graph at once.
const MAX_OVERLAPPING_ROWS: usize = 400_000;

/// What has left the graph between two markers.
#[derive(Default)]
pub struct StageOutput {
    pub written: Vec<SinkBatch>,
    pub exported: Vec<Exported>,
    pub views: Vec<Arc<View>>,
    rows: usize,
    /// If the second marker asked for it.
    pub state: SavedState,
}

pub struct StageRun {
    plan: Arc<Plan>,
    execution: Execution,
    emit_from: Phase,
    pub open: OpenPhases,
    pub engine: Engine,
    /// The first phase that has not been given to the engine.
    pub frontier: Phase,
    /// The first phase that is not closed, as of the last `advance`.
    pub closed_to: Phase,
    /// An earlier layout has written the output of the phases before this one. Only a correction adds to that.
    pub written_to: Phase,
    /// The first with records that it has run.
    pub first_phase: Option<Phase>,
    /// The frontiers at which to take a view.
    wanted_views: BTreeSet<Phase>,
    ahead: i64,
    unmarked: StageOutput,
    /// For each marker that has left this graph, and not yet all others.
    pub marked: VecDeque<StageOutput>,
    /// In a correction. It takes all that the sinks write.
    rerun: Option<Box<Rerun>>,
}

impl StageRun {
    pub fn new(plan: &Arc<Plan>, execution: Execution, emit_from: Phase) -> Self {
        Self {
            open: OpenPhases::default(),
            engine: Engine::new(plan, execution.clone(), emit_from),
            plan: plan.clone(),
            execution,
            emit_from,
            frontier: Phase::MIN,
            closed_to: Phase::MIN,
            written_to: Phase::MIN,
            first_phase: None,
            wanted_views: BTreeSet::new(),
            ahead: 1,
            unmarked: StageOutput::default(),
            marked: VecDeque::new(),
            rerun: None,
        }
    }

    /// Gives it a new engine, with this state as of its frontier. The other arguments are those of `Engine::restore`.
    pub fn load(
        &mut self,
        sections: Sections<'_>,
        slices: Vec<BatchSlice>,
        timeline: &Timeline,
        origin: Origin<'_>,
    ) -> Result<Vec<Exported>, Corrupt> {
        if self.frontier == Phase::MIN {
            return Ok(Vec::new());
        }
        let gap = timeline.gap_from(self.frontier - 1, self.frontier, self.plan.topology.phase);
        self.engine = Engine::new(&self.plan, self.execution.clone(), self.emit_from);
        let exported =
            self.engine.restore(gap.as_ref().map_or(self.frontier, |gap| gap.start) - 1, sections, slices, origin)?;
        if gap.is_some() {
            self.engine.skip_to(self.frontier);
        }
        Ok(exported)
    }

    /// The first phase whose output the sinks have not been given. In a correction, and as a layout begins, that is
    /// ahead of `frontier`.
    pub fn published_frontier(&self) -> Phase {
        self.rerun_end().unwrap_or(self.frontier).max(self.written_to)
    }

    pub fn rerun_end(&self) -> Option<Phase> {
        self.rerun.as_ref().map(|rerun| rerun.end)
    }

    /// It is about to run the phases up to `end` again. Its open phases and `timeline` are still as they were then.
    pub fn begin_rerun(&mut self, end: Phase, timeline: &Timeline) -> Result<(), Corrupt> {
        let has_sinks = self.plan.vertices.iter().flatten().any(|&id| matches!(self.plan.columns[id].op, Op::Sink(_)));
        let mut rerun = Rerun::alone(end.max(self.frontier));
        if has_sinks && self.frontier < end {
            let mut old = StageRun::new(&self.plan, self.execution.clone(), self.emit_from);
            old.frontier = self.frontier;
            old.open = self.open.clone();
            old.load(Sections::of(&self.save()), Vec::new(), timeline, Origin::Snapshot)?;
            rerun = Rerun::beside(old, &self.plan, timeline.clone(), end);
        }
        self.rerun = Some(Box::new(rerun));
        Ok(())
    }

    /// Once it has been given every phase of the rerun.
    pub fn end_rerun(&mut self) -> Option<Difference> {
        while self.engine.load().oldest.is_some() {
            self.engine.finish_oldest();
        }
        self.collect();
        self.rerun.take()?.finish(&self.engine)
    }

    /// Takes over what is not restored from the stage that it replaces.
    pub fn succeed(&mut self, earlier: StageRun) {
        self.engine.take_counts_of(&earlier.engine);
        self.first_phase = earlier.first_phase;
        self.wanted_views = earlier.wanted_views;
    }

    /// Whether anything is in its graph, or has left it and waits for a marker.
    pub fn is_busy(&self) -> bool {
        self.engine.load().is_busy || self.output_rows() > 0
    }

    /// It has nothing to do in any phase before this one.
    pub fn next_work(&self) -> Phase {
        match self.is_busy() || !self.wanted_views.is_empty() {
            true => Phase::MIN,
            false => self.open.first().into_iter().chain(self.engine.load().next_timer).min().unwrap_or(Phase::MAX),
        }
    }

    /// Rows that wait for a marker.
    pub fn output_rows(&self) -> usize {
        self.unmarked.rows
    }

    pub fn has_unmarked_sink_records(&self) -> bool {
        !self.unmarked.written.is_empty()
    }

    pub fn has_unmarked_view(&self) -> bool {
        !self.unmarked.views.is_empty()
    }

    /// Takes a view when the frontier is there, which it must not have passed.
    pub fn look_at(&mut self, frontier: Phase) {
        const MAX_WANTED: usize = 16;
        if frontier == self.frontier {
            self.engine.look();
        } else if self.wanted_views.insert(frontier) && self.wanted_views.len() > MAX_WANTED {
            self.wanted_views.pop_last();
        }
    }

    /// For a stage whose commits are all taken.
    pub fn view_now(&mut self) -> Arc<View> {
        self.engine.look();
        loop {
            self.engine.finish_oldest();
            self.collect();
            if let Some(view) = self.unmarked.views.pop() {
                return view;
            }
        }
    }

    /// Gives the engine some of the phases before `target`. False if it has no room, or there are none.
    pub fn feed(&mut self, target: Phase, timeline: &Timeline) -> bool {
        self.open.defer_to_start(timeline.start, target);
        let load = self.engine.load();
        let gap = timeline.gap_from(self.frontier, self.closed_to, self.plan.topology.phase);
        let target = match gap {
            Some(gap) if gap.start <= self.frontier => {
                return load.oldest.is_none() && self.skip_to(target.min(gap.end));
            }
            Some(gap) => target.min(gap.start),
            None => target,
        };
        let target = self.wanted_views.first().map_or(target, |&wanted| wanted.min(target));
        let next_work = load.oldest.or([self.open.first(), load.next_timer].into_iter().flatten().min());
        let overlapping_rows = if self.execution.pool.is_some() { load.rows.max(1) } else { 1 };
        let ahead = self.ahead.min((MAX_OVERLAPPING_ROWS / overlapping_rows).max(1) as i64);
        let mut limit = next_work.map_or(target, |phase| target.min(phase.saturating_add(ahead)));
        // A marker sent before any phase has closed lies at the very start of time, which is no place to go on from.
        if limit <= self.frontier || load.oldest == Some(Phase::MIN) || load.waiting_records >= OPEN_RECORDS_BUDGET {
            return false;
        }
        let mut waiting = load.waiting_records;
        while let Some((phase, slices)) = self.open.take_before(limit) {
            waiting += slices.iter().map(|slice| slice.rows.len()).sum::<usize>();
            self.first_phase.get_or_insert(phase);
            self.engine.close(phase, slices);
            if waiting >= OPEN_RECORDS_BUDGET {
                limit = phase + 1;
            }
        }
        self.engine.close(limit - 1, Vec::new());
        self.frontier = limit;
        if self.wanted_views.remove(&limit) {
            self.engine.look();
        }
        self.ahead = MAX_AHEAD.min(self.ahead + 1);
        true
    }

    /// Passes over phases of a gap. False if there are none before `target`.
    fn skip_to(&mut self, target: Phase) -> bool {
        if target <= self.frontier {
            return false;
        }
        self.engine.skip_to(target);
        self.frontier = target;
        if self.wanted_views.contains(&target) {
            self.engine.look();
        }
        self.wanted_views.retain(|&wanted| wanted > target);
        true
    }

    fn next_event(&mut self) -> Option<Event> {
        loop {
            match (self.engine.next_event()?, &mut self.rerun) {
                (Event::Written(batches), Some(rerun)) => rerun.take(batches),
                (Event::Written(batches), None) if batches.iter().all(|batch| batch.phase < self.written_to) => {}
                (event, _) => return Some(event),
            }
        }
    }

    pub fn collect(&mut self) {
        while let Some(event) = self.next_event() {
            let rows = match event {
                Event::Written(batches) => {
                    let rows = batches.iter().map(|batch| batch.rows.len()).sum();
                    self.unmarked.written.extend(batches);
                    rows
                }
                Event::Exported(edges) => {
                    let rows = edges.iter().map(|edge| edge.keys.len()).sum();
                    self.unmarked.exported.extend(edges);
                    rows
                }
                Event::View(view) => {
                    self.unmarked.views.push(view.into());
                    0
                }
                Event::Marker(state) => {
                    self.marked.push_back(StageOutput { state, ..std::mem::take(&mut self.unmarked) });
                    0
                }
            };
            self.unmarked.rows += rows;
            // Few phases at a time while they give much, or one transaction could outgrow its timeout.
            self.ahead = self.ahead.min((MUCH_OUTPUT / rows.max(1)).max(1) as i64);
        }
    }

    /// Runs the phases before `target`, and gives `output` all that leaves the graph.
    pub fn catch_up(&mut self, target: Phase, timeline: &Timeline, mut output: impl FnMut(Event)) {
        // In this order, since a helper could otherwise make room just after `feed` has found none.
        while self.engine.load().is_busy | self.feed(target, timeline) {
            self.engine.finish_oldest();
            while let Some(event) = self.next_event() {
                output(event);
            }
        }
    }

    /// Only while no marker is in the graph.
    pub fn save(&mut self) -> Vec<Section> {
        self.engine.mark(Some(Saving::Whole));
        while self.marked.is_empty() {
            self.engine.finish_oldest();
            self.collect();
        }
        self.marked.pop_front().map(|marked| marked.state.sections).unwrap_or_default()
    }
}
