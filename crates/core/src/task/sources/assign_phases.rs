//! Takes decoded records in offset order: moves watermarks, decides lateness, and gives each its phase.

use super::Sources;
use crate::data::{Batch, BatchSlice, Nanos, Offset, Phase, PhasedBatch};
use crate::format::{
    Cause, Circumstances, DecodeStatus, Decoded, Decoder, Encoding, NO_TIME, OwnedRecord, Presence, RawRecords,
};
use crate::lang::expr::time;
use crate::lang::topology::LatePolicy;
use crate::task::{LateCause, Leap, PartitionId, Reason, TaskOptions};
use crate::time::Reader;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// Where phases without records cost time too, one stray date must not stop all output for minutes.
const MAX_RERUN_PHASES: i64 = 1_000_000;

/// A record that one or more sources turned away.
#[derive(Debug, Clone, PartialEq)]
pub struct DeadLetter {
    pub topic: String,
    pub partition: i32,
    pub record: OwnedRecord,
    pub rejections: Vec<Rejection>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Rejection {
    pub source: usize,
    pub reason: Reason,
    pub cause: Cause,
    /// Whether only some of the record's elements were turned away.
    pub is_partial: bool,
}

/// What has become of one batch of a partition's records.
pub struct Assigned {
    /// One for each source. Records of phases that the task has closed are overdue.
    pub batches: Vec<PhasedBatch>,
    pub dead_letters: Vec<DeadLetter>,
}

/// What holds for all the records of one batch.
pub struct Assignment<'a> {
    pub partition: PartitionId,
    /// The first phase that the task has not closed.
    pub first_open: Phase,
    /// The first phase that a correction could go back to.
    pub final_to: Phase,
    pub options: &'a TaskOptions,
    /// The wall clock.
    pub now: Nanos,
}

impl Sources {
    /// `decoded` has a batch for each of the partition's readers.
    pub fn assign_phases(&mut self, records: &impl RawRecords, decoded: Vec<Decoded>, to: &Assignment<'_>) -> Assigned {
        let mut rejected: BTreeMap<usize, Vec<Rejection>> = BTreeMap::new();
        let mut batches = Vec::new();
        for (reader, decoded) in decoded.into_iter().enumerate() {
            let decoded = self.complete(reader, records, decoded, to);
            batches.push(self.assign_for_reader(reader, records, decoded, &mut rejected, to));
        }

        let partition = &mut self.inputs.partitions[to.partition];
        partition.records += records.len() as u64;
        let mut dead_letters = Vec::new();
        for (index, rejections) in rejected {
            let whole = rejections.iter().filter(|rejection| !rejection.is_partial).count();
            partition.turned_away += u64::from(whole == partition.readers.len());
            let letter = DeadLetter {
                topic: partition.topic.clone(),
                partition: partition.number,
                record: records.to_owned(index),
                rejections,
            };
            for rejection in &letter.rejections {
                self.counts[rejection.source].count_rejection(&letter, rejection);
            }
            dead_letters.push(letter);
        }
        Assigned { batches, dead_letters }
    }

    /// Does what could not be done side by side with other batches, and notes what the records' fields were like.
    fn complete(
        &mut self,
        reader: usize,
        records: &impl RawRecords,
        mut decoded: Decoded,
        to: &Assignment<'_>,
    ) -> Decoded {
        let partition = &self.inputs.partitions[to.partition];
        let decoder = &self.decoders[&partition.topic][reader];
        let Reader { source, watermark, .. } = &partition.readers[reader];
        let newest = watermark.newest();
        if decoded.relied_on_newest.is_some_and(|assumed| assumed != newest) {
            decoded = decoder.decode(records, Circumstances { newest, ..Circumstances::new(partition.number, to.now) });
        }
        let counts = &mut self.counts[*source];
        counts.without_elements += decoded.without_elements as u64;
        for (field, (presence, &had)) in counts.presence.iter_mut().zip(&decoded.had_field).enumerate() {
            if had {
                *presence = Presence::Seen;
            } else if *presence == Presence::Unknown {
                *presence = decoder.absence(records, field);
            }
        }
        for &(_, field) in decoded.invalid.iter().filter(|(row, _)| decoded.statuses[*row] == DecodeStatus::Taken) {
            counts.invalid[field] += 1;
        }
        decoded
    }

    fn assign_for_reader(
        &mut self,
        reader: usize,
        records: &impl RawRecords,
        Decoded { mut batch, statuses, origins, .. }: Decoded,
        rejected: &mut BTreeMap<usize, Vec<Rejection>>,
        &Assignment { partition: id, first_open: floor, final_to, options, now }: &Assignment<'_>,
    ) -> PhasedBatch {
        let inputs = &mut self.inputs;
        let partition = &mut inputs.partitions[id];
        let decoder = &self.decoders[&partition.topic][reader];
        let reader = &mut partition.readers[reader];
        let source = reader.source;
        let length = self.plan.topology.phase;
        let settings = &self.plan.topology.sources[source];
        let preload_until = settings.preload_until.unwrap_or(NO_TIME);
        let counts = &mut self.counts[source];
        // With no checkpoint to keep them for, records of phases that will never run are dropped.
        let horizon =
            options.until.filter(|_| options.checkpoints.is_none() && !options.is_warming).unwrap_or(Phase::MAX);

        // Files' offsets may start again, where several make up one partition.
        let taken_to = if options.checkpoints.is_some() || matches!(records.encoding(), Encoding::Declared) {
            reader.next_offset
        } else {
            Offset::MIN
        };
        let is_restless = self.plan.topology.starts_phases(source) && self.plan.may_work_in_every_phase();
        let is_within_reach = |phase: Phase| {
            let is_too_long = is_restless && inputs.timeline.phases_to_rerun(phase, floor, length) > MAX_RERUN_PHASES;
            inputs.timeline.first_affected(phase, floor, length) >= final_to && !is_too_long
        };
        let first = batch.offsets.iter().take_while(|&&offset| offset < taken_to).count();
        counts.records += (batch.len() - first) as u64;
        let [_, latest_before] = reader.watermark.reached();
        let mut times = reader.begin_batch(now);
        let mut latest_of_late = Phase::MIN;
        let mut runs: Vec<(Phase, Range<usize>)> = Vec::new();
        let mut refusals = Vec::new();
        for (row, &status) in statuses.iter().enumerate().skip(first) {
            // A record without a time has the least of all, and so moves no watermark either.
            if batch.times[row] > preload_until {
                reader.observe(batch.times[row], batch.offsets[row], &mut times);
            } else if batch.times[row] == NO_TIME && status == DecodeStatus::Taken {
                batch.times[row] = reader.watermark.time_to_lend().unwrap_or(NO_TIME);
            }
            let watermark = &mut reader.watermark;
            let time = batch.times[row];
            match status {
                DecodeStatus::Taken if time != NO_TIME => {
                    let is_preloaded = time <= preload_until;
                    let mut phase = if is_preloaded { watermark.first_open() } else { watermark.phase_of(time) };
                    let late = match phase {
                        own if own < watermark.first_open() => Some(LateCause::Disorder),
                        own if own >= floor || is_within_reach(own) => None,
                        own if own < inputs.drained_to => Some(LateCause::Drain),
                        _ => Some(LateCause::Idleness),
                    };
                    if let Some(cause) = late {
                        let closed_to = watermark.first_open().max(floor);
                        phase = if cause == LateCause::Disorder { watermark.phase_of_late().max(floor) } else { floor };
                        if !is_preloaded {
                            let leap = Leap::beyond(time, watermark, (&partition.topic, partition.number));
                            counts.count_late(cause, batch.offsets[row], leap);
                            if settings.late == LatePolicy::DeadLetter {
                                refusals.push((row, Refusal::Late(cause, length.start(closed_to))));
                                continue;
                            }
                        }
                        latest_of_late = latest_of_late.max(phase);
                    }
                    match runs.last_mut() {
                        _ if phase >= horizon => {}
                        Some((last, rows)) if *last == phase && rows.end == row => rows.end += 1,
                        _ => runs.push((phase, row..row + 1)),
                    }
                }
                DecodeStatus::Taken | DecodeStatus::Skipped => counts.skipped_tombstones += 1,
                DecodeStatus::Filtered => counts.filtered += 1,
                DecodeStatus::Future | DecodeStatus::Malformed(_) => refusals.push((row, Refusal::Unread(status))),
            }
        }
        counts.accepted += runs.iter().map(|(_, rows)| rows.len() as u64).sum::<u64>();
        for (index, rejection) in rejections(decoder, records, (&batch, &origins), &refusals) {
            rejected.entry(index).or_default().push(rejection);
        }
        reader.end_batch(&times, &partition.idleness, now);

        inputs.newest = inputs.newest.max(reader.watermark.newest());
        // A record that reaches no open phase, such as a bad one, must not move idle time.
        let is_open = |time: &Nanos| *time > Nanos::MIN && *time >= length.start(floor);
        let [front, latest] = reader.watermark.reached().map(|time| Some(time).filter(is_open));
        if reader.watermark.reached()[1] != latest_before {
            reader.leap = latest;
            inputs.front = inputs.front.max(front);
            inputs.moved_at = if latest.is_some() { now } else { inputs.moved_at };
        }
        // A late record's phase counts as seen, or idle time would run on from before it and never close it.
        if latest_of_late > Phase::MIN {
            inputs.front = inputs.front.max(Some(length.start(latest_of_late)));
            inputs.moved_at = now;
        }
        slices_of(batch, runs)
    }
}

/// Why a row was not taken.
#[derive(Clone, Copy)]
enum Refusal {
    Unread(DecodeStatus),
    /// With the time before which phases were closed.
    Late(LateCause, Nanos),
}

/// One for each Kafka record that has a refused row, with that record's index. `origins` are as in `Decoded`.
fn rejections<'a>(
    decoder: &'a Decoder,
    records: &'a impl RawRecords,
    (batch, origins): (&'a Batch, &'a [u32]),
    refusals: &'a [(usize, Refusal)],
) -> impl Iterator<Item = (usize, Rejection)> {
    let record_of = move |row: usize| origins.get(row).map_or(row, |&index| index as usize);
    refusals.chunk_by(move |a, b| record_of(a.0) == record_of(b.0)).map(move |refused| {
        let (row, refusal) = refused[0];
        let index = record_of(row);
        let element = batch.element(row) as usize;
        let (reason, cause) = match refusal {
            Refusal::Late(cause, closed_before) => {
                (Reason::Late, cause_of_late(cause, batch.times[row], closed_before))
            }
            Refusal::Unread(status) => {
                let reason = if status == DecodeStatus::Future { Reason::Future } else { Reason::Malformed };
                (reason, decoder.explain(records, (index, element), status))
            }
        };
        let elements = element + (row..batch.len()).take_while(|&later| record_of(later) == index).count();
        let cause = match (elements, refused.len()) {
            (1, _) => cause,
            (_, 1) => cause.after(&format!("element {} of {elements}, while the others count: ", element + 1)),
            (_, bad) => cause.after(&format!("{bad} elements of {elements}, first element {}: ", element + 1)),
        };
        (index, Rejection { source: batch.source, reason, cause, is_partial: refused.len() < elements })
    })
}

fn cause_of_late(cause: LateCause, time: Nanos, closed_before: Nanos) -> Cause {
    let closed = format!("the phases before {} were closed {}", time::show(closed_before), cause.by());
    Cause { with_value: format!("its time is {}, and {closed}", time::show(time)), without_value: closed }
}

/// `runs` are the rows that were taken, each with its phase. The batch is cut down to those.
fn slices_of(mut batch: Batch, mut runs: Vec<(Phase, Range<usize>)>) -> PhasedBatch {
    if runs.iter().map(|(_, rows)| rows.len()).sum::<usize>() < batch.len() {
        batch = batch.select(&runs.iter().flat_map(|(_, rows)| rows.clone()).collect::<Vec<_>>());
        let mut end = 0;
        for (_, rows) in &mut runs {
            *rows = end..end + rows.len();
            end = rows.end;
        }
        runs.dedup_by(|next, run| {
            let is_same_phase = next.0 == run.0;
            run.1.end = if is_same_phase { next.1.end } else { run.1.end };
            is_same_phase
        });
    }
    let batch = Arc::new(batch);
    runs.into_iter().map(|(phase, rows)| (phase, BatchSlice { batch: batch.clone(), rows })).collect()
}
