//! Takes decoded records in offset order: moves watermarks, decides lateness, and gives each its phase.

use super::Sources;
use crate::data::{Batch, BatchSlice, Nanos, Offset, Phase, PhasedBatch};
use crate::format::{Cause, DecodeStatus, Decoded, Encoding, NO_TIME, OwnedRecord, RawRecords};
use crate::lang::expr::time;
use crate::lang::topology::LatePolicy;
use crate::task::{LateCause, PartitionId, Reason, TaskOptions};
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
    /// Each with its source.
    pub batches: Vec<(usize, PhasedBatch)>,
    pub dead_letters: Vec<DeadLetter>,
}

/// What holds for all the records of one batch.
pub struct Assignment<'a> {
    pub partition: PartitionId,
    /// The first phase that the task has not closed. A record for an earlier one is late.
    pub first_open: Phase,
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
            let source = decoded.batch.source;
            batches.push((source, self.assign_for_reader(reader, records, decoded, &mut rejected, to)));
        }

        let partition = &mut self.inputs.partitions[to.partition];
        partition.idleness.record_read(to.now);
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
        &Assignment { partition: id, first_open: floor, options, now }: &Assignment<'_>,
    ) -> PhasedBatch {
        let reader = &mut self.inputs.partitions[id].readers[reader];
        let source = reader.source;
        let watermark = &mut reader.watermark;
        let length = self.plan.topology.phase;
        let late_policy = self.plan.topology.sources[source].late;
        let preload_until = self.plan.topology.sources[source].preload_until.unwrap_or(NO_TIME);
        let mut earliest = Phase::MAX;
        let counts = &mut self.counts[source];
        // With no checkpoint to keep them for, records of phases that will never run are dropped.
        let horizon = options.until.filter(|_| options.checkpoints.is_none()).unwrap_or(Phase::MAX);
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
        let newest_before = watermark.newest();
        counts.records += (batch.len() - first) as u64;
        let mut runs: Vec<(Phase, Range<usize>)> = Vec::new();
        for (row, &status) in statuses.iter().enumerate().skip(first) {
            let mut reject = |reason, cause| rejected.entry(row).or_default().push(Rejection { source, reason, cause });
            // A record without a time has the least of all, and so moves no watermark either.
            if batch.times[row] > preload_until {
                watermark.observe(batch.times[row]);
            } else if batch.times[row] == NO_TIME && status == DecodeStatus::Taken {
                batch.times[row] = watermark.newest().unwrap_or(NO_TIME);
            }
            let time = batch.times[row];
            match status {
                DecodeStatus::Taken if time != NO_TIME => {
                    let first_open = watermark.first_open().max(floor);
                    let is_preloaded = time <= preload_until;
                    let own = if is_preloaded { first_open } else { watermark.phase_of(time) };
                    if own < first_open {
                        let cause = match own {
                            _ if own < watermark.first_open() => LateCause::Disorder,
                            _ if own < self.inputs.drained_to => LateCause::Drain,
                            _ => LateCause::Idleness,
                        };
                        counts.count_late(cause, watermark.newest().unwrap_or(time).saturating_sub(time));
                        if late_policy == LatePolicy::DeadLetter {
                            let time = time::show(time);
                            let open = time::show(length.start(first_open));
                            let closed = format!("the phases before {open} were closed {}", cause.by());
                            let with_value = format!("its time is {time}, and {closed}");
                            reject(Reason::Late, Cause { with_value, without_value: closed });
                            continue;
                        }
                    }
                    let phase = own.max(first_open);
                    earliest = if is_preloaded { earliest } else { earliest.min(phase) };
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
        if self.plan.topology.starts_phases(source) {
            self.inputs.start_phase = self.inputs.start_phase.min(earliest);
        }
        // A late record's phase counts as seen, or idle time would run on from before it and never close it.
        let latest_filed = runs.iter().map(|(phase, _)| length.start(*phase)).max();
        let reached = watermark.newest().filter(|_| watermark.newest() > newest_before).max(latest_filed);
        // A record that reaches no open phase, such as a bad one, must not set idle time back either.
        if reached >= Some(length.start(floor)) {
            self.inputs.newest = self.inputs.newest.max(reached);
            self.inputs.moved_at = now;
        }
        slices_of(batch, runs)
    }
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
