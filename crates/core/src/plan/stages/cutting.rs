//! Builds each stage's plan, and the shuffle edges between them, from where the columns were placed.

use super::placement::{self, Crossing, Placement};
use super::{Route, ShuffleEdge, ShuffleKind, Stage, StageId, StageKey};
use crate::data::Array;
use crate::lang::topology::{Grouping, Level};
use crate::plan::{Column, ColumnId, Edges, Fingerprint, InputPort, Op, Plan, Portion, SourceColumn, vertices};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

struct Draft {
    columns: Vec<Column>,
    own: Vec<ColumnId>,
    sources: BTreeSet<usize>,
    groupings: Vec<Grouping>,
    source_columns: HashMap<(SourceColumn, Level), ColumnId>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct EdgeKey {
    from: StageKey,
    to: StageKey,
    kind: ShuffleKind,
    level: Level,
}

/// One column's numbers: in the whole plan, in the stage that sends it, and in the one that takes it.
#[derive(Clone, Copy)]
struct Carried {
    whole: ColumnId,
    sent: ColumnId,
    taken: ColumnId,
}

struct Cutter<'a> {
    plan: &'a Plan,
    placement: Placement<'a>,
    whole_source_columns: HashMap<(&'a SourceColumn, Level), ColumnId>,
    drafts: BTreeMap<StageKey, Draft>,
    shuffle_edges: BTreeMap<EdgeKey, BTreeMap<Fingerprint, Carried>>,
}

pub type SourceRoutes = Vec<Vec<(StageId, Route)>>;

pub fn cut(plan: &Plan) -> (Vec<Stage>, Vec<ShuffleEdge>, SourceRoutes) {
    let whole_source_columns = plan.vertices[0].iter().filter_map(|&id| match &plan.columns[id] {
        Column { op: Op::Source(kind), level, .. } => Some(((kind, *level), id)),
        _ => None,
    });
    let placement = Placement::new(plan);
    let whole_source_columns = whole_source_columns.collect();
    let mut cutter =
        Cutter { plan, placement, whole_source_columns, drafts: BTreeMap::new(), shuffle_edges: BTreeMap::new() };
    cutter.add_entries();
    for vertex in &plan.vertices[1..] {
        cutter.add_vertex(vertex);
    }
    cutter.finish()
}

impl Cutter<'_> {
    fn draft(&mut self, place: StageKey) -> &mut Draft {
        let elsewhere = |column: &Column| Column {
            op: Op::Elsewhere,
            inputs: Vec::new(),
            empty: column.empty.clone(),
            per_record: None,
            ..*column
        };
        self.drafts.entry(place).or_insert_with(|| Draft {
            columns: self.plan.columns.iter().map(elsewhere).collect(),
            own: Vec::new(),
            sources: BTreeSet::new(),
            groupings: Vec::new(),
            source_columns: HashMap::new(),
        })
    }

    /// Adds a column that the whole plan does not have. One that saves state must then be given a fingerprint.
    fn add(&mut self, place: StageKey, op: Op, level: Level, empty: Array, inputs: Vec<ColumnId>) -> ColumnId {
        let columns = &mut self.draft(place).columns;
        columns.push(Column { op, level, empty, inputs, fingerprint: Fingerprint::NONE, per_record: None });
        columns.len() - 1
    }

    /// Makes the stage's source operator write a column, from whatever records it happens to take.
    fn declare(&mut self, place: StageKey, kind: SourceColumn, level: Level) -> ColumnId {
        let key = (kind, level);
        if let Some(&id) = self.draft(place).source_columns.get(&key) {
            return id;
        }
        let id = match self.whole_source_columns.get(&(&key.0, level)).copied() {
            Some(id) => {
                self.draft(place).columns[id] = self.plan.columns[id].clone();
                id
            }
            None => {
                let empty = if key.0 == SourceColumn::Rows { Array::Text(Vec::new()) } else { Array::Link(Vec::new()) };
                self.add(place, Op::Source(key.0.clone()), level, empty, Vec::new())
            }
        };
        self.draft(place).source_columns.insert(key, id);
        id
    }

    fn take_source(&mut self, place: StageKey, source: usize) {
        let InputPort { level, fields, .. } = &self.plan.input_ports[source];
        if self.draft(place).sources.insert(source) {
            self.declare(place, SourceColumn::Rows, *level);
            for field in 0..fields.len() {
                self.declare(place, SourceColumn::Field { source, field }, *level);
            }
        }
    }

    fn link(&mut self, place: StageKey, link: &Grouping) -> ColumnId {
        self.declare_ends(place, link);
        self.declare(place, SourceColumn::Link(link.clone()), link.from)
    }

    fn record_link(&mut self, place: StageKey, source: usize, link: &Grouping) -> ColumnId {
        self.declare_ends(place, link);
        self.take_source(place, source);
        self.declare(place, SourceColumn::Records(source), link.from);
        self.declare(place, SourceColumn::RecordLink(source, link.clone()), link.from)
    }

    /// The link of a gather, or a variant of it that leads to another table.
    fn link_of_gather(&mut self, place: StageKey, gather: &Column, link: &Grouping) -> ColumnId {
        match self.plan.columns[gather.inputs[0]].op {
            Op::Source(SourceColumn::RecordLink(source, _)) => self.record_link(place, source, link),
            _ => self.link(place, link),
        }
    }

    fn declare_ends(&mut self, place: StageKey, link: &Grouping) {
        self.declare(place, SourceColumn::Rows, link.from);
        self.declare(place, SourceColumn::Rows, link.to);
        for source in link.side_sources() {
            self.take_source(place, source);
        }
    }

    /// Every source enters one stage, which also follows the `by`s that make rows of its keys.
    fn add_entries(&mut self) {
        let plan = self.plan;
        for input_port in &plan.input_ports {
            let entry = self.placement.entry(input_port.number);
            self.take_source(entry, input_port.number);
            self.draft(entry).own.extend(&input_port.fields);
            let time = SourceColumn::Time(input_port.number);
            if self.whole_source_columns.contains_key(&(&time, input_port.level)) {
                let id = self.declare(entry, time, input_port.level);
                self.draft(entry).own.push(id);
            }
            for grouping in plan.groupings.iter().filter(|by| !by.is_projection() && input_port.level.includes(by.from))
            {
                self.link(entry, grouping);
                self.draft(entry).groupings.push(grouping.clone());
            }
        }
    }

    /// Gives the stage exactly the rows of the level that are its task's.
    fn need_rows(&mut self, place: StageKey, level: Level) {
        self.declare(place, SourceColumn::Rows, level);
        let home = self.placement.home(level);
        if place != home {
            self.need_rows(home, level);
            self.shuffle_edges.entry(EdgeKey { from: home, to: place, kind: ShuffleKind::Rows, level }).or_default();
        } else if home.depth > 0 {
            for from in self.placement.witnesses(level) {
                self.shuffle_edges.entry(EdgeKey { from, to: home, kind: ShuffleKind::Presence, level }).or_default();
            }
        }
    }

    /// Gives the stage a column of the whole plan. Returns its number there.
    fn need(&mut self, place: StageKey, id: ColumnId) -> ColumnId {
        let Column { op, level, .. } = &self.plan.columns[id];
        self.need_rows(place, *level);
        match op {
            Op::Source(SourceColumn::Link(link)) => self.link(place, link),
            Op::Source(SourceColumn::RecordLink(source, link)) => self.record_link(place, *source, link),
            Op::Source(kind) => {
                if let SourceColumn::Field { source, .. } | SourceColumn::Records(source) | SourceColumn::Time(source) =
                    kind
                {
                    self.take_source(place, *source);
                }
                self.declare(place, kind.clone(), *level)
            }
            _ if self.placement.places[id] == place => id,
            _ => {
                let key =
                    EdgeKey { from: self.placement.places[id], to: place, kind: ShuffleKind::Rows, level: *level };
                self.carry(key, id, id)
            }
        }
    }

    /// Adds the sender's column `sent` to a shuffle edge. Returns its number in the stage that takes it.
    fn carry(&mut self, key: EdgeKey, whole: ColumnId, sent: ColumnId) -> ColumnId {
        let print = self.plan.columns[whole].fingerprint;
        if let Some(carried) = self.shuffle_edges.entry(key).or_default().get(&print) {
            return carried.taken;
        }
        let empty = self.draft(key.from).columns[sent].empty.clone();
        let taken =
            self.add(key.to, Op::Source(SourceColumn::Import), key.kind.arrives_at(key.level), empty, Vec::new());
        self.draft(key.to).columns[taken].fingerprint = Fingerprint::of(("import", key.kind as u8, print));
        self.shuffle_edges.entry(key).or_default().insert(print, Carried { whole, sent, taken });
        taken
    }

    fn add_vertex(&mut self, vertex: &[ColumnId]) {
        let place = self.placement.places[vertex[0]];
        for id in placement::members(self.plan, vertex) {
            self.compute_in(place, id, self.placement.crossings.get(&id).copied());
            self.draft(place).own.push(id);
        }
    }

    /// Has the stage compute a column of the whole plan, under its own number.
    fn compute_in(&mut self, place: StageKey, id: ColumnId, crossing: Option<Crossing>) {
        let whole = &self.plan.columns[id];
        let mut column = whole.clone();
        match crossing.zip(placement::link_of(self.plan, id)) {
            Some((crossing, link)) => self.cross(place, id, &mut column, crossing, link),
            None => {
                for (index, input) in column.inputs.iter_mut().enumerate() {
                    if whole.reads_record_values(index) {
                        self.need_record_values(place, *input);
                    } else {
                        *input = self.need(place, *input);
                    }
                }
            }
        }
        if let Op::Loop(inner) = &mut column.op {
            inner.result = self.need(place, inner.result);
        }
        self.draft(place).columns[id] = column;
    }

    /// Only records travel, and no values of theirs. So a later stage that reads those computes them again.
    fn need_record_values(&mut self, place: StageKey, id: ColumnId) {
        if self.placement.places[id] == place || !matches!(self.draft(place).columns[id].op, Op::Elsewhere) {
            return;
        }
        // A column in a cycle has no crossing of its own, since its stage has all rows.
        let leads_elsewhere = placement::link_of(self.plan, id).is_some_and(|link| !self.placement.is_local(link));
        let crossing = self.placement.crossings.get(&id).copied().or(leads_elsewhere.then_some(Crossing::Lookup));
        self.compute_in(place, id, crossing);
    }

    fn cross(&mut self, place: StageKey, id: ColumnId, column: &mut Column, crossing: Crossing, link: &Grouping) {
        let outward = Grouping { to: link.to.apart(), ..link.clone() };
        self.need_rows(place, column.level);
        column.inputs = match crossing {
            Crossing::Records => {
                if let Op::Source(SourceColumn::Field { source, .. }) = self.plan.columns[column.inputs[1]].op {
                    self.take_source(place, source);
                }
                vec![self.link_of_gather(place, column, link), column.inputs[1]]
            }
            Crossing::Lookup => {
                let values = column.inputs[1];
                let from = self.placement.places[column.inputs[1]];
                let sent = self.need(from, values);
                let key = EdgeKey { from, to: place, kind: ShuffleKind::Lookup, level: link.to };
                vec![self.link_of_gather(place, column, &outward), self.carry(key, values, sent)]
            }
            Crossing::Summaries(from) => {
                let Op::Aggregate(function, _) = column.op else { unreachable!("only a `by` sums up") };
                self.need_rows(from, link.from);
                let mut inputs = vec![self.declare(from, SourceColumn::Rows, outward.to), self.link(from, &outward)];
                inputs.extend(column.inputs[2..].iter().map(|&argument| self.need(from, argument)));
                let op = Op::Aggregate(function, Portion::Partial);
                let partial = self.add(from, op, outward.to, Array::Text(Vec::new()), inputs);
                self.draft(from).columns[partial].fingerprint = column.fingerprint.of_partial();
                let key = EdgeKey { from, to: place, kind: ShuffleKind::Summaries, level: outward.to };
                let inward = Grouping::projection(outward.to.by_sender(), link.to);
                column.op = Op::Aggregate(function, Portion::Merged);
                vec![column.inputs[0], self.link(place, &inward), self.carry(key, id, partial)]
            }
        };
    }

    fn finish(mut self) -> (Vec<Stage>, Vec<ShuffleEdge>, SourceRoutes) {
        let plan = self.plan;
        let places: Vec<StageKey> = self.drafts.keys().copied().collect();
        let stage_of = |place: StageKey| places.partition_point(|&other| other < place);
        let ports_of = |draft: &Draft| draft.sources.iter().map(|&source| plan.input_ports[source].clone()).collect();
        let mut input_ports: Vec<Vec<InputPort>> = self.drafts.values().map(ports_of).collect();

        let mut shuffle_edges = Vec::new();
        for (EdgeKey { from, to, kind, level }, carried) in std::mem::take(&mut self.shuffle_edges) {
            let rows = self.declare(from, SourceColumn::Rows, level);
            let inputs = [rows].into_iter().chain(carried.values().map(|column| column.sent)).collect();
            let export = self.add(from, Op::Export(shuffle_edges.len()), level, Array::default(), inputs);
            self.draft(from).columns[export].fingerprint = Fingerprint::of(("export", shuffle_edges.len()));
            self.declare(to, SourceColumn::Rows, kind.arrives_at(level));
            input_ports[stage_of(to)].push(InputPort {
                number: plan.input_ports.len() + shuffle_edges.len(),
                level: kind.arrives_at(level),
                fingerprint: Fingerprint::of(("feed", shuffle_edges.len())),
                fields: carried.values().map(|column| column.taken).collect(),
                keeps_order: false,
            });
            let is_for_all = kind == ShuffleKind::Lookup && to.split_by != Level::GLOBAL;
            let route = if is_for_all { Route::Everywhere } else { Route::to(to.split_by, level) };
            let columns = carried.values().map(|column| column.whole).collect();
            shuffle_edges.push(ShuffleEdge { from: stage_of(from), to: stage_of(to), kind, level, route, columns });
        }

        let routes_of = |input_port: &InputPort| {
            let taking = self.drafts.iter().filter(|(_, draft)| draft.sources.contains(&input_port.number));
            let mut taking: Vec<StageKey> = taking.map(|(&place, _)| place).collect();
            taking.sort_by_key(|&place| place != self.placement.entry(input_port.number));
            taking.into_iter().map(|place| (stage_of(place), Route::to(place.split_by, input_port.level))).collect()
        };
        let source_routes = plan.input_ports.iter().map(routes_of).collect();
        let stage =
            |((place, Draft { columns, own, groupings, .. }), input_ports): ((StageKey, Draft), Vec<InputPort>)| {
                let (vertices, shape) = vertices::number(&columns);
                let plan = Plan {
                    topology: plan.topology.clone(),
                    choices: plan.choices.clone(),
                    shape: Arc::new(shape),
                    edges: Edges::default(),
                    node_columns: Vec::new(),
                    field_columns: Vec::new(),
                    authors: Vec::new(),
                    columns,
                    vertices,
                    input_ports,
                    groupings,
                };
                Stage { place, plan: Arc::new(plan), own }
            };
        (self.drafts.into_iter().zip(input_ports).map(stage).collect(), shuffle_edges, source_routes)
    }
}
