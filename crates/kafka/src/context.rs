//! What the threads of one command share.

use crate::admin::{Admin, Cluster, PremadeTopics, Topics};
use crate::client::{Logger, retry};
use crate::fetch::Fetcher;
use crate::settings::Settings;
use anyhow::Result;
use inphase_core::checkpoint::TopicId;
use inphase_core::instance::topics::{TopicPartition, topics_read_by};
use inphase_core::instance::{CancelToken, Config, RunError};
use inphase_core::plan::Plan;
use rdkafka::Offset as Position;
use rdkafka::error::KafkaResult;
use std::collections::BTreeMap;
use std::sync::Arc;

/// It adds little to a commit's time.
const SNAPSHOT_SLICE_BYTES: usize = 8 << 20;
/// How much of a task's journal is kept for corrections.
const MAX_HISTORY_BYTES: u64 = 1 << 30;

pub struct Context<'a> {
    pub settings: &'a Settings,
    pub plan: &'a Arc<Plan>,
    pub stop: &'a CancelToken,
    pub logger: Logger,
    pub cluster: Cluster,
    /// All tasks read their sources and the exchange through it.
    pub fetcher: Fetcher,
    pub topics: Box<dyn Topics>,
}

impl<'a> Context<'a> {
    pub fn new(settings: &'a Settings, plan: &'a Arc<Plan>, stop: &'a CancelToken) -> Result<Self> {
        let context = Self::on_premade_topics(settings, plan, stop)?;
        Ok(Self { topics: Box::new(Admin::new(settings, &context.logger)?), ..context })
    }

    pub fn on_premade_topics(settings: &'a Settings, plan: &'a Arc<Plan>, stop: &'a CancelToken) -> Result<Self> {
        let logger = Logger::new(settings);
        let cluster = Cluster::new(settings, &logger, stop)?;
        let fetcher = Fetcher::open(settings, &logger)?;
        Ok(Self { settings, plan, stop, logger, cluster, fetcher, topics: Box::new(PremadeTopics) })
    }

    /// Those of the topics that sources name or match, as far as they now exist.
    pub fn source_partitions(&self) -> KafkaResult<Vec<TopicPartition>> {
        let topology = &self.plan.topology;
        let mut counts = BTreeMap::new();
        if topology.has_topic_pattern() {
            counts = self.cluster.partition_counts()?;
        } else {
            for topic in topology.named_topics() {
                counts.extend(self.cluster.partition_count(topic)?.map(|count| (topic.to_string(), count)));
            }
        }
        Ok(self.source_partitions_among(&counts))
    }

    /// `counts` are topics, each with its number of partitions.
    pub fn source_partitions_among(&self, counts: &BTreeMap<String, usize>) -> Vec<TopicPartition> {
        let existing: Vec<String> = counts.keys().cloned().collect();
        let read = topics_read_by(&self.plan.topology.sources, &existing, &self.settings.group);
        let counts = counts.iter().filter(|(topic, _)| read.binary_search(topic).is_ok());
        counts.flat_map(|(topic, &count)| (0..count as i32).map(|number| (topic.clone(), number))).collect()
    }

    /// Waits for the topics that sources name, and then asks about all source partitions. A topic that only a pattern
    /// matches may go at any moment, so they are listed anew for each try.
    pub fn with_source_partitions<T>(
        &self,
        stop: &CancelToken,
        ask: impl Fn(&[TopicPartition]) -> KafkaResult<T>,
    ) -> Result<(Vec<TopicPartition>, T), RunError> {
        let named = self.plan.topology.named_topics();
        loop {
            self.cluster.wait_for_topics(&named, stop)?;
            let (partitions, answer) = retry(stop, "look at the source topics", || {
                let partitions = self.source_partitions()?;
                ask(&partitions).map(|answer| (partitions, answer))
            })?;
            if named.iter().all(|named| partitions.iter().any(|(topic, _)| topic == named)) {
                return Ok((partitions, answer));
            }
        }
    }

    /// Each of these partitions' topics with its id, as far as the broker has ids.
    pub fn ids_of(&self, partitions: &[TopicPartition]) -> KafkaResult<BTreeMap<String, TopicId>> {
        let mut ids = BTreeMap::new();
        for (topic, _) in partitions.iter().filter(|(_, number)| *number == 0) {
            ids.extend(self.topics.id_of(&self.cluster, topic)?.map(|id| (topic.clone(), id)));
        }
        Ok(ids)
    }

    /// The configuration of a machine that does not drain.
    pub fn config(&self) -> Config {
        let settings = self.settings;
        Config {
            plan: self.plan.clone(),
            group: settings.group.clone(),
            instance_id: settings.instance_id.clone(),
            advertised: settings.advertised.clone(),
            tasks: settings.tasks,
            start: settings.start,
            warm_from: settings.warm_from,
            drops_state: settings.drops_state,
            leaves_topics: settings.leaves_topics.clone(),
            emit_from: settings.emit_from,
            until: settings.until,
            drain_ends: None,
            checkpoint_interval: settings.checkpoint_interval,
            min_journal_bytes: settings.min_journal_bytes,
            max_replay: settings.max_replay,
            slice_bytes: SNAPSHOT_SLICE_BYTES,
            correct_within: settings.correct_within,
            max_history_bytes: MAX_HISTORY_BYTES,
            execution: settings.execution.clone(),
            schemas: settings.schemas.unresolved(),
            seed: fastrand::u64(..),
        }
    }

    /// Waits for the source topics. For a drain, the configuration has their ends as they then are.
    pub fn config_for_reading(&self) -> Result<Config, RunError> {
        let Self { cluster, stop, .. } = self;
        let (partitions, (ends, ids)) = self.with_source_partitions(stop, |partitions| {
            let drained = if self.settings.drains { partitions } else { &[] };
            Ok((cluster.edges(drained, Position::End)?, self.ids_of(drained)?))
        })?;
        for source in &self.plan.topology.sources {
            if !partitions.iter().any(|(topic, _)| source.topics.contains(topic)) {
                tracing::warn!("no topic that this user may see matches the `topic_pattern` of `{}` yet", source.name);
            }
        }
        if !self.settings.drains {
            return Ok(self.config());
        }
        let with_id = |(topic, number): (String, i32)| {
            let id = ids.get(&topic).copied().unwrap_or_default();
            (topic, id, number)
        };
        Ok(Config { drain_ends: Some(partitions.into_iter().map(with_id).zip(ends).collect()), ..self.config() })
    }
}
