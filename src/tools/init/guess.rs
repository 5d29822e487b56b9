//! From a sample's members to a topology that reads them.

use inphase_core::data::duration::{MILLISECOND, SECOND};
use inphase_core::data::{Nanos, duration};
use inphase_core::format::survey::{Member, Survey};
use inphase_core::lang::expr::syntax::KEYWORDS;
use inphase_core::lang::expr::time;
use inphase_core::lang::topology::Format;
use jiff::tz::TimeZone;
use std::collections::HashSet;

const TIME_WORDS: [&str; 8] = ["time", "timestamp", "ts", "t", "date", "datetime", "at", "when"];
const KEY_WORDS: [&str; 4] = ["id", "key", "serial", "uuid"];
/// The sink would have them twice, or may not have them at all.
const RESERVED: [&str; 2] = ["time", "sink"];
const MAX_KEY_NAMES: usize = 3;

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// `deviceId` and `device_id` both have `id`.
fn words(path: &str) -> Vec<String> {
    let mut spaced = String::new();
    for c in path.chars() {
        spaced.extend((c.is_uppercase() && spaced.ends_with(char::is_lowercase)).then_some(' ').into_iter().chain([c]));
    }
    spaced
        .to_lowercase()
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(Into::into)
        .collect()
}

#[derive(Default)]
struct Names(HashSet<String>);

impl Names {
    fn make(&mut self, from: &str, fallback: &str) -> String {
        let mut name: String = Some(words(from).join("_")).filter(|name| !name.is_empty()).unwrap_or(fallback.into());
        if name.starts_with(|c: char| c.is_ascii_digit()) {
            name.insert(0, '_');
        }
        while RESERVED.contains(&&*name) || KEYWORDS.contains(&&*name) || !self.0.insert(name.clone()) {
            name.push('_');
        }
        name
    }
}

fn has_word(member: &Member, among: &[&str]) -> bool {
    words(&member.path).iter().any(|word| among.contains(&word.as_str()))
}

fn known(member: &Member) -> impl Iterator<Item = &str> {
    member.values.iter().map(String::as_str).filter(|value| !["", "NA", "N/A", "#N/A", "NULL"].contains(value))
}

fn is_number(member: &Member) -> bool {
    known(member).all(|value| value.parse::<f64>().is_ok() || crate::files::is_number(value))
}

/// Like 20240304, which would pass for an epoch number.
fn is_compact_date(member: &Member) -> bool {
    known(member).all(|value| value.len() == 8 && time::by_pattern(value, "%Y%m%d", &TimeZone::UTC).is_some())
}

/// A number is a time only under a time's name.
fn is_time(member: &Member) -> bool {
    let is_dated =
        |value: &str| value.parse::<f64>().is_err() && (nanos(value).is_some() || crate::files::is_date(value));
    known(member).next().is_some()
        && (known(member).all(is_dated)
            || (has_word(member, &TIME_WORDS) && known(member).all(|value| nanos(value).is_some())))
}

fn nanos(value: &str) -> Option<i64> {
    time::auto(value, None, &TimeZone::UTC)?.try_into().ok()
}

fn type_of(member: &Member) -> &'static str {
    match member {
        _ if known(member).all(|value| ["true", "false"].contains(&&*value.to_lowercase())) => "bool",
        _ if is_time(member) => "time",
        _ if is_number(member) => "number",
        _ => "text",
    }
}

fn distinct(member: &Member) -> usize {
    member.values.iter().collect::<HashSet<_>>().len()
}

/// Members that every record has and that repeat, for as long as each tells more rows apart.
fn key_members<'m>(members: &[&'m Member], records: usize) -> Vec<&'m Member> {
    let is_named = |member: &Member| has_word(member, &KEY_WORDS);
    let fits = |member: &&Member| {
        member.values.len() == records
            && (is_named(member) || (type_of(member) == "text" && 2 * distinct(member) <= records.max(2)))
    };
    let mut candidates: Vec<_> = members.iter().copied().filter(fits).collect();
    // An id that never repeats names the record, and not what the record is about.
    candidates
        .sort_by_key(|member| (distinct(member) == records, !is_named(member), std::cmp::Reverse(distinct(member))));
    let Some(&first) = candidates.first() else { return Vec::new() };
    let pairs = |other: &Member| first.values.iter().zip(&other.values).collect::<HashSet<_>>().len();
    // The others are those that the first belongs to, as a machine does to a plant.
    let coarser = candidates[1..]
        .iter()
        .filter(|other| distinct(first) < records && distinct(other) > 1 && pairs(other) == distinct(first));
    [first].into_iter().chain(coarser.copied()).take(MAX_KEY_NAMES).collect()
}

/// The longest round length within the usual time between two of the first key's records.
fn phase(time: Option<&Member>, key: Option<&Member>) -> i64 {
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

pub fn topology(topic: &str, payloads: &Survey, keys: &Survey, records: usize) -> String {
    let mut names = Names::default();
    let mut rest: Vec<&Member> = payloads.members.iter().collect();
    let source = names.make(topic, "events");
    let path = |member: &Member, whole: &str, prefix: &str| {
        quoted(&if member.path.is_empty() { whole.into() } else { format!("{prefix}{}", member.path) })
    };

    let times = rest.iter().copied().filter(|member| is_time(member) && 2 * member.values.len() > records);
    let time = times.min_by_key(|member| (!has_word(member, &TIME_WORDS), std::cmp::Reverse(distinct(member))));
    rest.retain(|member| time.is_none_or(|time| time.path != member.path));
    let own_keys = key_members(&rest, records);
    let has_members = keys.members.iter().any(|member| !member.path.is_empty());
    let kafka_keys: Vec<_> = keys
        .members
        .iter()
        .filter(|member| member.values.len() >= records && member.path.is_empty() != has_members)
        .collect();
    let key: Vec<_> = match kafka_keys.is_empty()
        || own_keys.first().is_some_and(|own| own.values == kafka_keys[0].values)
    {
        true => own_keys.iter().map(|member| (*member, path(member, "$value", ""))).collect(),
        false => kafka_keys.iter().take(MAX_KEY_NAMES).map(|member| (*member, path(member, "$key", "$key."))).collect(),
    };
    rest.retain(|member| key.iter().all(|(key, _)| key.path != member.path || key.values != member.values));

    let length = duration::show(Nanos(phase(time, key.first().map(|(member, _)| *member))));
    let mut text = format!("# Guessed from {records} records. Check the key and the time, and then write the rules.\n");
    text += &format!(
        "name = {}\nphase = \"{length}\"\n\n[sources.{source}]\ntopic = {}\n",
        quoted(&source.replace('_', "-")),
        quoted(topic)
    );
    text += if payloads.format == Format::Avro { "format = \"avro\"\n" } else { "" };
    let key: Vec<_> =
        key.iter().map(|(member, path)| format!("{} = {path}", names.make(&member.path, "key"))).collect();
    text += &if key.is_empty() { "key = []\n".into() } else { format!("key = {{ {} }}\n", key.join(", ")) };
    text += &time.map_or("# The time is Kafka's timestamp. A file needs a `time`.\n".into(), |time| {
        let format = if is_compact_date(time) { "time_format = \"%Y%m%d\"\n" } else { "" };
        format!("time = {}\n{format}", path(time, "$value", ""))
    });

    let mut shown = Vec::new();
    text += &format!("\n[sources.{source}.fields]\n");
    for member in rest {
        let name = names.make(&member.path, "value");
        let ty = type_of(member);
        text += &match name == member.path {
            true => format!("{name} = \"{ty}\"\n"),
            false => format!("{name} = {{ type = \"{ty}\", path = {} }}\n", path(member, "$value", "")),
        };
        shown.push(format!("\"{source}.{name}\""));
    }
    let sink = quoted(&format!("{}-latest", &topic[..topic.len().min(200)]));
    let fields = if shown.is_empty() {
        format!("{{ {} = \"count({source}, 1h)\" }}", names.make("records", ""))
    } else {
        format!("[{}]", shown.join(", "))
    };
    text + &format!(
        "\n# It writes each row as it changes. With `alert = \"CONDITION\"` it writes alerts.\n[sinks.latest]\ntopic = {sink}\nfields = {fields}\n"
    )
}
