//! How much of each source's history some state is built from.
//!
//! It errs towards more. To read too much only takes longer, while too little would give other state.

use super::{Column, ColumnId, Op, Plan, SourceColumn};
use crate::data::{Array, Nanos, Value};
use crate::lang::expr::functions::{Family, PhasesFn, RecordsFn};
use crate::lang::expr::{Literals, Registers, WindowKind};
use crate::lang::topology::{Each, Grouping, Level, Side};
use petgraph::graph::{DiGraph, NodeIndex};

/// Nothing bounds it. Sums of spans saturate, and so keep it.
pub const UNBOUNDED: Nanos = Nanos::MAX;

#[derive(Debug, Clone, Default)]
pub struct Lookback {
    /// By source: how long before the frontier its records matter, if they do at all.
    pub sources: Vec<Option<Nanos>>,
    /// How long before the frontier phases must be run. Of earlier records, only each key's last matters.
    pub phases: Nanos,
}

impl Lookback {
    /// Of the state of these columns, and of the keys of these sources.
    pub fn of(plan: &Plan, columns: &[ColumnId], sources: &[usize]) -> Self {
        let mut lookback = Self { sources: vec![None; plan.topology.sources.len()], phases: Nanos::ZERO };
        for &source in sources {
            lookback.add_keys(plan, source, Nanos::ZERO);
        }
        for (column, needed) in plan.columns.iter().zip(spans_needed(plan, columns)) {
            if let (Op::Source(what), Some(span)) = (&column.op, needed) {
                lookback.add_source_column(plan, what, column.level, span);
            }
        }
        lookback
    }

    pub fn is_empty(&self) -> bool {
        self.sources.iter().all(Option::is_none)
    }

    /// What a source shows must be right for `span`, and a record shows for as long as it `lasts`.
    fn add(&mut self, source: usize, span: Nanos, lasts: Option<Nanos>) {
        self.sources[source] = self.sources[source].max(Some(span.saturating_add(lasts.unwrap_or(UNBOUNDED))));
        self.phases = self.phases.max(span.saturating_add(lasts.unwrap_or_default()));
    }

    fn add_keys(&mut self, plan: &Plan, source: usize, span: Nanos) {
        self.add(source, span, plan.topology.sources[source].forget_after.map(|after| in_phases(plan, after)));
    }

    fn add_fields(&mut self, plan: &Plan, source: usize, span: Nanos) {
        let settings = &plan.topology.sources[source];
        let lasts = [settings.stale_after, settings.forget_after].into_iter().flatten().min();
        self.add(source, span, lasts.map(|lasts| in_phases(plan, lasts)));
    }

    fn add_rows(&mut self, plan: &Plan, level: Level, span: Nanos) {
        for source in makers_of_rows(plan, level) {
            self.add_keys(plan, source, span);
        }
    }

    fn add_source_column(&mut self, plan: &Plan, what: &SourceColumn, level: Level, span: Nanos) {
        match what {
            &SourceColumn::Records(source) => self.add(source, span, Some(Nanos::ZERO)),
            &SourceColumn::Field { source, .. } => self.add_fields(plan, source, span),
            &SourceColumn::Time(source) => self.add_keys(plan, source, span),
            SourceColumn::Rows => self.add_rows(plan, level, span),
            SourceColumn::Link(grouping) | SourceColumn::RecordLink(_, grouping) => {
                self.add_rows(plan, grouping.from, span);
                self.add_rows(plan, grouping.to, span);
                for source in sources_of_sides(grouping) {
                    self.add_fields(plan, source, span);
                }
            }
            SourceColumn::KeyPart(_) | SourceColumn::Import => {}
        }
    }
}

fn in_phases(plan: &Plan, span: Nanos) -> Nanos {
    plan.topology.phase.span(plan.topology.phase.count(span))
}

fn sources_of_sides(grouping: &Grouping) -> impl Iterator<Item = usize> {
    grouping.sides.iter().filter_map(|side| if let Side::Field { source, .. } = side { Some(*source) } else { None })
}

/// The sources whose records decide which rows a level has.
pub fn makers_of_rows(plan: &Plan, level: Level) -> Vec<usize> {
    let sources = &plan.topology.sources;
    let of_level = |level: Level| (0..sources.len()).filter(move |&source| sources[source].level.includes(level));
    let groupings = plan.groupings.iter().filter(|grouping| !grouping.is_projection() && grouping.to.includes(level));
    let of_groupings = groupings.flat_map(|grouping| of_level(grouping.from).chain(sources_of_sides(grouping)));
    let mut makers: Vec<usize> = of_level(level).chain(of_groupings).collect();
    makers.sort_unstable();
    makers.dedup();
    makers
}

/// By column: for how long before the frontier its values must be right, for the state of `roots` to be.
fn spans_needed(plan: &Plan, roots: &[ColumnId]) -> Vec<Option<Nanos>> {
    let mut reads = DiGraph::<(), ()>::new();
    for _ in &plan.columns {
        reads.add_node(());
    }
    for (id, column) in plan.columns.iter().enumerate() {
        reads.extend_with_edges(column.inputs.iter().map(|&input| (NodeIndex::new(id), NodeIndex::new(input))));
    }
    // Each comes after all that it reads.
    let components = petgraph::algo::kosaraju_scc(&reads);
    let is_cycle = |members: &[NodeIndex]| members.len() > 1 || reads.contains_edge(members[0], members[0]);
    let mut at_rest = vec![None; plan.columns.len()];
    for members in components.iter().filter(|members| !is_cycle(members)) {
        at_rest[members[0].index()] = value_at_rest(plan, &plan.columns[members[0].index()], &at_rest);
    }

    let mut needed = vec![None; plan.columns.len()];
    for &root in roots {
        needed[root] = Some(Nanos::ZERO);
    }
    for members in components.iter().rev() {
        let Some(span) = members.iter().filter_map(|id| needed[id.index()]).max() else { continue };
        for id in members.iter().map(|id| id.index()) {
            let column = &plan.columns[id];
            let span = if is_cycle(members) { UNBOUNDED } else { span.saturating_add(memory(plan, column)) };
            let skips_rows = !depends_on_rows(plan, column, at_rest[id].is_some());
            for &input in &column.inputs {
                if !(skips_rows && matches!(plan.columns[input].op, Op::Source(SourceColumn::Rows))) {
                    needed[input] = needed[input].max(Some(span));
                }
            }
        }
    }
    needed
}

/// How far into the past of its inputs a column's value reaches.
fn memory(plan: &Plan, column: &Column) -> Nanos {
    use PhasesFn::{Cusum, Ewma, Increase, LastKnown, Latch, Rate};
    let phase = plan.topology.phase.0;
    let window = |window: Option<Nanos>| in_phases(plan, window.unwrap_or(phase)).saturating_add(phase);
    match &column.op {
        Op::Timed { function, literals: Literals { window: length, window_kind, zone, .. } } => {
            match (function.family, window_kind) {
                (Family::Clock(_), _) => Nanos::ZERO,
                (Family::OverRecords(RecordsFn::Before), _) => UNBOUNDED,
                (Family::OverPhases(Cusum | Ewma | Increase | LastKnown | Latch | Rate), _) => UNBOUNDED,
                (_, WindowKind::Sliding) => window(*length),
                // A period in which the clocks are put back is longer.
                (_, WindowKind::Tumbling) if zone.is_some() => window(*length).saturating_add(Nanos::from_secs(3600)),
                (_, WindowKind::Tumbling) => window(*length),
                _ => UNBOUNDED,
            }
        }
        Op::Model { .. } => UNBOUNDED,
        &Op::Sink(sink) => match plan.topology.sinks[sink].each {
            Some(Each::Pair { within, .. }) => window(Some(within)),
            _ => Nanos::ZERO,
        },
        _ => Nanos::ZERO,
    }
}

/// Whether it matters to a column since when a row has existed, and not only which records it has had lately.
fn depends_on_rows(plan: &Plan, column: &Column, comes_to_rest: bool) -> bool {
    let is_alike_in_a_new_row = match &column.op {
        Op::Plain(_) => return false,
        Op::Timed { function, .. } => match function.family {
            Family::Clock(_) => return false,
            Family::OverRecords(function) => function != RecordsFn::Silent,
            _ => comes_to_rest,
        },
        Op::Sink(_) => true,
        _ => false,
    };
    // A key that one source forgets keeps its row, and its state, if another remembers it.
    !is_alike_in_a_new_row || makers_of_rows(plan, column.level).len() > 1
}

/// The value that a column has in a row that has long had no record, if a new row would go on from there alike.
fn value_at_rest(plan: &Plan, column: &Column, known: &[Option<Value>]) -> Option<Value> {
    use PhasesFn::{
        Delay, FollowedBy, Held, MovingAvg, MovingMax, MovingMin, MovingStddev, NotFollowedBy, Prev, Within,
    };
    let arguments = || column.inputs.iter().skip(1).map(|&input| known[input].clone()).collect::<Option<Vec<_>>>();
    match &column.op {
        &Op::Source(SourceColumn::Field { source, field }) => {
            let source = &plan.topology.sources[source];
            source.stale_after.map(|_| source.fields[field].default.clone())
        }
        Op::Plain(program) => {
            let mut inputs: Vec<Array> = column.inputs.iter().map(|&input| plan.columns[input].empty.clone()).collect();
            for input in program.inputs() {
                inputs[input].push(known[column.inputs[input]].as_ref()?);
            }
            Some(program.map(1, &inputs, &mut Registers::default()).value(0))
        }
        Op::Timed { function, .. } if memory(plan, column) < UNBOUNDED => match function.family {
            Family::OverRecords(RecordsFn::Silent | RecordsFn::Collect) => None,
            Family::OverRecords(RecordsFn::Count | RecordsFn::Sum | RecordsFn::Distinct) => Some(Value::Number(0.0)),
            Family::OverRecords(RecordsFn::Any | RecordsFn::Arrived | RecordsFn::IsNew | RecordsFn::Sequence) => {
                Some(Value::Bool(false))
            }
            Family::OverRecords(_) => Some(Value::Null),
            Family::OverPhases(Held | Within | FollowedBy | NotFollowedBy) => {
                (!arguments()?.contains(&Value::Bool(true))).then_some(Value::Bool(false))
            }
            Family::OverPhases(Prev | Delay | MovingAvg | MovingMin | MovingMax | MovingStddev) => {
                (arguments()?.first() == Some(&Value::Null)).then_some(Value::Null)
            }
            _ => None,
        },
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::tests::plan_with;

    /// In seconds. `None` if nothing bounds it.
    fn lookback(settings: &str, expression: &str) -> Option<i64> {
        let plan =
            plan_with("1s", settings, &format!("n = '{expression}'\n[sinks.out]\ntopic = 'out'\nfields = ['n']"));
        let span = Lookback::of(&plan, &[plan.node_columns[0].seen], &[]).sources[0].unwrap();
        (span < UNBOUNDED).then(|| span.as_millis() / 1000)
    }

    #[test]
    fn windows_add_up_and_end_where_a_record_stops_showing() {
        assert_eq!(lookback("", "count(s, 60s)"), Some(61));
        assert_eq!(lookback("", "held(count(s, 60s) > 3, 10s)"), Some(72));
        assert_eq!(lookback("", "held(s.x > 5, 10s)"), None);
        assert_eq!(lookback("stale_after = '100s'", "held(s.x > 5, 10s)"), Some(111));
        assert_eq!(lookback("forget_after = '200s'", "held(s.x > 5, 10s)"), Some(211));
        assert_eq!(lookback("forget_after = '200s'", "ewma(s.x, 10s)"), None);
        assert_eq!(lookback("forget_after = '200s'", "coalesce(prev(n), 0) + s.x"), None);
    }

    #[test]
    fn what_holds_of_a_row_without_records_needs_all_keys() {
        assert_eq!(lookback("stale_after = '100s'", "silent(s, 10s)"), None);
        assert_eq!(lookback("stale_after = '100s'", "held(count(s, 60s) < 3, 10s)"), None);
        assert_eq!(
            lookback("stale_after = '100s'\nforget_after = '200s'", "held(coalesce(s.x, 9) > 5, 10s)"),
            Some(211)
        );
    }
}
