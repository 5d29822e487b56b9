//! The contract taken literally, for what `random` generates: every term, for every row, in every phase, from
//! the whole history. It shares only the checker with the engine.

use crate::data::Value::{Bool, Null, Number};
use crate::data::{Phase, Value};
use crate::dataflow::{SinkBatch, SinkRow, Status};
use crate::lang::expr::functions::Family;
use crate::lang::topology::{Grouping, Level, Side, Term, TermKind, Tolerance, Topology, Trigger};
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

type Row = BTreeMap<usize, String>;
type Fields = Vec<Value>;

#[derive(Clone)]
struct Remembered {
    rank: (i64, usize, usize),
    fields: Option<Fields>,
    replaced: i64,
    seen: i64,
    /// This phase's records.
    fresh: Vec<Fields>,
}

/// Where a term is evaluated.
#[derive(Clone, Copy)]
enum Within<'a> {
    Graph,
    Record(&'a Fields),
    Loop(usize, &'a BTreeMap<Row, Value>),
}

struct Sheet<'a> {
    topology: &'a Topology,
    /// By phase, which counts from 0, and by source.
    sources: Vec<Vec<BTreeMap<Row, Remembered>>>,
    rows: Vec<BTreeSet<Row>>,
    terms: RefCell<HashMap<(*const Term, Row, i64), Value>>,
    nodes: RefCell<HashMap<(usize, Row, i64), Value>>,
}

fn narrow(row: &Row, level: Level) -> Row {
    level.keys().map(|key| (key, row[&key].clone())).collect()
}

fn numbers<'v>(values: impl IntoIterator<Item = &'v Value>) -> Vec<f64> {
    values.into_iter().filter_map(|value| if let Number(x) = value { Some(*x) } else { None }).collect()
}

fn holds(value: &Value) -> bool {
    *value == Bool(true)
}

fn summary(name: &str, values: &[Value]) -> Value {
    let fold = |merge: fn(f64, f64) -> f64| numbers(values).into_iter().reduce(merge).map_or(Null, Number);
    match name {
        "sum" | "integral" => fold(|a, b| a + b),
        "min" | "moving_min" => fold(f64::min),
        "max" | "moving_max" | "greatest" => fold(f64::max),
        "count" => Number(values.iter().filter(|value| !matches!(value, Null | Bool(false))).count() as f64),
        "any" | "within" | "arrived" => Bool(values.iter().any(holds)),
        "all" => Bool(!values.is_empty() && values.iter().all(holds)),
        "distinct" => Number(values.iter().filter(|value| **value != Null).collect::<BTreeSet<_>>().len() as f64),
        "quantile" => {
            let mut sorted = numbers(values);
            sorted.sort_by(f64::total_cmp);
            sorted.len().checked_sub(1).map_or(Null, |last| Number((sorted[last / 2] + sorted[last.div_ceil(2)]) / 2.0))
        }
        _ => panic!("no naive `{name}`"),
    }
}

fn plain(name: &str, args: &[Value]) -> Value {
    match (name, args) {
        ("if", [c, a, b]) => if holds(c) { a } else { b }.clone(),
        ("coalesce", [Null, b]) => b.clone(),
        ("coalesce", [a, _]) => a.clone(),
        ("greatest", _) => summary(name, args),
        ("is_null", [a]) => Bool(*a == Null),
        ("and" | "or", _) if args.contains(&Bool(name == "or")) => Bool(name == "or"),
        _ if args.contains(&Null) => Null,
        ("and" | "or", _) => Bool(name == "and"),
        ("floor", [Number(a)]) => Number(a.floor()),
        ("not", [a]) => Bool(!holds(a)),
        ("==", [a, b]) => Bool(a == b),
        (">", [Number(a), Number(b)]) => Bool(a > b),
        ("+", [Number(a), Number(b)]) => Number(a + b),
        ("-", [Number(a), Number(b)]) => Number(a - b),
        ("*", [Number(a), Number(b)]) => Number(a * b),
        ("%", [Number(a), Number(b)]) => Number(a % b),
        _ => panic!("no naive `{name}`"),
    }
}

/// Of small whole numbers, so that only the last steps round.
fn statistic(name: &str, a: &[Value], b: &[Value]) -> Value {
    let pairs: Vec<_> = a.iter().zip(b).map(|(x, y)| numbers([x, y])).filter(|pair| pair.len() == 2).collect();
    let count = pairs.len() as f64;
    let sum = |of: &dyn Fn(&[f64]) -> f64| pairs.iter().map(|pair| of(pair)).sum::<f64>();
    let spread =
        |i: usize, j: usize| count * sum(&|pair| pair[i] * pair[j]) - sum(&|pair| pair[i]) * sum(&|pair| pair[j]);
    let result = match name {
        "moving_avg" => sum(&|pair| pair[0]) / count,
        "moving_stddev" => (spread(0, 0) / (count * count)).sqrt(),
        "slope" => spread(0, 1) / spread(1, 1),
        _ => (spread(0, 1) * spread(0, 1) / (spread(0, 0) * spread(1, 1))).sqrt().copysign(spread(0, 1)),
    };
    if result.is_finite() { Number(result) } else { Null }
}

/// `a` and `b` are the arguments in every phase of the row's life, this one last.
fn over_phases(name: &str, n: usize, a: &[Value], b: &[Value]) -> Value {
    let last = a.len() - 1;
    let window = a.len().saturating_sub(n);
    let before = last.checked_sub(1).map_or(&Null, |index| &a[index]);
    match name {
        "last_known" => a.iter().rfind(|value| **value != Null).cloned().unwrap_or(Null),
        "changed" => Bool(a[last] != *before),
        "rose" => Bool(holds(&a[last]) && !holds(before)),
        "fell" => Bool(!holds(&a[last]) && holds(before)),
        "held" => Bool(last >= n && a[last - n..].iter().all(holds)),
        "followed_by" => Bool(holds(&b[last]) && a[last.saturating_sub(n)..last].iter().any(holds)),
        "not_followed_by" => Bool(last >= n && holds(&a[last - n]) && !b[last - n..].iter().any(holds)),
        "latch" => Bool(a.iter().zip(b).fold(false, |is_set, (set, reset)| holds(set) || (is_set && !holds(reset)))),
        "cusum" => Number(numbers(a).iter().fold(0.0, |sum, x| (sum + x - numbers(b)[0]).max(0.0))),
        "increase" => {
            let known = numbers(a);
            let earlier = numbers(&a[..window]).len();
            let steps = known
                .windows(2)
                .skip(earlier.saturating_sub(1))
                .map(|pair| if pair[1] < pair[0] { pair[1] } else { pair[1] - pair[0] });
            if known.is_empty() { Null } else { Number(steps.sum()) }
        }
        "moving_avg" | "moving_stddev" | "corr" => statistic(name, &a[window..], &b[window..]),
        "slope" => statistic(name, &a[window..], &(0..n).map(|t| Number(t as f64)).collect::<Vec<_>>()),
        "zscore" if last < n || numbers(&a[..=last - n]).is_empty() => Null,
        "zscore" => {
            let baseline = &a[last - n..last];
            let gaps: Vec<_> = baseline.iter().map(|earlier| plain("-", &[a[last].clone(), earlier.clone()])).collect();
            match [statistic("moving_avg", &gaps, &gaps), statistic("moving_stddev", baseline, baseline)] {
                [Number(gap), Number(deviation)] => Number(gap / deviation.max(0.5)),
                _ => Null,
            }
        }
        _ => summary(name, &a[window..]),
    }
}

impl Sheet<'_> {
    fn exists(&self, row: &Row, k: i64) -> bool {
        k >= 0 && self.rows[k as usize].contains(row)
    }

    fn rows(&self, level: Level, k: i64) -> impl Iterator<Item = &Row> {
        self.rows[k as usize].iter().filter(move |row| Level::of(row.keys().copied()) == level)
    }

    fn born(&self, row: &Row, k: i64) -> i64 {
        (0..=k).rev().take_while(|&phase| self.exists(row, phase)).last().unwrap()
    }

    fn field(&self, source: usize, field: usize, row: &Row, k: i64) -> Value {
        let settings = &self.topology.sources[source];
        let is_fresh = |known: &&Remembered| {
            settings.stale_after.is_none_or(|w| k - known.replaced < self.topology.phase.count(w))
        };
        let known = self.sources[k as usize][source].get(&narrow(row, settings.level)).filter(is_fresh);
        known.map_or(&settings.fields[field].default, |known| &known.fields.as_ref().unwrap()[field]).clone()
    }

    fn target(&self, grouping: &Grouping, row: &Row, k: i64) -> Option<Row> {
        let side = |side: &Side| match *side {
            Side::Key(key) => Some(row[&key].clone()),
            Side::Field { source, field } => {
                Some(self.field(source, field, row, k)).filter(|value| *value != Null).map(|v| v.to_string())
            }
        };
        grouping.to.keys().zip(&grouping.sides).map(|(key, right)| Some((key, side(right)?))).collect()
    }

    fn value(&self, term: &Term, row: &Row, k: i64, within: Within<'_>) -> Value {
        let row = narrow(row, term.level);
        match within {
            Within::Loop(id, _) if term.walk().any(|term| matches!(term.kind, TermKind::Node(read) if read == id)) => {}
            Within::Record(_) => {}
            _ => {
                let key = (std::ptr::from_ref(term), row, k);
                let known = self.terms.borrow().get(&key).cloned();
                let value = known.unwrap_or_else(|| self.compute(term, &key.1, k, Within::Graph));
                return self.terms.borrow_mut().entry(key).or_insert(value).clone();
            }
        }
        self.compute(term, &row, k, within)
    }

    fn compute(&self, term: &Term, row: &Row, k: i64, within: Within<'_>) -> Value {
        match (&term.kind, within) {
            (TermKind::Literal(value), _) => value.clone(),
            (TermKind::Records(_), _) => Bool(true),
            (TermKind::Key(key), _) => Value::Text(row[key].as_str().into()),
            (TermKind::Field { field, .. }, Within::Record(fields)) => fields[*field].clone(),
            (TermKind::Field { source, field }, _) => self.field(*source, *field, row, k),
            (TermKind::Node(_), Within::Loop(_, values)) => values[row].clone(),
            (TermKind::Node(id), _) => self.node(*id, row, k),
            (TermKind::At { operand, grouping }, _) => self
                .target(grouping, row, k)
                .filter(|target| self.exists(target, k))
                .map_or(Null, |target| self.value(operand, &target, k, within)),
            (TermKind::By { function, args, grouping }, _) => {
                let members =
                    self.rows(grouping.from, k).filter(|member| self.target(grouping, member, k).as_ref() == Some(row));
                summary(
                    function.name,
                    &members.map(|member| self.value(&args[0], member, k, within)).collect::<Vec<_>>(),
                )
            }
            (TermKind::Call { function, args, literals }, _) => {
                let n = literals.window.map_or(1, |window| self.topology.phase.count(window));
                match function.family {
                    Family::Plain(_) => plain(
                        function.name,
                        &args.iter().map(|arg| self.value(arg, row, k, within)).collect::<Vec<_>>(),
                    ),
                    Family::Clock(_) => Bool((k + 1) % n == 0),
                    Family::OverRecords(_) => self.over_records(function.name, &args[0], row, k, n),
                    _ if function.is_delay() && k - n < self.born(row, k) => Null,
                    _ if function.is_delay() => self.value(&args[0], row, k - n, within),
                    _ => {
                        let life = |arg: &Term| {
                            (self.born(row, k)..=k).map(|phase| self.value(arg, row, phase, within)).collect::<Vec<_>>()
                        };
                        over_phases(function.name, n as usize, &life(&args[0]), &life(args.last().unwrap()))
                    }
                }
            }
        }
    }

    fn over_records(&self, name: &str, arg: &Term, row: &Row, k: i64, n: i64) -> Value {
        let source = arg.first_source().unwrap();
        let born = self.born(row, k);
        let records = (born.max(k - n + 1)..=k)
            .filter_map(|phase| self.sources[phase as usize][source].get(row))
            .flat_map(|known| &known.fresh);
        let values: Vec<_> = records.map(|fields| self.value(arg, row, k, Within::Record(fields))).collect();
        match name {
            "silent" => Bool(values.is_empty() && born <= k - n),
            "sum" => Number(numbers(&values).iter().sum()),
            _ => summary(name, &values),
        }
    }

    fn node(&self, id: usize, row: &Row, k: i64) -> Value {
        if let Some(value) = self.nodes.borrow().get(&(id, row.clone(), k)) {
            return value.clone();
        }
        let node = &self.topology.nodes[id];
        let first = node.iteration.as_ref().map_or(&node.expr, |iteration| &iteration.start);
        let round = |term, within: Within<'_>| {
            self.rows(node.level, k).map(|row| (row.clone(), self.value(term, row, k, within))).collect()
        };
        let mut values: BTreeMap<Row, Value> = round(first, Within::Graph);
        for _ in 0..node.iteration.as_ref().map_or(0, |iteration| iteration.max_rounds) {
            let mut next: BTreeMap<Row, Value> = round(&node.expr, Within::Loop(id, &values));
            for (new, old) in next.values_mut().zip(values.values()) {
                if matches!((&*new, old), (Number(new), Number(old)) if (new - old).abs() <= node.iteration.as_ref().unwrap().precision)
                {
                    new.clone_from(old);
                }
            }
            if std::mem::replace(&mut values, next) == values {
                break;
            }
        }
        for (row, mut value) in values {
            if let (Some(Tolerance::Absolute(tolerance)), true) =
                (node.model.map(|model| model.tolerance), self.exists(&row, k - 1))
                && let (&Number(new), Number(old)) = (&value, self.node(id, &row, k - 1))
                && (new - old).abs() <= tolerance
            {
                value = Number(old);
            }
            self.nodes.borrow_mut().insert((id, row, k), value);
        }
        self.node(id, row, k)
    }

    /// Adds the next phase's sources and rows.
    fn take_in(&mut self, partitions: &[Vec<serde_json::Value>]) {
        let topology = self.topology;
        let k = self.sources.len() as i64;
        let mut sources = self.sources.last().cloned().unwrap_or(vec![BTreeMap::new(); topology.sources.len()]);
        for known in sources.iter_mut().flat_map(BTreeMap::values_mut) {
            known.fresh.clear();
        }
        let records = partitions
            .iter()
            .enumerate()
            .flat_map(|(p, records)| records.iter().enumerate().map(move |(o, record)| (p, o, record)));
        for (partition, offset, record) in records.filter(|(.., record)| record["t"].as_f64().unwrap() as i64 == k) {
            let id = record["source"].as_u64().unwrap() as usize;
            let source = &topology.sources[id];
            let read = |field: &crate::lang::topology::Field| match &record[&field.name] {
                serde_json::Value::Bool(flag) => Bool(*flag),
                serde_json::Value::String(text) => Value::Text(text.into()),
                other => other.as_f64().map_or(field.default.clone(), Number),
            };
            let row: Row = source
                .level
                .keys()
                .map(|key| (key, record[&topology.key_names[key]].as_str().unwrap().into()))
                .collect();
            let fields = Some(source.fields.iter().map(read).collect())
                .filter(|_| source.delete_when.is_none() || record["x"] != 9);
            let rank = ((record["t"].as_f64().unwrap() * 1000.0) as i64, partition, offset);
            let known = sources[id].entry(row).or_insert(Remembered {
                rank,
                fields: None,
                replaced: k,
                seen: k,
                fresh: Vec::new(),
            });
            known.fresh.extend(fields.clone());
            known.seen = k;
            if rank >= known.rank {
                known.rank = rank;
                known.fields = fields;
                known.replaced = k;
            }
        }
        for (known, source) in sources.iter_mut().zip(&topology.sources) {
            known.retain(|_, known| {
                known.fields.is_some() && source.forget_after.is_none_or(|w| k - known.seen < topology.phase.count(w))
            });
        }
        self.sources.push(sources);

        let keys = topology
            .sources
            .iter()
            .zip(&self.sources[k as usize])
            .flat_map(|(source, known)| known.keys().map(|row| (source.level, row)));
        let groups = |(level, row): (Level, &Row)| {
            let groupings = topology.groupings.iter().filter(|grouping| level.includes(grouping.from));
            groupings.filter_map(|grouping| self.target(grouping, row, k)).chain([row.clone()]).collect::<Vec<_>>()
        };
        let coarser = |row: Row| {
            (0..=row.len()).map(|len| row.clone().into_iter().take(len).collect::<Row>()).collect::<Vec<_>>()
        };
        let rows = keys.flat_map(groups).flat_map(coarser).collect();
        self.rows.push(rows);
    }

    /// `marked` holds the rows that are firing or, in other sinks, that have been written.
    fn write(&self, id: usize, k: i64, marked: &mut BTreeSet<Row>) -> Vec<SinkRow> {
        let sink = &self.topology.sinks[id];
        let fields = |row: &Row, k| -> Fields {
            sink.fields
                .iter()
                .map(|(_, term)| if self.exists(row, k) { self.value(term, row, k, Within::Graph) } else { Null })
                .collect()
        };
        let candidates: BTreeSet<Row> = self.rows(sink.level, k).chain(marked.iter()).cloned().collect();
        let write = |row: Row| {
            let condition = || self.value(sink.condition.as_ref().unwrap(), &row, k, Within::Graph);
            let (status, fields) = match (sink.trigger, self.exists(&row, k)) {
                (Trigger::Alert, false) => marked.remove(&row).then(|| (Status::Resolved, fields(&row, k - 1)))?,
                (_, false) => (marked.remove(&row) && sink.tombstones).then(|| (Status::Deleted, Vec::new()))?,
                (Trigger::Alert, true) => match condition() {
                    Bool(true) => marked.insert(row.clone()).then(|| (Status::Firing, fields(&row, k)))?,
                    other => (other != Null && marked.remove(&row)).then(|| (Status::Resolved, fields(&row, k)))?,
                },
                (trigger, true) => {
                    let writes = if trigger == Trigger::When {
                        holds(&condition())
                    } else {
                        fields(&row, k) != fields(&row, k - 1)
                    };
                    marked.extend(writes.then(|| row.clone()));
                    writes.then(|| (Status::Current, fields(&row, k)))?
                }
            };
            Some(SinkRow { key: row.into_values().collect::<Vec<_>>().join("\0").into(), status, fields })
        };
        candidates.into_iter().filter_map(write).collect()
    }
}

/// What the wanted sinks write.
pub fn evaluate(
    topology: &Topology,
    partitions: &[Vec<serde_json::Value>],
    is_wanted: impl Fn(usize) -> bool,
) -> Vec<SinkBatch> {
    let mut sheet =
        Sheet { topology, sources: Vec::new(), rows: Vec::new(), terms: RefCell::default(), nodes: RefCell::default() };
    let last = partitions.iter().flatten().map(|record| record["t"].as_f64().unwrap() as i64).max().unwrap();
    let mut batches = Vec::new();
    let mut marked = vec![BTreeSet::new(); topology.sinks.len()];
    for phase in 0..=last {
        sheet.take_in(partitions);
        for sink in (0..topology.sinks.len()).filter(|&sink| is_wanted(sink)) {
            let rows = sheet.write(sink, phase, &mut marked[sink]);
            batches.extend((!rows.is_empty()).then_some(SinkBatch { sink, phase: Phase(phase), rows }));
        }
    }
    batches
}
