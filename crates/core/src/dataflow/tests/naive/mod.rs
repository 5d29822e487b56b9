//! The contract taken literally, for what `random` generates: every term, for every row, in every phase, from
//! the whole history. It shares only the checker with the engine.

mod functions;
mod records;
mod sinks;

use crate::data::Value::{Bool, Null, Number};
use crate::data::{Phase, Value};
use crate::dataflow::SinkBatch;
use crate::lang::expr::functions::Family;
use crate::lang::topology::{Grouping, Level, Side, Term, TermKind, Tolerance, Topology};
use functions::{arg_extreme, numbers, over_all_values, over_phases, summary, with_literals};
use records::Record;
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
    /// This phase's records, in order.
    fresh: Vec<Record>,
}

/// Where a term is evaluated.
#[derive(Clone, Copy)]
enum Within<'a> {
    Graph,
    Loop(usize, &'a BTreeMap<Row, Value>),
}

struct Sheet<'a> {
    topology: &'a Topology,
    /// By phase, which counts from 0, and by source.
    sources: Vec<Vec<BTreeMap<Row, Remembered>>>,
    rows: Vec<BTreeSet<Row>>,
    terms: RefCell<HashMap<(*const Term, Row, i64), Value>>,
    nodes: RefCell<HashMap<(usize, Row, i64), Value>>,
    /// By term, and the record's place.
    for_records: RefCell<HashMap<(*const Term, records::Order), Value>>,
}

fn narrow(row: &Row, level: Level) -> Row {
    level.keys().map(|key| (key, row[&key].clone())).collect()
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
            Side::Text(ref text) => Some(text.to_string()),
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
            (TermKind::Time(source), _) => {
                self.sources[k as usize][*source].get(row).map_or(Null, |known| Number(known.rank.0 as f64 / 1000.0))
            }
            (TermKind::Top { operand, k: most, grouping }, _) => {
                let group = self.target(grouping, row, k);
                let members = self.rows(term.level, k).filter(|member| self.target(grouping, member, k) == group);
                let rank = |member| {
                    Some((
                        std::cmp::Reverse(Number(*numbers([&self.value(operand, member, k, within)]).first()?)),
                        member,
                    ))
                };
                let ranked: BTreeSet<_> = members.filter_map(rank).filter(|_| group.is_some()).collect();
                let place = ranked.iter().take(*most).position(|(_, member)| *member == row);
                place.map_or(Null, |place| Number(place as f64 + 1.0))
            }
            (TermKind::Field { source, field }, _) => self.field(*source, *field, row, k),
            (TermKind::Node(_), Within::Loop(_, values)) => values[row].clone(),
            (TermKind::Node(id), _) => self.node(*id, row, k),
            (TermKind::At { operand, grouping }, _) => self
                .target(grouping, row, k)
                .filter(|target| self.exists(target, k))
                .map_or(Null, |target| self.value(operand, &target, k, within)),
            (TermKind::By { function, args, grouping }, _) => {
                let members = || {
                    self.rows(grouping.from, k).filter(|member| self.target(grouping, member, k).as_ref() == Some(row))
                };
                let values = |arg| members().map(|member| self.value(arg, member, k, within)).collect::<Vec<_>>();
                match function.name {
                    "arg_max" => arg_extreme(&values(&args[0]), &values(&args[1]), 1.0),
                    "arg_min" => arg_extreme(&values(&args[0]), &values(&args[1]), -1.0),
                    name => summary(name, &values(&args[0])),
                }
            }
            (TermKind::Call { function, args, literals }, _) => {
                let n = literals.window.map_or(1, |window| self.topology.phase.count(window));
                match function.family {
                    Family::Plain(_) => {
                        let values: Vec<_> = args.iter().map(|arg| self.value(arg, row, k, within)).collect();
                        with_literals(function.name, &values, literals)
                    }
                    // No run is as long as an hour, and the epoch was a Thursday.
                    Family::Clock(_) => match function.name {
                        "now" => Number(k as f64),
                        "hour" => Number(0.0),
                        "weekday" => Number(4.0),
                        _ => Bool((k + 1) % n == 0),
                    },
                    Family::OverRecords(_) => self.over_records(term, row, k, None),
                    // Only nodes without a linear model are asked, and those send whenever their value changes.
                    _ if function.name == "sent" => {
                        let before =
                            if self.exists(row, k - 1) { self.value(&args[0], row, k - 1, within) } else { Null };
                        Bool(self.value(&args[0], row, k, within) != before)
                    }
                    _ if function.name == "trend" => {
                        if self.value(&args[0], row, k, within) == Null {
                            Null
                        } else {
                            Number(0.0)
                        }
                    }
                    _ if function.can_see_records() => {
                        let life = (self.born(row, k)..=k).map(|phase| self.all_values(&args[0], row, phase));
                        over_all_values(function.name, n as usize, &life.collect::<Vec<_>>())
                    }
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
        let source_of = |record: &serde_json::Value| record["source"].as_u64().unwrap() as usize;
        let own_phase = |record: &serde_json::Value| record["t"].as_f64().unwrap() as i64;
        let starters = partitions.iter().flatten().filter(|record| !topology.sources[source_of(record)].is_table);
        let first = starters.map(own_phase).min().unwrap();
        for (partition, offset, record) in records.filter(|(.., record)| own_phase(record).max(first) == k) {
            let id = source_of(record);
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
            let order = (k, rank.0, id, partition, offset);
            known.fresh.extend(fields.clone().map(|fields| Record { order, fields }));
            known.fresh.sort_by_key(|record| record.order);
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
}

/// What the wanted sinks write.
pub fn evaluate(
    topology: &Topology,
    partitions: &[Vec<serde_json::Value>],
    is_wanted: impl Fn(usize) -> bool,
) -> Vec<SinkBatch> {
    let (sources, rows, terms, nodes, for_records) = Default::default();
    let mut sheet = Sheet { topology, sources, rows, terms, nodes, for_records };
    let last = partitions.iter().flatten().map(|record| record["t"].as_f64().unwrap() as i64).max().unwrap();
    let mut batches = Vec::new();
    let mut marked = vec![BTreeMap::new(); topology.sinks.len()];
    for phase in 0..=last {
        sheet.take_in(partitions);
        for sink in (0..topology.sinks.len()).filter(|&sink| is_wanted(sink)) {
            let rows = sheet.write(sink, phase, &mut marked[sink]);
            batches.extend((!rows.is_empty()).then_some(SinkBatch::new(sink, Phase(phase), rows)));
        }
    }
    batches
}
