//! Takes decoded records in offset order: moves watermarks, decides lateness, and gives each its phase.

use super::Sources;
use crate::data::{Batch, BatchSlice, Nanos, Offset, Phase, PhasedBatch};
use crate::format::{Cause, DecodeStatus, Decoded, Encoding, NO_TIME, OwnedRecord, RawRecords};
use crate::lang::expr::time;
use crate::lang::topology::LatePolicy;
use crate::task::{LateCause, Leap, PartitionId, Reason, TaskOptions};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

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
            batches.push(self.assign_for_reader(reader, records, decoded, &mut rejected, to));
        }

        let partition = &mut self.inputs.partitions[to.partition];
        partition.records += records.len() as u64;
        let mut dead_letters = Vec::new();
        for (index, rejections) in rejected {
            partition.turned_away += u64::from(rejections.len() == partition.readers.len());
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

    fn assign_for_reader(
        &mut self,
        reader: usize,
        records: &impl RawRecords,
        Decoded { mut batch, statuses, had_field, .. }: Decoded,
        rejected: &mut BTreeMap<usize, Vec<Rejection>>,
        &Assignment { partition: id, first_open: floor, final_to, options, now }: &Assignment<'_>,
    ) -> PhasedBatch {
        let inputs = &mut self.inputs;
        let partition = &mut inputs.partitions[id];
        let reader = &mut partition.readers[reader];
        let source = reader.source;
        let length = self.plan.topology.phase;
        let settings = &self.plan.topology.sources[source];
        let preload_until = settings.preload_until.unwrap_or(NO_TIME);
        let counts = &mut self.counts[source];
        // With no checkpoint to keep them for, records of phases that will never run are dropped.
        let horizon =
            options.until.filter(|_| options.checkpoints.is_none() && !options.is_warming).unwrap_or(Phase::MAX);
        for (ever, had) in counts.had_field.iter_mut().zip(had_field) {
            *ever |= had;
        }

        // Files' offsets may start again, where several make up one partition.
        let taken_to = if options.checkpoints.is_some() || matches!(records.encoding(), Encoding::Declared) {
            reader.next_offset
        } else {
            Offset::MIN
        };
        let first = batch.offsets.iter().take_while(|&&offset| offset < taken_to).count();
        counts.records += (batch.len() - first) as u64;
        let [_, latest_before] = reader.watermark.reached();
        let mut times = reader.begin_batch(now);
        let mut latest_of_late = Phase::MIN;
        let mut runs: Vec<(Phase, Range<usize>)> = Vec::new();
        for (row, &status) in statuses.iter().enumerate().skip(first) {
            let mut reject = |reason, cause| rejected.entry(row).or_default().push(Rejection { source, reason, cause });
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
                        own if own >= floor || inputs.timeline.first_affected(own, floor, length) >= final_to => None,
                        own if own < inputs.drained_to => Some(LateCause::Drain),
                        _ => Some(LateCause::Idleness),
                    };
                    if let Some(cause) = late {
                        let closed_to = watermark.first_open().max(floor);
                        phase = if cause == LateCause::Disorder { watermark.phase_of_late().max(floor) } else { floor };
                        if !is_preloaded {
                            counts.count_late(cause, Leap::beyond(time, watermark, partition.number));
                            if settings.late == LatePolicy::DeadLetter {
                                reject(Reason::Late, cause_of_late(cause, time, length.start(closed_to)));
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
                DecodeStatus::Future => reject(Reason::Future, self.decoders[source].explain(records, row, status)),
                DecodeStatus::Malformed(_) => {
                    reject(Reason::Malformed, self.decoders[source].explain(records, row, status))
                }
            }
        }
        reader.end_batch(&times, settings, &partition.idleness, now);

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
