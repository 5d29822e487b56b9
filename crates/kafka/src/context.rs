//! What the threads of one command share.

use crate::admin::{Admin, Cluster, PremadeTopics, Topics};
use crate::client::{Logger, retry};
use crate::settings::Settings;
use anyhow::Result;
use inphase_core::checkpoint::TopicId;
use inphase_core::instance::{CancelToken, Config, RunError};
use inphase_core::plan::Plan;
use rdkafka::Offset as Position;
use rdkafka::error::KafkaResult;
use std::collections::BTreeMap;
use std::sync::Arc;

/// 4 MiB of a snapshot, which adds little to a commit's time.
const CHUNKS_PER_COMMIT: usize = 16;
/// How much of a task's journal is kept for corrections.
const MAX_HISTORY_BYTES: u64 = 1 << 30;

pub struct Context<'a> {
    pub settings: &'a Settings,
    pub plan: &'a Arc<Plan>,
    pub stop: &'a CancelToken,
    pub logger: Logger,
    pub cluster: Cluster,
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
        Ok(Self { settings, plan, stop, logger, cluster, topics: Box::new(PremadeTopics) })
    }

    /// Each source topic with its id, as far as the broker has ids.
    pub fn source_ids(&self) -> KafkaResult<BTreeMap<String, TopicId>> {
        let mut ids = BTreeMap::new();
        for topic in self.plan.topology.source_topics() {
            ids.extend(self.topics.id_of(&self.cluster, topic)?.map(|id| (topic.to_string(), id)));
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
            chunks_per_commit: CHUNKS_PER_COMMIT,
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
        let partitions = cluster.wait_for_topics(&self.plan.topology.source_topics(), stop)?;
        if !self.settings.drains {
            return Ok(self.config());
        }
        let ends = retry(stop, "find where the sources end", || cluster.edges(&partitions, Position::End))?;
        let ids = retry(stop, "learn the source topics' ids", || self.source_ids())?;
        let with_id = |(topic, number): (String, i32)| {
            let id = ids.get(&topic).copied().unwrap_or_default();
            (topic, id, number)
        };
        Ok(Config { drain_ends: Some(partitions.into_iter().map(with_id).zip(ends).collect()), ..self.config() })
    }
}
