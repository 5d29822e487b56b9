//! Reads the source partitions and the exchange into a task. A partition that the task does not want is simply not
//! read: its queue fills, and librdkafka stops fetching it. Pausing would throw the queue away.

use super::client::{CancelToken, Logger, REQUEST_TIMEOUT, RunError, explained, is_permanent, poll_past_logs, retry};
use super::cluster::TopicPartition;
use super::queue::{Queue, Signal};
use super::sources::{self, News};
use super::{Instance, Settings, stored};
use anyhow::{Context, anyhow};
use crossbeam_channel::Receiver;
use inphase_core::format::RawRecords;
use inphase_core::task::{PartitionId, Task};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use std::time::{Duration, Instant};

const BATCH_RECORDS: usize = 2048;
/// A round stops early with this many, so that many partitions do not mean much memory.
const ROUND_RECORDS: usize = 16_384;
/// The exchange's records are far larger.
const BATCH_MESSAGES: usize = 64;

/// Each limit is for one partition, and bounds what it holds while it is held back. They are shares of a budget, since
/// a fetched record takes some 400 bytes besides its own.
pub fn config(settings: &Settings, partitions: usize) -> ClientConfig {
    let share = |budget: usize, least, most| (budget / partitions.max(1)).clamp(least, most).to_string();
    settings.reader(&[
        ("queued.min.messages", &share(16_384, 512, 8192)),
        ("queued.max.messages.kbytes", "1024"),
        ("max.partition.fetch.bytes", &share(2 << 20, 256 << 10, 1 << 20)),
        ("fetch.max.bytes", "16777216"),
        ("fetch.queue.backoff.ms", "2"),
    ])
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Round {
    Empty,
    Fruitful,
    /// The partitions are no longer as they were, or one lacks the offset that was asked for. New readers will
    /// find out why.
    Outgrown,
}

/// A fault in the exchange more likely means that the task has a new owner, which has read on and trimmed, or changed
/// the layout. Then the group will soon say so.
fn unless_lost(stop: &CancelToken, fault: RunError) -> RunError {
    let deadline = Instant::now() + 2 * REQUEST_TIMEOUT;
    while Instant::now() < deadline && !stop.is_cancelled() {
        std::thread::sleep(Duration::from_millis(50));
    }
    if stop.is_cancelled() { RunError::Stopped } else { fault }
}

pub struct Readers<'c> {
    instance: &'c Instance<'c>,
    consumer: &'c BaseConsumer<Logger>,
    partitions: &'c [TopicPartition],
    /// These are in the order of the partitions.
    pub ids: Vec<PartitionId>,
    queues: Vec<Queue<'c>>,
    next: usize,
    stop: &'c CancelToken,
    exchange: Option<(&'c TopicPartition, Queue<'c>)>,
}

impl<'c> Readers<'c> {
    /// Reads on from the task's offsets, after checking that they still exist.
    pub fn start(
        instance: &'c Instance<'c>,
        consumer: &'c BaseConsumer<Logger>,
        partitions: &'c [TopicPartition],
        exchange: Option<&'c TopicPartition>,
        task: &mut Task,
        stop: &'c CancelToken,
    ) -> Result<Self, RunError> {
        let split = |(topic, number): &TopicPartition| {
            Queue::split(consumer, topic, *number).context("a partition has no queue")
        };
        let mut readers = Self {
            instance,
            consumer,
            partitions,
            ids: Vec::new(),
            queues: partitions.iter().map(split).collect::<Result<_, _>>()?,
            next: 0,
            stop,
            exchange: exchange.map(|partition| split(partition).map(|queue| (partition, queue))).transpose()?,
        };
        let mut assignment = readers.find_positions(task, stop)?;
        if let Some((partition, position)) = exchange.zip(task.exchange_position()) {
            readers.check_exchange(partition, position, stop)?;
            assignment.add_partition_offset(&partition.0, partition.1, Offset::Offset(position))?;
        }
        consumer.assign(&assignment)?;
        Ok(readers)
    }

    fn edges(&self, partitions: &[TopicPartition], stop: &CancelToken) -> Result<Vec<(i64, i64)>, RunError> {
        let edges =
            |which| retry(stop, "find the partitions' offsets", || self.instance.cluster.edges(partitions, which));
        Ok(edges(Offset::Beginning)?.into_iter().zip(edges(Offset::End)?).collect())
    }

    fn find_positions(&mut self, task: &mut Task, stop: &CancelToken) -> Result<TopicPartitionList, RunError> {
        let (mut assignment, mut losses) = (TopicPartitionList::new(), Vec::new());
        for ((topic, number), (begin, end)) in self.partitions.iter().zip(self.edges(self.partitions, stop)?) {
            // A partition that appears later holds nothing older than the first start, so all of it is wanted.
            let id = task.partition(topic, *number, |_| begin);
            let position = task.position(id);
            if position > end {
                return Err(anyhow!(
                    "partition {number} of `{topic}` ends at offset {end}, but was read up to {position}: \
                     Kafka has lost records that it had committed. To start afresh, use `inphase reset`"
                )
                .into());
            }
            if position < begin {
                losses.push(format!("offsets {position} to {} of partition {number} of `{topic}`", begin - 1));
                task.skip_to(id, begin);
            }
            self.ids.push(id);
            assignment.add_partition_offset(topic, *number, Offset::Offset(position.max(begin)))?;
        }
        if !losses.is_empty() {
            let lost = format!("Kafka deleted records before they were read: {}", losses.join("; "));
            sources::accept_loss(self.instance, &lost, "go on without them", "Going on without them")?;
        }
        Ok(assignment)
    }

    fn check_exchange(&self, partition: &TopicPartition, position: i64, stop: &CancelToken) -> Result<(), RunError> {
        let (begin, end) = self.edges(std::slice::from_ref(partition), stop)?[0];
        if (begin..=end).contains(&position) {
            return Ok(());
        }
        Err(unless_lost(stop, stored::lost_messages(&partition.0, partition.1 as usize, position)))
    }

    /// One round over the exchange and the partitions that the task wants.
    pub fn read(&mut self, task: &mut Task, news: &Receiver<News>, now: i64) -> Result<Round, RunError> {
        // The consumer's own queue gets no records, but its events would pile up.
        poll_past_logs(self.consumer);
        let round = self.read_exchange(task)?.max(self.read_sources(task, now)?);
        for item in news.try_iter() {
            let News::Ends(ends, asked_at) = item else {
                tracing::info!("a source topic or its partitions have changed");
                return Ok(Round::Outgrown);
            };
            self.ids.iter().zip(ends).for_each(|(&id, end)| task.heard_of_end(id, end, asked_at));
        }
        Ok(if task.positions().count() > self.ids.len() { Round::Outgrown } else { round })
    }

    fn read_exchange(&mut self, task: &mut Task) -> Result<Round, RunError> {
        let Some((partition, queue)) = self.exchange.as_mut().filter(|_| !task.is_full()) else {
            return Ok(Round::Empty);
        };
        let (partition, mut signals) = (*partition, Vec::new());
        let fetched = queue.take(BATCH_MESSAGES, &mut signals);
        for message in (0..fetched.len()).map(|index| fetched.get(index)) {
            let received = task.receive(message.offset, message.payload.unwrap_or_default());
            received
                .map_err(stored::at_offset(message.offset))
                .map_err(stored::corrupt(&partition.0, partition.1 as usize))
                .map_err(|fault| unless_lost(self.stop, fault))?;
        }
        let mut round = if fetched.len() > 0 { Round::Fruitful } else { Round::Empty };
        for signal in signals {
            match signal {
                Signal::End(offset) => task.skip_exchange_to(offset),
                Signal::Error(code) => round = round.max(self.trouble(partition, code)?),
            }
        }
        Ok(round)
    }

    fn read_sources(&mut self, task: &mut Task, now: i64) -> Result<Round, RunError> {
        let (mut batches, mut signals, mut records) = (Vec::new(), Vec::new(), 0);
        for _ in 0..self.queues.len() {
            let (index, id) = (self.next, self.ids[self.next]);
            self.next = (index + 1) % self.queues.len();
            if !task.wants(id) {
                continue;
            }
            let mut own_signals = Vec::new();
            let mut fetched = self.queues[index].take(BATCH_RECORDS, &mut own_signals);
            if let Some(end) =
                task.drain_end(id).filter(|&end| fetched.len() > 0 && fetched.get(fetched.len() - 1).offset >= end)
            {
                // Another task may yet raise the end, and what is dropped here is then wanted after all.
                let (topic, number) = &self.partitions[index];
                fetched.cut_at(end);
                own_signals = vec![Signal::End(end)];
                let sought = self.consumer.seek(topic, *number, Offset::Offset(end), REQUEST_TIMEOUT);
                own_signals.extend(sought.err().map(|_| Signal::Error(RDKafkaErrorCode::AutoOffsetReset)));
            }
            signals.extend(own_signals.into_iter().map(|signal| (index, signal)));
            records += fetched.len();
            batches.extend((fetched.len() > 0).then_some((id, fetched)));
            if records >= ROUND_RECORDS {
                break;
            }
        }
        match task.ingest(&mut batches, now) {
            // What was fetched is dropped, so these readers are done.
            Err(_) if self.stop.is_cancelled() => return Ok(Round::Outgrown),
            ingested => ingested.map_err(|why| anyhow!(why))?,
        }

        let mut round = if records > 0 || !signals.is_empty() { Round::Fruitful } else { Round::Empty };
        for (index, signal) in signals {
            match signal {
                // Transaction markers take offsets, so a partition can end well after its last record.
                Signal::End(offset) => task.skip_to(self.ids[index], offset),
                Signal::Error(code) => round = round.max(self.trouble(&self.partitions[index], code)?),
            }
        }
        Ok(round)
    }

    fn trouble(&self, (topic, number): &TopicPartition, code: RDKafkaErrorCode) -> Result<Round, RunError> {
        if code == RDKafkaErrorCode::AutoOffsetReset {
            return Ok(Round::Outgrown);
        }
        if is_permanent(code) {
            let why = match code {
                RDKafkaErrorCode::BadCompression => {
                    "a batch is damaged, or unpacks to over the limit of -X receive.message.max.bytes (100 MB)".into()
                }
                _ => explained(&KafkaError::MessageConsumption(code)),
            };
            return Err(anyhow!("cannot read partition {number} of `{topic}`: {why}").into());
        }
        self.instance.logger.warn(format_args!("reading partition {number} of `{topic}`: {code}"));
        Ok(Round::Empty)
    }
}
