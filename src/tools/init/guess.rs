//! A topology for records of no shape that is known.

use super::Sample;
use super::draft::{Column, Draft, quoted};
use super::members::{KEY_WORDS, Member, Members, TIME_WORDS, joined, nanos};
use inphase_core::data::duration::{MILLISECOND, SECOND};
use inphase_core::format::sample::Tree;
use std::collections::HashSet;

const MAX_KEY_NAMES: usize = 3;
/// As many as a topology may have key names.
const MAX_PARTS_OF_KAFKA_KEY: usize = 62;

/// Members that every record has and that repeat, for as long as each tells more rows apart.
pub fn key_members<'m>(members: &[&'m Member], records: usize) -> Vec<&'m Member> {
    let is_named = |member: &Member| member.has_word(&KEY_WORDS);
    let fits = |member: &&Member| {
        member.values.len() == records
            && (is_named(member) || (member.ty() == "text" && 2 * member.distinct() <= records.max(2)))
    };
    let mut candidates: Vec<_> = members.iter().copied().filter(fits).collect();
    // An id that never repeats names the record, and not what the record is about.
    candidates.sort_by_key(|member| {
        (member.distinct() == 1, member.distinct() == records, !is_named(member), std::cmp::Reverse(member.distinct()))
    });
    let Some(&first) = candidates.first() else { return Vec::new() };
    let pairs = |other: &Member| first.values.iter().zip(&other.values).collect::<HashSet<_>>().len();
    // The others are those that the first belongs to, as a machine does to a plant.
    let coarser = candidates[1..]
        .iter()
        .filter(|other| first.distinct() < records && other.distinct() > 1 && pairs(other) == first.distinct());
    [first].into_iter().chain(coarser.copied()).take(MAX_KEY_NAMES).collect()
}

/// The longest round length within the usual time between two of the first key's records.
pub fn phase(time: Option<&Member>, key: Option<&Member>) -> i64 {
    const LENGTHS: [i64; 7] =
        [100 * MILLISECOND, SECOND, 10 * SECOND, 60 * SECOND, 300 * SECOND, 3600 * SECOND, 86_400 * SECOND];
    let is_first_key = |row: &usize| key.is_none_or(|key| key.values.get(*row) == key.values.first());
    let rows = time.iter().flat_map(|time| time.values.iter().enumerate()).filter(|(row, _)| is_first_key(row));
    let mut times: Vec<_> = rows.filter_map(|(_, value)| nanos(value)).collect();
    times.sort_unstable();
    let mut gaps: Vec<_> =
        times.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).filter(|&gap| gap > 0).collect();
    gaps.sort_unstable();
    gaps.get(gaps.len() / 2)
        .map_or(SECOND, |&usual| LENGTHS.into_iter().rfind(|&length| length <= usual).unwrap_or(LENGTHS[0]))
}

/// Of a member of the payload. Its name leaves out `start`.
pub fn column(member: &Member, start: &str) -> Column {
    let label = member.path.strip_prefix(start).filter(|rest| !rest.is_empty()).unwrap_or(&member.path);
    Column::new(label, if member.path.is_empty() { "$value" } else { &member.path }, member.ty())
}

/// The members of the Kafka key that every record has. The only one may be the whole key.
pub fn of_kafka_key(keys: &Members, records: usize) -> Vec<(&Member, Column)> {
    let whole = keys.all.iter().filter(|member| member.values.len() >= records).take(MAX_PARTS_OF_KAFKA_KEY);
    whole.map(|member| (member, Column::new(&member.path, &joined("$key", &member.path), "text"))).collect()
}

fn find_time<'m>(members: &[&'m Member], records: usize) -> Option<&'m Member> {
    let times = members.iter().copied().filter(|member| member.is_time() && 2 * member.values.len() > records);
    times.min_by_key(|member| (!member.has_word(&TIME_WORDS), std::cmp::Reverse(member.distinct())))
}

/// The path of the array whose elements are the real records: the only one with objects, if those have the times.
fn batch(payloads: &[&Tree]) -> Option<String> {
    let members = Members::of(payloads.iter().copied());
    let with_objects: Vec<_> = members.arrays.iter().filter(|(_, has_objects)| *has_objects).collect();
    let [(path, _)] = with_objects[..] else { return None };
    let elements: Vec<_> = payloads.iter().flat_map(|payload| payload.get(path).elements()).collect();
    let inner = Members::of(elements.iter().copied());
    let has_own_time = find_time(&inner.all.iter().collect::<Vec<_>>(), elements.len()).is_some();
    (has_own_time || members.all.is_empty()).then(|| path.clone())
}

/// The record with this element in place of the array at a path.
fn with_element(tree: &Tree, path: &str, element: &Tree) -> Tree {
    let Tree::Object(members) = tree else { return tree.clone() };
    let member = |(name, member): &(String, Tree)| match path.strip_prefix(name.as_str()) {
        Some("") => (name.clone(), element.clone()),
        Some(rest) if rest.starts_with('.') => (name.clone(), with_element(member, &rest[1..], element)),
        _ => (name.clone(), member.clone()),
    };
    Tree::Object(members.iter().map(member).collect())
}

/// A payload that is an array is opened anyway.
pub fn opened(payload: &Tree) -> &[Tree] {
    if let Tree::Array(elements) = payload { elements } else { std::slice::from_ref(payload) }
}

pub fn plain(sample: &Sample) -> Draft {
    let mut draft = Draft::default();
    let mut rows: Vec<&Tree> = sample.payloads.iter().flat_map(opened).collect();
    let unnest = batch(&rows).unwrap_or_default();
    let unnested: Vec<Tree>;
    if !unnest.is_empty() {
        let elements =
            rows.iter().flat_map(|row| row.get(&unnest).elements().iter().map(move |element| (row, element)));
        unnested = elements.map(|(row, element)| with_element(row, &unnest, element)).collect();
        rows = unnested.iter().collect();
        draft.settings.push(("unnest", quoted(&unnest)));
    }
    let members = Members::of(rows.iter().copied());
    draft.notes.extend(members.notes());
    let mut rest: Vec<&Member> = members.all.iter().collect();
    let time = find_time(&rest, rows.len());
    rest.retain(|member| time.is_none_or(|time| time.path != member.path));

    // Debezium's transform that flattens an event marks a delete so.
    for marker in rest.extract_if(.., |member| member.path == "__deleted") {
        draft.helpers.push(Column::new("deleted", &marker.path, "bool"));
        draft.settings.push(("delete_when", quoted("deleted")));
    }

    let own_keys = key_members(&rest, rows.len());
    let kafka_keys = Members::of(&sample.keys);
    let mut key = of_kafka_key(&kafka_keys, rows.len());
    let is_same = own_keys.first().zip(key.first()).is_some_and(|(own, (other, _))| own.values == other.values);
    // Only the Kafka key is in a tombstone.
    if key.is_empty() || (is_same && !sample.is_compacted) {
        key = own_keys.iter().map(|&member| (member, column(member, &unnest))).collect();
    } else if is_same && key.len() == 1 {
        key[0].1.label.clone_from(&own_keys[0].path);
    }
    rest.retain(|member| {
        key.iter().all(|(key, column)| {
            column.label != member.path && !std::ptr::eq(*key, *member) || key.values != member.values
        })
    });

    draft.phase = Some(phase(time, key.first().map(|(member, _)| *member)));
    draft.settings.extend(time.filter(|time| time.is_compact_date()).map(|_| ("time_format", quoted("%Y%m%d"))));
    draft.time = time.map(|time| column(time, ""));
    draft.key = key.into_iter().map(|(_, column)| column).collect();
    draft.fields = rest.into_iter().map(|member| column(member, &unnest)).collect();
    draft.has_deletes = sample.is_compacted || !draft.helpers.is_empty();
    draft
}
