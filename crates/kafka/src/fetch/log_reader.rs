//! Carries out the core's `ReadEffect`s: offsets, and the records of the state and exchange topics.

use super::fetcher::{Fault, Fetcher, Purpose, Subscription};
use super::readers::unreadable;
use crate::client::{Connection, Logger, REQUEST_TIMEOUT, code_of, is_retriable, retry};
use crate::context::Context;
use crate::driver;
use inphase_core::data::Offset;
use inphase_core::format::RawRecords;
use inphase_core::instance::topics::TopicPartition;
use inphase_core::instance::{CancelToken, Fetched, GroupOffsets, ReadEffect, RunError};
use inphase_core::lang::expr::time::Start;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Offset as Position, TopicPartitionList};
use std::ops::Range;
use std::time::Duration;

pub struct LogReader<'a> {
    context: &'a Context<'a>,
    stop: CancelToken,
    /// It asks for offsets. Like the next, it is opened when it is first needed.
    consumer: Option<Connection<BaseConsumer<Logger>>>,
    /// Its own, so that no request waits behind one that waits for records.
    fetcher: Option<Fetcher>,
    /// With the offset after the last record that it gave.
    subscription: Option<(Subscription, Offset)>,
    /// The last answer about a stable end.
    stable_end: Option<(TopicPartition, Offset)>,
}

impl<'a> LogReader<'a> {
    pub fn new(context: &'a Context<'a>, stop: CancelToken) -> Self {
        Self { context, stop, consumer: None, fetcher: None, subscription: None, stable_end: None }
    }

    pub fn carry_out(&mut self, effect: ReadEffect) {
        match effect {
            ReadEffect::GroupOffsets(partitions, reply) => reply.send(self.group_offsets(&partitions)),
            ReadEffect::StableRange(partition, reply) => reply.send(self.stable_range(&partition)),
            ReadEffect::TrueEnds(partitions, reply) => reply.send(self.true_ends(&partitions)),
            ReadEffect::Fetch(partition, from, reply) => reply.send(self.fetch(partition, from)),
            ReadEffect::Topics(reply) => {
                reply.send(retry(&self.stop, "list the topics", || self.context.cluster.topics()))
            }
            ReadEffect::FirstOffsets(topic, start, reply) => reply.send(self.first_offsets(&topic, start)),
            ReadEffect::Drain(task, reply) => reply.send(driver::drain(self.context, *task, &self.stop).map(Box::new)),
            ReadEffect::Close => {
                self.consumer = None;
                self.subscription = None;
                self.fetcher = None;
            }
        }
    }

    fn consumer(&mut self) -> anyhow::Result<&BaseConsumer<Logger>> {
        let Context { settings, logger, .. } = self.context;
        match &mut self.consumer {
            Some(consumer) => Ok(consumer),
            none => Ok(none.insert(Connection::open(settings, &settings.reader(), logger.clone())?)),
        }
    }

    fn group_offsets(&mut self, partitions: &[TopicPartition]) -> Result<GroupOffsets, RunError> {
        let stop = self.stop.clone();
        let consumer = self.consumer()?;
        retry(&stop, "read the group's offsets", || match committed_offsets(consumer, partitions) {
            // librdkafka asks again by itself while they are withheld, so that shows as a timeout.
            Err(error) if code_of(&error).is_some_and(is_retriable) => Ok(GroupOffsets::Withheld(error.to_string())),
            answer => answer.map(GroupOffsets::Stable),
        })
    }

    fn stable_range(&mut self, partition @ (topic, number): &TopicPartition) -> Result<Range<Offset>, RunError> {
        let stop = self.stop.clone();
        let consumer = self.consumer()?;
        let (first, stable) = retry(&stop, format_args!("find the offsets of `{topic}`"), || {
            consumer.fetch_watermarks(topic, *number, REQUEST_TIMEOUT)
        })?;
        self.stable_end = Some((partition.clone(), Offset(stable)));
        Ok(Offset(first)..Offset(stable))
    }

    fn true_ends(&self, partitions: &[TopicPartition]) -> Result<Vec<Offset>, RunError> {
        let topic = partitions.first().map_or("", |(topic, _)| topic);
        retry(&self.stop, format_args!("find the end of `{topic}`"), || {
            self.context.cluster.edges(partitions, Position::End)
        })
    }

    fn first_offsets(&self, topic: &str, start: Start) -> Result<Vec<Offset>, RunError> {
        let cluster = &self.context.cluster;
        let partitions = cluster.wait_for_topics(&[topic], &self.stop)?;
        retry(&self.stop, "find where to start reading", || cluster.first_offsets(&partitions, start))
    }

    fn fetch(&mut self, partition: TopicPartition, from: Offset) -> Result<Fetched, RunError> {
        loop {
            let mut subscription = self.subscription_at(&partition, from)?;
            let fetched = next_record(&mut subscription, &self.stop)?;
            match fetched {
                Fetched::Record { offset, .. } => self.subscription = Some((subscription, offset + 1)),
                Fetched::End if self.is_short_of_end(&partition, subscription.position())? => {
                    std::thread::sleep(Duration::from_millis(50));
                    continue;
                }
                Fetched::End | Fetched::Trimmed => {}
            }
            return Ok(fetched);
        }
    }

    fn subscription_at(&mut self, partition: &TopicPartition, from: Offset) -> anyhow::Result<Subscription> {
        let is_there = |(known, next): &(Subscription, Offset)| known.partition() == partition && *next == from;
        if let Some((subscription, _)) = self.subscription.take().filter(is_there) {
            return Ok(subscription);
        }
        let fetcher = self.fetcher.get_or_insert_with(|| self.context.fetcher.another());
        fetcher.subscribe(partition, None, from, Purpose::ReadingToEnd)
    }

    /// A new leader's answers to a fetch can end before what was committed, until its followers have caught up. A restore
    /// would then miss its last entries. Its answers about offsets never do (KIP-207).
    fn is_short_of_end(&mut self, partition: &TopicPartition, position: Offset) -> Result<bool, RunError> {
        let seems_so = self.stable_end.as_ref().is_some_and(|(asked, end)| asked == partition && position < *end);
        Ok(seems_so && position < self.stable_range(partition)?.end)
    }
}

fn committed_offsets(
    consumer: &BaseConsumer<Logger>,
    partitions: &[TopicPartition],
) -> KafkaResult<Vec<Option<Offset>>> {
    let mut asked = TopicPartitionList::new();
    for (topic, number) in partitions {
        asked.add_partition(topic, *number);
    }
    let number = |offset| if let Position::Offset(number) = offset { Some(Offset(number)) } else { None };
    let answer = consumer.committed_offsets(asked, REQUEST_TIMEOUT)?;
    answer.elements().iter().map(|element| element.error().map(|()| number(element.offset()))).collect()
}

fn next_record(subscription: &mut Subscription, stop: &CancelToken) -> Result<Fetched, RunError> {
    loop {
        stop.check()?;
        match subscription.take(1, Offset::MAX) {
            Ok(records) if records.len() > 0 => {
                let record = records.get(0);
                return Ok(Fetched::Record { offset: record.offset, value: record.payload.unwrap_or_default().into() });
            }
            Ok(_) if subscription.is_at_end() => return Ok(Fetched::End),
            Ok(_) => std::thread::park_timeout(Duration::from_millis(100)),
            // Either way the partition is no longer as it was, and must be read anew.
            Err(Fault::OutOfRange | Fault::Truncated(_)) => return Ok(Fetched::Trimmed),
            Err(fault) => return Err(unreadable(subscription.partition(), &fault).into()),
        }
    }
}
