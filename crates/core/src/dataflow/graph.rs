//! The vertices, their columns and their scheduler. It hands out jobs that own all they need, so that any
//! thread can run one without a lock.

use super::changes::Changes;
use super::column::{Column, Input, Tally};
use super::history::{Draft, History, Version};
use super::operators::{Exported, Operator, Origin, Saved, SinkBatch, SinkRow};
use super::scheduler::{Moment, Policy, Scheduler, Ticket};
use super::sources::SourceOperator;
use super::vertex::{Circuit, Saving, Vertex};
use super::view::View;
use crate::checkpoint::{Corrupt, Section, Sections};
use crate::data::{BatchSlice, Phase};
use crate::lang::topology::Level;
use crate::plan::{ColumnId, Op, Plan, VertexId};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

const SOURCE_VERTEX: VertexId = 0;

/// What leaves the graph, in order of time.
pub enum Event {
    /// A phase's sink records, in the order of the sinks.
    Written(Vec<SinkBatch>),
    /// What a phase sends to later stages.
    Exported(Vec<Exported>),
    /// A marker has passed every vertex. It has their state if it asked for it.
    Marker(SavedState),
    View(Box<View>),
}

#[derive(Default)]
pub struct SavedState {
    pub sections: Vec<Section>,
    /// Whether there are more slices to ask for.
    pub is_partial: bool,
}

/// What the graph holds, and where its time has gone.
#[derive(Clone, Default)]
pub struct GraphGauges {
    pub rows: Vec<(Level, usize)>,
    /// By sink.
    pub firing: Vec<usize>,
    /// By vertex, in nanoseconds.
    pub busy: Vec<u64>,
    pub in_flight: usize,
}

pub struct Graph {
    plan: Arc<Plan>,
    pub scheduler: Scheduler,
    /// `None` while a job has the vertex.
    vertices: Vec<Option<Vertex>>,
    /// By vertex: the columns of other vertices that it reads.
    reads: Vec<Vec<ColumnId>>,
    /// By column, in rising order.
    readers: Vec<Vec<VertexId>>,
    histories: Vec<History>,
    /// By vertex: how many rows it computed when it last ran, as a guess at what its timers will bring.
    last_effort: Vec<u64>,
    input: BTreeMap<Phase, Vec<BatchSlice>>,
    pub waiting_records: usize,
    markers_sent: u64,
    /// For each marker that asked for state: what it still asks for, and what it has collected so far.
    saving: BTreeMap<u64, (Saving, SavedState)>,
    /// The view collected so far by each marker that asked for one.
    viewing: BTreeMap<u64, View>,
    /// By vertex, for each of its columns. Empty while a job has them.
    changes: Vec<Vec<Arc<Changes>>>,
    restored_at: Phase,
    written: BTreeMap<Phase, Vec<SinkBatch>>,
    exported: BTreeMap<Phase, Vec<Exported>>,
    pub events: VecDeque<Event>,
    /// By column.
    pub tallies: Vec<Tally>,
    pub gauges: GraphGauges,
}

pub struct Job {
    pub ticket: Ticket,
    /// Roughly how many rows it will touch.
    pub effort: u64,
    vertex: Vertex,
    inputs: Vec<Version>,
    kind: JobKind,
}

enum JobKind {
    Pass,
    Run { slices: Vec<BatchSlice>, drafts: Vec<Draft>, changes: Vec<Arc<Changes>> },
    Save { saving: Saving, own: Vec<Version> },
}

pub struct Done {
    ticket: Ticket,
    vertex: Vertex,
    columns: Vec<Column>,
    changes: Vec<Arc<Changes>>,
    saved: SavedState,
    nanos: u64,
}

impl Job {
    pub fn run(self, stopwatch: Option<fn() -> u64>) -> Done {
        let Job { ticket, vertex, inputs, kind, .. } = self;
        let phase = ticket.moment.phase;
        let mut done =
            Done { ticket, vertex, columns: Vec::new(), changes: Vec::new(), saved: SavedState::default(), nanos: 0 };
        match kind {
            JobKind::Pass => {}
            JobKind::Run { slices, drafts, mut changes } => {
                let began = stopwatch.map(|read| read());
                let inputs: Vec<_> = inputs.iter().map(|version| version.as_of(phase)).collect();
                done.columns = drafts.into_iter().map(Draft::into_column).collect();
                done.vertex.run(phase, slices, &inputs, &mut done.columns);
                for (changes, column) in changes.iter_mut().zip(&done.columns).filter(|(_, c)| !c.changed.is_empty()) {
                    Arc::make_mut(changes).note(column, phase);
                }
                done.changes = changes;
                done.nanos = stopwatch.zip(began).map_or(0, |(read, began)| read() - began);
            }
            JobKind::Save { saving, own } => {
                let (sections, is_partial) = done.vertex.save(saving, phase, &inputs, &own);
                done.saved = SavedState { sections, is_partial };
            }
        }
        done
    }
}

impl Graph {
    pub fn new(plan: &Arc<Plan>, policy: Policy, emit_from: Phase) -> Self {
        let mut readers = vec![Vec::new(); plan.columns.len()];
        let mut reads = Vec::new();
        for (vertex, own) in plan.vertices.iter().enumerate() {
            let mut outer: Vec<_> = own.iter().flat_map(|&id| plan.columns[id].inputs.iter().copied()).collect();
            outer.sort_unstable();
            outer.dedup();
            outer.retain(|id| own.binary_search(id).is_err());
            for &id in &outer {
                readers[id].push(vertex);
            }
            reads.push(outer);
        }
        let vertex = |id: VertexId| match id {
            SOURCE_VERTEX => Vertex::SourceOperator(Box::new(SourceOperator::new(plan))),
            _ => Vertex::Circuit(Circuit::new(plan, &plan.vertices[id], &reads[id], emit_from)),
        };
        Self {
            plan: plan.clone(),
            scheduler: Scheduler::new(plan.shape.clone(), policy),
            vertices: (0..plan.vertices.len()).map(vertex).map(Some).collect(),
            reads,
            readers,
            histories: plan.columns.iter().map(|column| History::new(column.empty.clone())).collect(),
            last_effort: vec![0; plan.vertices.len()],
            input: BTreeMap::new(),
            waiting_records: 0,
            markers_sent: 0,
            saving: BTreeMap::new(),
            viewing: BTreeMap::new(),
            changes: plan.vertices.iter().map(|own| own.iter().map(|_| Arc::default()).collect()).collect(),
            restored_at: Phase::MIN,
            written: BTreeMap::new(),
            exported: BTreeMap::new(),
            events: VecDeque::new(),
            tallies: vec![Tally::default(); plan.columns.len()],
            gauges: GraphGauges {
                firing: vec![0; plan.topology.sinks.len()],
                busy: vec![0; plan.vertices.len()],
                ..GraphGauges::default()
            },
        }
    }

    /// Brings a new graph to its state after `phase`. Stateful columns load; the rest are computed from them.
    /// Gives all the rows of its shuffle edges.
    pub fn restore(
        &mut self,
        phase: Phase,
        mut sections: Sections<'_>,
        mut slices: Vec<BatchSlice>,
        origin: Origin<'_>,
    ) -> Result<Vec<Exported>, Corrupt> {
        let plan = self.plan.clone();
        let columns =
            plan.vertices.iter().enumerate().flat_map(|(vertex, own)| own.iter().map(move |&id| (id, vertex)));
        let ports = plan.input_ports.iter().map(|port| (port.fingerprint, SOURCE_VERTEX));
        // By fingerprint. Several columns can have the same.
        let last_readers: HashMap<_, _> =
            ports.chain(columns.map(|(id, vertex)| (plan.columns[id].fingerprint, vertex))).collect();
        if !origin.is_other_layout() && sections.fingerprints().any(|stored| !last_readers.contains_key(&stored)) {
            return Err(Corrupt::new("state of something that its topology does not compute"));
        }
        let mut exported = Vec::new();
        let blank =
            |id: VertexId| plan.vertices[id].iter().map(|&id| Column::new(plan.columns[id].empty.clone())).collect();
        let Some((Some(Vertex::SourceOperator(source_operator)), circuits)) = self.vertices.split_first_mut() else {
            unreachable!()
        };
        for id in 0..plan.vertices.len() {
            let mut columns: Vec<Column> = blank(id);
            if let Some(Some(Vertex::Circuit(circuit))) = id.checked_sub(1).map(|index| &mut circuits[index]) {
                let versions: Vec<_> = self.reads[id].iter().map(|&read| self.histories[read].as_of(phase)).collect();
                let inputs: Vec<_> = versions.iter().map(|version| version.as_of(phase)).collect();
                let saved = |column: ColumnId| Saved {
                    sections: &sections,
                    column: &plan.columns[column],
                    source_operator,
                    origin,
                };
                circuit.restore(phase, &inputs, &mut columns, saved)?;
            } else {
                source_operator.restore(phase, &sections, std::mem::take(&mut slices), origin, &mut columns)?;
            }
            for (&column, mut version) in plan.vertices[id].iter().zip(columns) {
                let fingerprint = plan.columns[column].fingerprint;
                if last_readers[&fingerprint] == id {
                    sections.release(fingerprint);
                }
                exported.extend(version.exported.take());
                version.written.clear();
                self.histories[column].draft(None);
                self.histories[column].publish(phase, version);
            }
        }
        self.scheduler.close(phase, &[]);
        for (id, vertex) in self.vertices.iter().flatten().enumerate() {
            if vertex.next_wake().is_some_and(|wake| wake < phase) {
                return Err(Corrupt::new("a timer for a phase that had already run"));
            }
            self.scheduler.set_wake(id, vertex.next_wake());
            vertex.count(&mut self.gauges);
        }
        self.restored_at = phase;
        Ok(exported)
    }

    /// Closes all phases up to this one, which has these records.
    pub fn close(&mut self, phase: Phase, slices: Vec<BatchSlice>) {
        self.scheduler.close(phase, if slices.is_empty() { &[] } else { &[SOURCE_VERTEX] });
        if !slices.is_empty() {
            self.waiting_records += slices.iter().map(|slice| slice.rows.len()).sum::<usize>();
            self.input.insert(phase, slices);
        }
    }

    pub fn mark(&mut self, saving: Option<Saving>) {
        self.markers_sent += 1;
        self.scheduler.mark(self.markers_sent);
        if let Some(saving) = saving {
            self.saving.insert(self.markers_sent, (saving, SavedState::default()));
        }
    }

    pub fn look(&mut self) {
        self.mark(None);
        self.viewing.insert(self.markers_sent, View::new(&self.plan, self.scheduler.closed_through, self.restored_at));
    }

    pub fn present(&self, sink: usize, keys: &[&str]) -> Vec<Option<SinkRow>> {
        let Some(Vertex::SourceOperator(rows)) = &self.vertices[SOURCE_VERTEX] else {
            unreachable!("no job is running")
        };
        let level = self.plan.topology.sinks[sink].level;
        let present = |operator: &dyn Operator, inputs: &[Input<'_>]| {
            keys.iter().map(|key| operator.present(key, rows.slot(level, key)?, inputs)).collect()
        };
        self.ask_sink(sink, present).unwrap_or_else(|| vec![None; keys.len()])
    }

    pub fn told(&self, sink: usize) -> Vec<SinkRow> {
        self.ask_sink(sink, |operator, inputs| operator.told(inputs)).unwrap_or_default()
    }

    pub fn state_bytes(&self) -> Vec<(ColumnId, usize)> {
        let newest = |columns: &[ColumnId]| -> Vec<_> {
            columns.iter().map(|&id| self.histories[id].as_of(Phase::MAX)).collect()
        };
        let vertices = self.vertices.iter().enumerate().filter_map(|(id, vertex)| Some((id, vertex.as_ref()?)));
        vertices
            .flat_map(|(id, vertex)| vertex.state_bytes(&newest(&self.reads[id]), &newest(&self.plan.vertices[id])))
            .collect()
    }

    /// Gives `ask` a sink's operator and its inputs as they now are. `None` if another stage has that sink.
    fn ask_sink<T>(&self, sink: usize, ask: impl FnOnce(&dyn Operator, &[Input<'_>]) -> T) -> Option<T> {
        let is_wanted = |id: &&ColumnId| matches!(self.plan.columns[**id].op, Op::Sink(number) if number == sink);
        let mut vertices = self.vertices.iter().zip(&self.plan.vertices);
        let (vertex, &id) = vertices.find_map(|(vertex, own)| Some((vertex, own.iter().find(is_wanted)?)))?;
        let Some(Vertex::Circuit(circuit)) = vertex else { unreachable!("no job is running") };
        let histories = self.plan.columns[id].inputs.iter().map(|&input| &self.histories[input]);
        let versions: Vec<_> = histories.map(|history| history.as_of(Phase::MAX)).collect();
        let inputs: Vec<_> = versions.iter().map(|version| version.as_of(Phase::MAX)).collect();
        Some(ask(circuit.operator(id)?, &inputs))
    }

    pub fn next(&mut self) -> Option<Job> {
        let ticket = self.scheduler.next()?;
        let Ticket { vertex: id, moment: Moment { phase, marker }, .. } = ticket;
        let vertex = self.vertices[id].take().expect("a vertex runs one job at a time");
        if let Some(view) = marker.and_then(|marker| self.viewing.get_mut(&marker)) {
            let own = self.plan.vertices[id].iter().zip(&self.changes[id]);
            view.columns
                .extend(own.map(|(&column, changes)| (column, (self.histories[column].as_of(phase), changes.clone()))));
            vertex.show(view);
        }
        if ticket.is_null || marker.is_some_and(|marker| !self.saving.contains_key(&marker)) {
            return Some(Job { ticket, effort: 0, vertex, inputs: Vec::new(), kind: JobKind::Pass });
        }
        let views =
            |columns: &[ColumnId]| columns.iter().map(|&id| self.histories[id].as_of(phase)).collect::<Vec<_>>();
        let inputs = views(&self.reads[id]);
        let own = &self.plan.vertices[id];
        if let Some(&(saving, _)) = marker.and_then(|marker| self.saving.get(&marker)) {
            let effort = inputs.first().map_or(u64::MAX, |rows| rows.as_of(phase).cells.len() as u64);
            return Some(Job { ticket, effort, vertex, kind: JobKind::Save { saving, own: views(own) }, inputs });
        }
        let slices = if id == SOURCE_VERTEX { self.input.remove(&phase).unwrap_or_default() } else { Vec::new() };
        let records: usize = slices.iter().map(|slice| slice.rows.len()).sum();
        self.waiting_records -= records;
        let news = inputs.iter().map(|version| version.as_of(phase));
        let news: usize =
            news.map(|input| input.changed.word_count() * 16 + input.records.map_or(0, |records| records.len())).sum();
        let oldest = self.scheduler.oldest().map(|moment| moment.phase);
        let draft = |&column: &ColumnId| {
            let has_earlier_reader = self.readers[column].last().is_some_and(|&last| last >= ticket.done_before);
            self.histories[column].draft(oldest.filter(|_| has_earlier_reader))
        };
        let drafts = own.iter().map(draft).collect();
        let kind = JobKind::Run { slices, drafts, changes: std::mem::take(&mut self.changes[id]) };
        Some(Job { ticket, effort: self.last_effort[id].max((records + news) as u64), vertex, inputs, kind })
    }

    pub fn complete(&mut self, done: Done) {
        let Done { ticket, vertex, columns, changes, saved, nanos } = done;
        let Moment { phase, marker } = ticket.moment;
        let mut receivers = Vec::new();
        if !columns.is_empty() {
            self.last_effort[ticket.vertex] = columns.iter().map(|column| column.tally.computed).sum();
            self.changes[ticket.vertex] = changes;
            self.gauges.busy[ticket.vertex] += nanos;
            vertex.count(&mut self.gauges);
        }
        for (&id, mut column) in self.plan.vertices[ticket.vertex].iter().zip(columns) {
            if column.fresh().has_news() {
                receivers.extend(&self.readers[id]);
            }
            if !column.written.is_empty() {
                self.written.entry(phase).or_default().append(&mut column.written);
            }
            if let Some(rows) = column.exported.take() {
                self.exported.entry(phase).or_default().push(rows);
            }
            self.tallies[id] += column.tally;
            self.histories[id].publish(phase, column);
        }
        if let Some((saving, so_far)) = marker.and_then(|marker| self.saving.get_mut(&marker)) {
            *saving = saving.less(saved.sections.iter().map(Section::bytes).sum());
            so_far.sections.extend(saved.sections);
            so_far.is_partial |= saved.is_partial;
        }
        receivers.sort_unstable();
        receivers.dedup();
        self.scheduler.complete(ticket, &receivers, vertex.next_wake());
        self.vertices[ticket.vertex] = Some(vertex);

        while let Some(Moment { phase, marker }) = self.scheduler.retire() {
            if let Some(marker) = marker {
                self.events.push_back(match self.viewing.remove(&marker) {
                    Some(view) => Event::View(Box::new(view)),
                    None => Event::Marker(self.saving.remove(&marker).map(|(_, saved)| saved).unwrap_or_default()),
                });
                continue;
            }
            self.events.extend(self.exported.remove(&phase).map(Event::Exported));
            if let Some(mut batches) = self.written.remove(&phase) {
                batches.sort_by_key(|batch| batch.sink);
                self.events.push_back(Event::Written(batches));
            }
        }
    }
}

#[cfg(test)]
impl Graph {
    /// Leaves out the vertices that a job has.
    pub fn check_invariants(&self) {
        let waiting = self.input.values().flatten().map(|slice| slice.rows.len());
        assert_eq!(self.waiting_records, waiting.sum::<usize>());
        for vertex in self.vertices.iter().flatten() {
            vertex.check_invariants();
        }
        for history in &self.histories {
            history.check_invariants();
        }
    }
}
