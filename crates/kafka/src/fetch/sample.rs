//! The last records of a topic, to guess a topology from.

use super::fetcher::{Fault, Fetcher, Purpose, Subscription};
use super::readers::unreadable;
use crate::admin::{Admin, Cluster};
use crate::client::Logger;
use crate::settings::Settings;
use anyhow::{Context, Result, ensure};
use inphase_core::data::Offset;
use inphase_core::format::{OwnedRecord, RawRecords};
use inphase_core::instance::CancelToken;
use rdkafka::Offset as Position;
use std::time::{Duration, Instant};

const RECORDS: usize = 1000;
const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Sample {
    pub records: Vec<OwnedRecord>,
    /// False if this user may not know.
    pub is_compacted: bool,
}

pub fn sample(settings: &Settings, topic: &str) -> Result<Sample> {
    let logger = Logger::new(settings);
    let cluster = Cluster::new(settings, &logger, &CancelToken::default())?;
    ensure!(cluster.reach()?.iter().any(|name| name == topic), "there is no topic `{topic}` that this user may read");
    let count = cluster.partition_count(topic)?.context("the topic is gone")?;
    let partitions: Vec<_> = (0..count as i32).map(|number| (topic.to_string(), number)).collect();
    let edges =
        cluster.edges(&partitions, Position::Beginning)?.into_iter().zip(cluster.edges(&partitions, Position::End)?);
    let fetcher = Fetcher::open(settings, &logger)?;
    let mut subscriptions = Vec::new();
    for (partition, (begin, end)) in partitions.iter().zip(edges) {
        let from = begin.max(end - RECORDS.div_ceil(count) as i64);
        subscriptions.push(fetcher.subscribe(partition, None, from, Purpose::ReadingToEnd)?);
    }
    let deadline = Instant::now() + TIMEOUT;
    let mut records = Vec::new();
    for subscription in &mut subscriptions {
        records.extend(read_to_end(subscription, 2 * RECORDS.div_ceil(count), deadline)?);
    }
    Ok(Sample { records, is_compacted: Admin::new(settings, &logger)?.is_compacted(topic) })
}

fn read_to_end(subscription: &mut Subscription, most: usize, deadline: Instant) -> Result<Vec<OwnedRecord>> {
    let mut all = Vec::new();
    loop {
        match subscription.take(most - all.len(), Offset::MAX) {
            Ok(records) => all.extend((0..records.len()).map(|index| RawRecords::to_owned(&records, index))),
            Err(Fault::OutOfRange | Fault::Truncated(_)) => return Ok(all),
            Err(fault) => return Err(unreadable(subscription.partition(), &fault)),
        }
        if subscription.is_at_end() || all.len() >= most || Instant::now() >= deadline {
            return Ok(all);
        }
        std::thread::park_timeout(Duration::from_millis(10));
    }
}
