//! Drives a task from files.

mod container;
mod dump;
mod file;
mod json;
mod ordering;
pub mod output;
mod table;
mod text;

use crate::cli::common::say;
use anyhow::{Context, Result};
use file::Reading;
use indicatif::{ProgressBar, ProgressStyle};
use inphase_core::data::{Nanos, Offset};
use inphase_core::dataflow::View;
use inphase_core::format::schemas::Schemas;
use inphase_core::format::{Circumstances, Decoder, Encoding, MAX_RECORD_BYTES, NO_TIME, OwnedRecord, OwnedRecords};
use inphase_core::lang::topology::Format;
use inphase_core::plan::Plan;
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::task::{Commit, Counts, LocalGroup, PartitionId, Task, TaskOptions};
use ordering::OutputOrder;
use std::collections::{BTreeMap, VecDeque};
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use table::{DecimalMark, is_date, is_number};
pub use text::{as_utf8, checked as checked_text, encoding};

const BATCH_RECORDS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;

type RecordStream = Box<dyn Iterator<Item = Result<OwnedRecord>>>;

/// A file, and the topic whose records it holds.
#[derive(Debug, Clone)]
pub struct Input {
    pub topic: String,
    pub path: PathBuf,
}

/// How files are read.
pub struct ReadOptions {
    pub sorts: bool,
    pub decimal_mark: Option<DecimalMark>,
    pub encoding: Option<&'static encoding_rs::Encoding>,
    pub schemas: Arc<Schemas>,
}

/// The first records of a file, with what they are in.
pub fn sample(path: &Path, topic: &str, encoding: Option<&'static encoding_rs::Encoding>) -> Result<OwnedRecords> {
    let reading = Reading {
        pass_over: &|_| {},
        columns: Vec::new(),
        decimal_mark: None,
        encoding,
        format: Format::Json,
        progress: ProgressBar::hidden(),
    };
    let mut all = OwnedRecords::default();
    for mut part in file::open(path, topic, &reading)? {
        let batch = part.next_batch()?;
        all = OwnedRecords { records: [all.records, batch.records].concat(), ..batch };
    }
    Ok(all)
}

/// On a terminal, and unless the output goes there too. It clears itself when the last file is closed.
fn progress_bar(inputs: &[Input]) -> ProgressBar {
    let len = |input: &Input| Some(input.path.metadata().ok().filter(|file| file.is_file())?.len());
    let (template, len) = match inputs.iter().map(len).sum::<Option<u64>>() {
        _ if std::io::stdout().is_terminal() => return ProgressBar::hidden(),
        Some(len) => ("{wide_bar} {bytes} of {total_bytes}, {eta} left", len),
        None => ("{spinner} {bytes} read", 0),
    };
    ProgressBar::new(len).with_style(ProgressStyle::with_template(template).expect("a constant"))
}

/// One partition's records from one file.
pub struct Part {
    /// `None` where the file does not say, and so is numbered by its place among its topic's files.
    partition: Option<i32>,
    records: RecordStream,
    encoding: Encoding,
}

impl Part {
    pub fn of(partition: i32, records: Vec<OwnedRecord>) -> Self {
        Self { partition: Some(partition), records: Box::new(records.into_iter().map(Ok)), encoding: Encoding::Json }
    }

    fn next_batch(&mut self) -> Result<OwnedRecords> {
        let mut records = Vec::new();
        let mut bytes = 0;
        while records.len() < BATCH_RECORDS && bytes < BATCH_BYTES {
            let Some(record) = self.records.next().transpose()? else { break };
            bytes += record.payload.as_ref().map_or(0, Vec::len);
            records.push(record);
        }
        Ok(OwnedRecords { records, encoding: self.encoding.clone() })
    }

    /// By the first time in each record. One without a time stays behind the one that it followed.
    fn sort(&mut self, decoder: &Decoder) -> Result<()> {
        let mut timed = Vec::new();
        let mut last = NO_TIME;
        let mut newest = None;
        loop {
            let batch = self.next_batch()?;
            if batch.records.is_empty() {
                break;
            }
            let decoded = decoder.decode(&batch, Circumstances { newest, ..Circumstances::new(0, Nanos::MAX) });
            let mut times = vec![NO_TIME; batch.records.len()];
            for (row, &time) in decoded.batch.times.iter().enumerate().rev().filter(|(_, time)| **time != NO_TIME) {
                times[decoded.origins.get(row).map_or(row, |&index| index as usize)] = time;
                newest = newest.max(Some(time));
            }
            for (time, record) in times.into_iter().zip(batch.records) {
                last = if time == NO_TIME { last } else { time };
                timed.push((last, record));
            }
        }
        timed.sort_by_key(|(time, _)| *time);
        self.records = Box::new(timed.into_iter().map(|(_, record)| Ok(record)));
        Ok(())
    }
}

/// Where a partition's records come from, for messages.
#[derive(Debug, Clone)]
pub struct Origin {
    pub file: String,
    /// Otherwise its offsets are line numbers.
    pub has_offsets: bool,
}

impl Origin {
    pub fn place(&self, partition: i32, offset: Offset) -> String {
        if self.has_offsets {
            format!("{}, partition {partition}, offset {offset}", self.file)
        } else {
            format!("{}:{offset}", self.file)
        }
    }
}

pub type Origins = BTreeMap<(String, i32), Origin>;

#[derive(Default)]
pub struct FileSources {
    parts: BTreeMap<(String, i32), VecDeque<Part>>,
    origins: Origins,
}

pub struct Outcome {
    pub counts: Counts,
    /// The files that had records, of which no source took any.
    refused_files: Vec<String>,
    pub origins: Origins,
    /// By stage: the first task after its last phase, if any ran.
    pub views: Vec<Arc<View>>,
}

impl Outcome {
    pub fn check(&self) -> Result<()> {
        anyhow::ensure!(
            self.refused_files.is_empty(),
            "every record of {} was turned away",
            self.refused_files.join(" and ")
        );
        Ok(())
    }
}

impl FileSources {
    pub fn open(plan: &Plan, inputs: &[Input], options: &ReadOptions) -> Result<Self> {
        let &ReadOptions { sorts, decimal_mark, encoding, ref schemas } = options;
        let mut sources = Self::default();
        let progress = progress_bar(inputs);
        for (index, Input { topic, path }) in inputs.iter().enumerate() {
            let file = if path.as_os_str() == "-" { "standard input".into() } else { path.display().to_string() };
            let place = inputs[..index].iter().filter(|earlier| earlier.topic == *topic).count() as i32;
            let pass_over = |other: &str| {
                if plan.topology.reads(other) && inputs.iter().all(|input| input.topic != other) {
                    say(format_args!(
                        "warning: {file} also has `{other}`. To read that too, add --input {other}={file}"
                    ));
                }
            };
            let first_source = plan.topology.sources_of(topic).next();
            let format = first_source.map_or(Format::Json, |(_, source)| source.format);
            let reading = Reading {
                pass_over: &pass_over,
                columns: file::columns(&plan.topology, topic),
                decimal_mark,
                encoding,
                format,
                progress: progress.clone(),
            };
            for mut part in file::open(path, topic, &reading).with_context(|| format!("cannot read {file}"))? {
                if let Some((id, source)) = first_source.filter(|_| sorts) {
                    part.sort(&Decoder::new(id, source, topic, schemas))
                        .with_context(|| format!("cannot read {file}"))?;
                }
                let origin = Origin { file: file.clone(), has_offsets: part.partition.is_some() };
                part.partition.get_or_insert(place);
                sources.add(topic, part, origin);
            }
        }
        Ok(sources)
    }

    pub fn add(&mut self, topic: &str, part: Part, origin: Origin) {
        let partition = (topic.to_string(), part.partition.unwrap_or(0));
        self.origins.entry(partition.clone()).or_insert(origin);
        self.parts.entry(partition).or_default().push_back(part);
    }

    /// Runs to the end, and gives `commit` all output in order. `now` is the clock, for `max_future`.
    pub fn replay(
        self,
        physical: &Arc<PhysicalPlan>,
        options: TaskOptions,
        now: Nanos,
        commit: impl FnMut(Commit, &Origins) -> Result<()>,
    ) -> Result<Outcome> {
        self.replay_watching(physical, options, now, |_| Ok(()), commit)
    }

    /// As `replay`. `after_reading` is given each task whenever it has read, before it runs.
    pub fn replay_watching(
        self,
        physical: &Arc<PhysicalPlan>,
        options: TaskOptions,
        now: Nanos,
        mut after_reading: impl FnMut(&mut Task) -> Result<()>,
        mut commit: impl FnMut(Commit, &Origins) -> Result<()>,
    ) -> Result<Outcome> {
        let Self { parts, origins } = self;
        let batches_at_once = options.execution.pool.as_ref().map_or(1, |pool| pool.current_num_threads());
        let new_task = |number| {
            let mut task = Task::new(physical, number, 0, options.clone());
            task.drain_to(BTreeMap::new());
            task
        };
        let mut group = LocalGroup::new((0..physical.tasks).map(new_task).collect());
        let mut by_task: Vec<Vec<FilePartition>> = group.tasks().map(|_| Vec::new()).collect();
        for ((topic, number), parts) in parts {
            let reader = physical.reader_of(&topic, number);
            let id = group.task_mut(reader).partition(&topic, number, |_| Offset::MIN);
            by_task[reader].push(FilePartition { id, file: origins[&(topic, number)].file.clone(), parts });
        }

        let mut order = OutputOrder::new(physical.tasks);
        while !group.is_done() {
            for (number, partitions) in by_task.iter_mut().enumerate() {
                let read = |task: &mut Task| {
                    let has_found = read_round(task, partitions, batches_at_once, now)?;
                    after_reading(task).map(|()| has_found)
                };
                group.turn(number, now, read, |mut ready| {
                    order.arrange(number, &mut ready);
                    commit(ready, &origins)
                })?;
            }
        }

        let mut tasks = group.into_tasks();
        let mut counts = tasks[0].counts();
        for task in &tasks[1..] {
            counts.add_records_of(&task.counts());
        }
        let views = if counts.frontier.is_some() { tasks[0].last_views() } else { Vec::new() };
        Ok(Outcome { counts, refused_files: refused_files(&tasks, &by_task), origins, views })
    }
}

/// One partition of a task, and what is left of its files.
struct FilePartition {
    id: PartitionId,
    /// The first of them, for messages.
    file: String,
    parts: VecDeque<Part>,
}

/// Gives the task some batches of each partition that it wants. Returns whether there were any.
fn read_round(task: &mut Task, partitions: &mut [FilePartition], batches_each: usize, now: Nanos) -> Result<bool> {
    let mut batches = Vec::new();
    let mut ended = Vec::new();
    for FilePartition { id, file, parts } in partitions.iter_mut().filter(|partition| task.wants(partition.id)) {
        for _ in 0..batches_each {
            let Some(part) = parts.front_mut() else { break };
            match part.next_batch().with_context(|| format!("cannot read {file}"))? {
                batch if batch.records.is_empty() => _ = parts.pop_front(),
                batch => batches.push((*id, batch)),
            }
        }
        ended.extend(parts.is_empty().then_some(*id));
    }
    task.ingest(&mut batches, now)?;
    for id in ended {
        task.end(id);
    }
    Ok(!batches.is_empty())
}

/// The files that had records, of which no source took any.
fn refused_files(tasks: &[Task], by_task: &[Vec<FilePartition>]) -> Vec<String> {
    let mut by_file: BTreeMap<&String, (u64, u64)> = BTreeMap::new();
    for (task, partitions) in tasks.iter().zip(by_task) {
        for partition in partitions {
            let (records, turned_away) = task.partition_counts(partition.id);
            let sums = by_file.entry(&partition.file).or_default();
            *sums = (sums.0 + records, sums.1 + turned_away);
        }
    }
    let refused = by_file.into_iter().filter(|&(_, (records, turned_away))| records > 0 && records == turned_away);
    refused.map(|(file, _)| file.clone()).collect()
}
