//! Migrates the keys of format 1, where `$key` still had its quotes, its envelope or its schema's prefix.
//!
//! Each such row takes the key that its next record will have. Sinks are left as they are: they find that the old rows
//! are gone, and so resolve their alerts.

use crate::checkpoint::{Corrupt, Section, SectionWriter, Sections};
use crate::data::{Batch, PhasedBatch, key};
use crate::format::plain_key;
use crate::lang::topology::{Format, KeyId, Level, Path};
use crate::plan::{ColumnId, Fingerprint, Op, Plan, SourceColumn};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

#[derive(Default)]
struct Renaming {
    /// By key name, and then by the old value.
    values: HashMap<KeyId, HashMap<String, String>>,
    /// Those that had any such key.
    sources: BTreeSet<usize>,
}

impl Renaming {
    fn learn(&mut self, plan: &Plan, source: usize, key: &str) {
        let settings = &plan.topology.sources[source];
        for ((name, (_, path)), value) in settings.level.keys().zip(&settings.key).zip(key::values(key)) {
            let may_be_wrapped =
                *path == Path::Key && (settings.format == Format::Json || settings.key_schema.is_none());
            if let Some(plain) = plain_key(value.as_bytes()).filter(|plain| may_be_wrapped && *plain != value) {
                self.values.entry(name).or_default().insert(value.into(), plain);
                self.sources.insert(source);
            }
        }
    }

    fn apply(&self, level: Level, key: &str) -> String {
        let mut renamed = String::new();
        for (place, (name, value)) in level.keys().zip(key::values(key)).enumerate() {
            renamed.extend((place > 0).then_some(key::SEPARATOR));
            let plain = self.values.get(&name).and_then(|values| values.get(&*value));
            key::push_value(&mut renamed, plain.map_or(&value, String::as_str));
        }
        renamed
    }

    /// Whether all the records that a column has seen came from sources that had such keys.
    fn concerns_all_of(&self, plan: &Plan, column: ColumnId) -> bool {
        let mut visited = HashSet::new();
        let mut stack = vec![column];
        while let Some(id) = stack.pop() {
            match plan.columns[id].op {
                Op::Source(SourceColumn::Field { source, .. } | SourceColumn::Records(source))
                    if !self.sources.contains(&source) =>
                {
                    return false;
                }
                _ => stack.extend(plan.columns[id].inputs.iter().filter(|&&input| visited.insert(input))),
            }
        }
        true
    }

    /// Another source may have had the row under its plain key. `prefers_renamed` says whose state is then kept.
    fn rewrite(
        &self,
        all: &Sections<'_>,
        (fingerprint, level): (Fingerprint, Level),
        prefers_renamed: bool,
    ) -> Result<Vec<Section>, Corrupt> {
        let mut rows = BTreeMap::new();
        all.each_encoded(fingerprint, |key, version, state| {
            let renamed = self.apply(level, key);
            if (renamed != key) == prefers_renamed || !rows.contains_key(&renamed) {
                rows.insert(renamed, (version, state.0));
            }
            Ok(())
        })?;
        let mut writers = BTreeMap::new();
        for (key, (version, state)) in rows {
            writers.entry(version).or_insert_with(|| SectionWriter::new(fingerprint, version)).put_encoded(&key, state);
        }
        Ok(writers.into_values().flat_map(SectionWriter::finish).collect())
    }

    fn rewrite_batch(&self, level: Level, slices: &mut PhasedBatch) {
        let old = slices[0].1.batch.clone();
        let mut new = Batch { keys: String::new(), key_ends: Vec::new(), ..Batch::clone(&old) };
        for row in 0..old.len() {
            new.keys += &self.apply(level, old.key(row));
            new.key_ends.push(new.keys.len());
        }
        let new = Arc::new(new);
        slices.iter_mut().for_each(|(_, slice)| slice.batch = new.clone());
    }
}

/// Returns whether there was any such key.
pub fn unwrap_keys(plan: &Plan, sections: &mut Vec<Section>, open: &mut [PhasedBatch]) -> Result<bool, Corrupt> {
    let all = Sections::of(sections);
    let mut renaming = Renaming::default();
    for port in &plan.input_ports {
        all.each_encoded(port.fingerprint, |key, _, _| {
            renaming.learn(plan, port.number, key);
            Ok(())
        })?;
    }
    for (_, slice) in open.iter().flatten() {
        slice.rows.clone().for_each(|row| renaming.learn(plan, slice.batch.source, slice.batch.key(row)));
    }
    if renaming.sources.is_empty() {
        return Ok(false);
    }

    let mut rewritten = HashMap::new();
    for port in &plan.input_ports {
        rewritten.insert(port.fingerprint, renaming.rewrite(&all, (port.fingerprint, port.level), true)?);
    }
    for (id, column) in plan.columns.iter().enumerate().filter(|(_, column)| !matches!(column.op, Op::Sink(_))) {
        let prefers_renamed = renaming.concerns_all_of(plan, id);
        rewritten
            .insert(column.fingerprint, renaming.rewrite(&all, (column.fingerprint, column.level), prefers_renamed)?);
    }
    sections.retain(|section| !rewritten.contains_key(&section.fingerprint()));
    sections.extend(rewritten.into_values().flatten());
    for slices in open {
        renaming.rewrite_batch(plan.topology.sources[slices[0].1.batch.source].level, slices);
    }
    Ok(true)
}
