//! Puts counts of late and refused records into words, with what would help.

use inphase_core::data::duration::MILLISECOND;
use inphase_core::data::{Nanos, Offset, duration};
use inphase_core::format::Presence;
use inphase_core::lang::topology::{Field, IdleAfter, LatePolicy, Source};
use inphase_core::task::{LateCause, Leap, Reason, SourceCounts};

pub const TOMBSTONES: &str = "tombstones";

pub fn records(count: u64) -> String {
    format!("{count} record{}", if count == 1 { "" } else { "s" })
}

pub fn place_in_topic(topic: &str, partition: i32, offset: Offset) -> String {
    format!("offset {offset} of partition {partition} of `{topic}`")
}

/// One sentence for each kind of problem that a source has had between two counts. `place` names a topic,
/// a partition and an offset.
pub fn notices(
    source: &Source,
    before: &SourceCounts,
    now: &SourceCounts,
    place: impl Fn(&str, i32, Offset) -> String,
) -> Vec<(&'static str, String)> {
    let mut notices = Vec::new();
    let mut add = |kind, count: u64, text: String| {
        notices.extend((count > 0).then(|| (kind, format!("source `{}`: {} {text}", source.name, records(count)))));
    };
    let fate = match source.late {
        LatePolicy::Apply => "applied in a later phase",
        LatePolicy::DeadLetter => "turned away",
    };
    for cause in LateCause::ALL {
        let why = cause_of_late(source, cause, now, &place);
        add(cause.name(), now.late[cause as usize] - before.late[cause as usize], format!("came late ({fate}): {why}"));
    }
    for reason in [Reason::Malformed, Reason::Future] {
        if let (count, Some(example)) = &now.turned_away[reason as usize] {
            let text = format!(
                "turned away as {}; the last, at {}: {}",
                reason.name(),
                place(&example.topic, example.partition, example.offset),
                example.cause
            );
            add(reason.name(), count - before.turned_away[reason as usize].0, text);
        }
    }
    let invalid = |counts: &SourceCounts| counts.invalid.iter().sum::<u64>();
    if let Some((field, _)) = source.fields.iter().zip(&now.invalid).max_by_key(|(_, count)| **count) {
        let text = format!("had a value of the wrong type, which counts as null; most often in `{}`", field.name);
        add("invalid", invalid(now) - invalid(before), text);
    }
    let text = "skipped: a tombstone has no payload, so the source's key or time could not be read from it. That is fine if \
                deletions do not matter here. Otherwise list a path in `$key` among the key's paths";
    add(TOMBSTONES, now.skipped_tombstones - before.skipped_tombstones, text.into());
    notices
}

pub fn cause_of_late(
    source: &Source,
    cause: LateCause,
    counts: &SourceCounts,
    place: impl Fn(&str, i32, Offset) -> String,
) -> String {
    match cause {
        LateCause::Disorder => out_of_order(source, &counts.worst_leap, place),
        LateCause::Idleness => format!(
            "time had already moved on, further than a correction reaches. Unless an edit came between, \
             raise `--correct-within`{}",
            match source.idle_after {
                IdleAfter::Fixed(wait) => format!(", or `idle_after` ({})", duration::show(wait)),
                IdleAfter::Learnt => ", or set `idle_after` to wait for longer".into(),
                IdleAfter::Never => String::new(),
            }
        ),
        LateCause::Drain => "an earlier `--drain` or `--until` had closed that phase, further back than a correction \
                             reaches. Unless an edit came between, raise `--correct-within`, or drain only input that \
                             is complete"
            .into(),
    }
}

fn out_of_order(source: &Source, leap: &Leap, place: impl Fn(&str, i32, Offset) -> String) -> String {
    let by = duration::show(leap.by.saturating_add(Nanos(MILLISECOND - 1)));
    let Some(grace) = source.grace.map(duration::show) else {
        return format!("over a minute older than most of the earlier records, and up to {by} older than the newest");
    };
    let record = leap.offset.map_or(String::new(), |offset| {
        format!(", behind the record at {}", place(&leap.topic, leap.partition, offset))
    });
    format!("out of order by up to {by}, where `grace` is {grace}{record}. Raise `grace`, or remove it")
}

/// The declared fields, or the array, that none of the records had.
pub fn absent_fields(source: &Source, counts: &SourceCounts) -> Vec<String> {
    let notice = |(field, presence): (&Field, &Presence)| {
        let Presence::Absent(advice) = presence else { return None };
        let Field { name, path, .. } = field;
        Some(format!(
            "source `{}`: none of {} had the field `{name}`, at `{path}`. {advice}",
            source.name,
            records(counts.records)
        ))
    };
    let unnest = source.unnest.as_ref().filter(|_| counts.records == 0 && counts.without_elements > 0).map(|path| {
        let all = records(counts.without_elements);
        format!("source `{}`: none of {all} had an element at `{path}`, so none counts. Check `unnest`", source.name)
    });
    source.fields.iter().zip(&counts.presence).filter_map(notice).chain(unnest).collect()
}
