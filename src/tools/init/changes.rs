//! Topologies for the events of change data capture: Debezium's, Maxwell's and Canal's.

use super::Sample;
use super::draft::{Column, Draft, quoted};
use super::guess::{column, key_members, of_kafka_key, opened};
use super::members::{Member, Members, joined, words};
use inphase_core::format::sample::Tree;
use std::collections::BTreeMap;

struct Shape {
    name: &'static str,
    /// The members that all its events have.
    marks: &'static [&'static str],
    /// The members that say which table it is.
    table: [&'static str; 2],
    /// Where the row is, and where it is instead in a delete.
    rows: &'static [&'static str],
    /// The first that most events have.
    times: &'static [&'static str],
    /// The member that says what happened, with its values for a change of a row. The last is for a delete.
    operation: (&'static str, &'static [&'static str]),
}

const SHAPES: [Shape; 3] = [
    Shape {
        name: "Debezium",
        marks: &["op", "source"],
        table: ["source.db", "source.table"],
        rows: &["after", "before"],
        // Not `source.ts_ms`, which some connectors leave at zero in a snapshot.
        times: &["ts_ms"],
        operation: ("op", &["c", "r", "u", "d"]),
    },
    Shape {
        name: "Canal",
        marks: &["isDdl", "type", "table"],
        table: ["database", "table"],
        rows: &["data"],
        times: &["es", "ts"],
        operation: ("type", &["INSERT", "UPDATE", "DELETE"]),
    },
    Shape {
        name: "Maxwell",
        marks: &["database", "table", "type", "ts"],
        table: ["database", "table"],
        rows: &["data"],
        times: &["ts"],
        operation: ("type", &["insert", "bootstrap-insert", "update", "delete"]),
    },
];

pub fn recognise(sample: &Sample) -> Option<Draft> {
    SHAPES.iter().find_map(|shape| {
        let is_change = |event: &Tree| {
            let (member, changes) = shape.operation;
            shape.marks.iter().all(|mark| event.has(mark))
                && event.get(member).text().is_some_and(|op| changes.contains(&op))
        };
        let (events, keys): (Vec<&Tree>, Vec<&Tree>) =
            sample.payloads.iter().zip(&sample.keys).filter(|(event, _)| is_change(event)).unzip();
        (2 * events.len() > sample.payloads.len()).then(|| shape.draft(&events, &keys))
    })
}

/// The columns of the primary key, as the events or their Kafka keys name them.
fn named_key(events: &[&Tree], keys: &Members) -> Vec<String> {
    let listed = ["pkNames", "primary_key_columns"].into_iter().flat_map(|name| events[0].get(name).elements());
    let listed: Vec<String> = listed.filter_map(Tree::text).map(String::from).collect();
    let of_maxwell: Vec<String> =
        keys.all.iter().filter_map(|member| Some(member.path.strip_prefix("pk.")?.into())).collect();
    let of_debezium = keys.all.iter().map(|member| member.path.clone()).collect();
    [listed, of_maxwell, of_debezium].into_iter().find(|names| !names.is_empty()).unwrap_or_default()
}

/// `id`, or else the first column whose name ends so.
fn likely_key<'m>(columns: &[&'m Member], rows: usize) -> Vec<&'m Member> {
    let is_whole = |member: &&Member| member.values.len() == rows;
    let ids = columns
        .iter()
        .copied()
        .filter(is_whole)
        .filter(|member| words(&member.path).last().is_some_and(|last| last == "id"));
    ids.min_by_key(|member| words(&member.path).len() > 2).map_or_else(|| key_members(columns, rows), |id| vec![id])
}

impl Shape {
    fn draft(&self, events: &[&Tree], keys: &[&Tree]) -> Draft {
        let start = self.rows[0];
        // Rows of different tables may have one key, so it takes only the table with the most events.
        let table_of = |event: &Tree| self.table.map(|path| event.get(path).text().unwrap_or_default().to_string());
        let mut tables: BTreeMap<[String; 2], usize> = BTreeMap::new();
        events.iter().for_each(|event| *tables.entry(table_of(event)).or_default() += 1);
        let table = tables.iter().max_by_key(|(_, count)| **count).map(|(table, _)| table.clone()).unwrap_or_default();
        let (events, keys): (Vec<&Tree>, Vec<&Tree>) =
            events.iter().zip(keys).filter(|(event, _)| table_of(event) == table).unzip();
        let events = &events[..];
        let row_of = |event: &&'_ Tree| self.rows.iter().position(|path| *event.get(path) != Tree::Null);
        let rows: Vec<&Tree> =
            events.iter().filter_map(|event| Some(event.get(self.rows[row_of(event)?]))).flat_map(opened).collect();
        let members = Members::of(rows.iter().copied()).under(start);
        let mut columns: Vec<&Member> = members.all.iter().collect();
        let mut draft = Draft { has_deletes: true, ..Draft::default() };
        draft.notes.push(format!("These are {}'s events. The fields are the row's columns.", self.name));
        draft.notes.push(
            "This mirrors the table. If each new row is an event, such as a payment, key the source by what".into(),
        );
        draft
            .notes
            .push("the rule is about, such as the card, and keep only inserts. The cookbook has a fraud rule.".into());
        draft.notes.extend(members.notes());
        if events.iter().any(|event| matches!(event.get(start), Tree::Array(_))) {
            draft.settings.push(("unnest", quoted(start)));
        }

        let keys = Members::of(keys.iter().copied());
        let named = named_key(events, &keys);
        let find = |name: &String| columns.iter().copied().find(|member| member.path == joined(start, name));
        let of_row = named.iter().map(find).collect::<Option<Vec<_>>>().filter(|found| !found.is_empty());
        // MongoDB's events have no row in a delete, and call its id otherwise.
        let of_kafka =
            of_kafka_key(&keys, events.len()).into_iter().filter(|_| self.name == "Debezium" && of_row.is_none());
        draft.key = of_kafka.map(|(_, column)| column).collect();
        if draft.key.is_empty() {
            let key = of_row.unwrap_or_else(|| likely_key(&columns, rows.len()));
            draft.key = key.iter().map(|member| self.key_column(member)).collect();
            // The tombstone after a delete has nothing but its Kafka key.
            for column in &mut draft.key {
                let in_key = keys.all.iter().find(|member| column.label.strip_prefix('.') == Some(&member.path));
                column.paths.extend(in_key.map(|member| joined("$key", &member.path)));
            }
            columns.retain(|member| key.iter().all(|key| key.path != member.path));
        }

        let (operation, changes) = self.operation;
        let listed = changes.iter().map(|change| format!("'{change}'")).collect::<Vec<_>>().join(", ");
        let mut condition = format!("change in ({listed})");
        // Only Debezium has a topic for each table by default.
        if tables.len() > 1 || self.name != "Debezium" {
            draft.notes.push("It reads one table. Copy the source for another.".into());
            for ((name, path), value) in ["from_database", "from_table"].into_iter().zip(self.table).zip(&table) {
                if !value.is_empty() && !value.contains('\'') {
                    condition += &format!(" and {name} == '{value}'");
                    draft.helpers.push(Column::new(name, path, "text"));
                }
            }
        }
        draft.settings.push(("where", quoted(&condition)));
        draft.settings.push(("delete_when", quoted(&format!("change == '{}'", changes[changes.len() - 1]))));
        draft.helpers.push(Column::new("change", operation, "text"));
        let has =
            |path: &&&str| 2 * events.iter().filter(|event| event.get(path).text().is_some()).count() > events.len();
        draft.time = self.times.iter().find(has).map(|path| Column::new("", path, "time"));
        draft.fields = columns.into_iter().map(|member| column(member, start)).collect();
        draft
    }

    fn key_column(&self, member: &Member) -> Column {
        let name = member.path.strip_prefix(self.rows[0]).unwrap_or_default();
        Column { label: name.into(), paths: self.rows.iter().map(|row| format!("{row}{name}")).collect(), ty: "text" }
    }
}
