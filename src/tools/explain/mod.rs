//! `inphase explain`

mod stages;

use crate::cli::common;
use crate::cli::common::{Failure, Outcome, Warnings, table};
use crate::figure::{Drawing, Figure, Kind};
use inphase_core::data::duration;
use inphase_core::format::BinaryEncoder;
use inphase_core::format::schemas::Side;
use inphase_core::instance::topics::{exchange_topic, state_topic};
use inphase_core::lang::topology::{Each, Level, Topology, Trigger, dead_letter_topic};
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::plan::{ColumnId, ModelView, Op, Plan, SourceColumn};
use std::collections::{BTreeSet, HashMap};
use std::io::Write;
use std::path::PathBuf;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Dot,
    Mermaid,
}

#[derive(clap::Args)]
pub struct Args {
    topology: PathBuf,
    #[arg(long, default_value = "text")]
    format: Format,
    /// Also show the stages and hops of a group with this many tasks
    #[arg(long, value_name = "N", default_value = "1", value_parser = crate::settings::deployment::task_count)]
    tasks: usize,
    /// Print only the schema of this sink's records: Protobuf if it is that, and otherwise Avro
    #[arg(long, value_name = "SINK", conflicts_with_all = ["format", "tasks"])]
    schema: Option<String>,
}

pub fn run(args: &Args) -> Outcome {
    let plan = common::load(&args.topology, Warnings::Hidden)?;
    let topology = &plan.topology;
    if let Some(name) = &args.schema {
        let sink = topology.sinks.iter().find(|sink| sink.name == *name);
        let sink = sink.ok_or_else(|| Failure::Usage(format!("there is no sink `{name}`")))?;
        return Ok(writeln!(std::io::stdout(), "{}", BinaryEncoder::new(topology, sink).schema(Side::Payload))?);
    }
    let text = match args.format {
        Format::Text => format!(
            "{}, in phases of {}\n\nLevels\n{}\nVertices\n{}\nKafka\n{}{}",
            topology.name,
            duration::show(topology.phase.0),
            levels(&plan),
            vertices(&plan),
            kafka(topology, args.tasks),
            stages::describe(&PhysicalPlan::new(&plan, args.tasks))
        ),
        Format::Dot => dot(&Drawing::new(topology)),
        Format::Mermaid => mermaid(&Drawing::new(topology)),
    };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

fn listed(names: impl Iterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<String> = names.map(|name| name.as_ref().into()).collect();
    if names.is_empty() { "-".into() } else { names.join(", ") }
}

fn levels(Plan { topology, columns, .. }: &Plan) -> String {
    let all: BTreeSet<(usize, Level)> = columns.iter().map(|column| (column.level.len(), column.level)).collect();
    let row = |&(_, level): &(usize, Level)| {
        let sources =
            topology.sources.iter().filter(|source| source.level.includes(level)).map(|source| source.name.as_str());
        let is_grouped =
            topology.groupings.iter().any(|grouping| !grouping.is_projection() && grouping.to.includes(level));
        let nodes = topology.nodes.iter().filter(|node| node.level == level).map(|node| &node.name);
        [topology.show_level(level), listed(sources.chain(is_grouped.then_some("`by`"))), listed(nodes)]
    };
    table(["level", "has rows from", "nodes"], all.iter().rev().map(row))
}

fn describe(plan: &Plan, id: ColumnId, names: &HashMap<ColumnId, Vec<&str>>) -> String {
    let what = match &plan.columns[id].op {
        Op::Plain(_) => "plain".into(),
        Op::Gather => match &plan.columns[plan.columns[id].inputs[0]].op {
            Op::Source(SourceColumn::Link(link)) if link.is_projection() => "coarser row".into(),
            _ => "at".into(),
        },
        Op::Aggregate(function, _) => format!("{} by", function.name),
        Op::RecordGather => "lookup for each record".into(),
        Op::Top(k) => format!("top {k} by"),
        Op::Timed { function, literals } => {
            let call =
                literals.show_window().map_or(function.name.into(), |window| format!("{} {window}", function.name));
            let is_running = plan.columns[id].per_record.as_ref().is_some_and(|own| own.running_for.is_some());
            if is_running { format!("running {call}") } else { call }
        }
        &Op::Source(SourceColumn::Time(source)) => format!("time({})", plan.topology.sources[source].name),
        Op::Model { view: ModelView::Sent, .. } => "sent".into(),
        Op::Model { view: ModelView::Trend, .. } => "trend".into(),
        Op::Model { model, .. } => if model.is_linear { "linear model" } else { "tolerance" }.into(),
        Op::Loop(inner) => format!("loop of up to {} rounds", inner.max_rounds),
        Op::Sink(sink) => format!("sink {}", plan.topology.sinks[*sink].name),
        &Op::Source(SourceColumn::Field { source, field }) => {
            let source = &plan.topology.sources[source];
            format!("{}.{}", source.name, source.fields[field].name)
        }
        Op::Source(_) | Op::LoopValue | Op::Export(_) | Op::Elsewhere => "keys".into(),
    };
    names.get(&id).map_or(what.clone(), |names| format!("{} = {what}", names.join(" = ")))
}

fn node_names(plan: &Plan) -> HashMap<ColumnId, Vec<&str>> {
    let mut names: HashMap<ColumnId, Vec<&str>> = HashMap::new();
    for (columns, node) in plan.node_columns.iter().zip(&plan.topology.nodes) {
        names.entry(columns.seen).or_default().push(&node.name);
    }
    names
}

/// Numbered from 1, so that m(v) is the highest vertex that may run a phase once 1 to v are done with it.
fn vertices(plan: &Plan) -> String {
    let shape = &plan.shape;
    let topology = &plan.topology;
    let names = node_names(plan);
    let mut predecessors = vec![Vec::new(); shape.len()];
    for (vertex, successors) in shape.successors.iter().enumerate() {
        for &successor in successors {
            predecessors[successor].push((vertex + 1).to_string());
        }
    }
    let row = |(vertex, columns): (usize, &Vec<ColumnId>)| {
        let (level, what) = match vertex {
            0 => ("-".into(), format!("sources {}", listed(topology.sources.iter().map(|source| &source.name)))),
            _ => {
                let levels: BTreeSet<_> =
                    columns.iter().map(|&id| topology.show_level(plan.columns[id].level)).collect();
                let cycle = if columns.len() > 1 { "a cycle of " } else { "" };
                (
                    listed(levels.iter()),
                    cycle.to_string() + &listed(columns.iter().map(|&id| describe(plan, id, &names))),
                )
            }
        };
        let [number, layer, m] =
            [vertex + 1, shape.layers[vertex], shape.m[vertex + 1]].map(|number| number.to_string());
        [number, layer, m, level, what, listed(predecessors[vertex].iter())]
    };
    table(["v", "layer", "m(v)", "level", "computes", "after"], plan.vertices.iter().enumerate().map(row))
        + &format!("Once vertices 1 to v are done with a phase, 1 to m(v) may run it. m(0) = {}.\n", shape.m[0])
}

fn kafka(topology: &Topology, tasks: usize) -> String {
    let named = topology.named_topics().into_iter().map(|topic| {
        let sources = topology.sources_of(topic).map(|(_, source)| &source.name);
        [topic.into(), format!("read once, for {}", listed(sources))]
    });
    let patterns = topology.sources.iter().filter(|source| source.topics.named().is_empty());
    let reads =
        named.chain(patterns.map(|source| [source.topics.to_string(), format!("all that match, for {}", source.name)]));
    let writes = topology.sinks.iter().map(|sink| {
        let when = match sink.trigger {
            Trigger::Alert => "alerts",
            Trigger::Each if matches!(sink.each, Some(Each::Pair { .. })) => "each pair of records",
            Trigger::Each => "each record",
            Trigger::When => "rows while its condition holds",
            Trigger::Change => "rows that change",
        };
        let tombstones = if sink.tombstones { ", and tombstones" } else { "" };
        [
            sink.topic.clone(),
            format!("written by {}: {when}{tombstones}, keyed by {}", sink.name, topology.show_level(sink.level)),
        ]
    });
    let internal = [
        (state_topic(&topology.name), "journal and snapshots"),
        (dead_letter_topic(&topology.name), "records turned away"),
    ];
    let exchange = exchange_topic(&topology.name, tasks).map(|topic| (topic, "records and rows between tasks"));
    let internal = internal.into_iter().chain(exchange).map(|(topic, what)| [topic, what.into()]);
    let shares = match tasks {
        1 => "one task, which reads every partition".into(),
        _ => format!("{tasks} tasks, which share the partitions and the rows"),
    };
    table(["topic", "use"], reads.chain(writes).chain(internal))
        + &format!("The consumer group `{}` has {shares}; further instances stand by.\n", topology.name)
}

fn dot(drawing: &Drawing) -> String {
    let escaped = |text: &str| {
        text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace(char::is_control, " ")
    };
    let mut text = "digraph {\n  rankdir=LR\n".to_string();
    for (id, Figure { kind, name, detail, .. }) in drawing.figures.iter().enumerate() {
        let shape = match kind {
            Kind::Source => "cylinder",
            Kind::Node => "ellipse",
            Kind::Sink => "box",
        };
        text += &format!("  v{id} [shape={shape}, label=\"{}\\n{}\"]\n", escaped(name), escaped(detail));
    }
    text + &drawing.arrows.iter().map(|(from, to)| format!("  v{from} -> v{to}\n")).collect::<String>() + "}\n"
}

fn mermaid(drawing: &Drawing) -> String {
    let escape = |c: char| {
        if c.is_alphanumeric() || " ,{}_-".contains(c) { c.to_string() } else { format!("#{};", u32::from(c)) }
    };
    let escaped = |text: &str| text.chars().map(escape).collect::<String>();
    let mut text = "flowchart LR\n".to_string();
    for (id, Figure { kind, name, detail, .. }) in drawing.figures.iter().enumerate() {
        let (open, close) = match kind {
            Kind::Source => ("[(", ")]"),
            Kind::Node => ("(", ")"),
            Kind::Sink => ("[[", "]]"),
        };
        text += &format!("  v{id}{open}\"{}<br>{}\"{close}\n", escaped(name), escaped(detail));
    }
    text + &drawing.arrows.iter().map(|(from, to)| format!("  v{from} --> v{to}\n")).collect::<String>()
}
