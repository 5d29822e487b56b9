//! Which instance has each task. Every commit notes its instance's address beside the offset that fences it.

use crate::admin::Cluster;
use crate::client::{Connection, Logger, REQUEST_TIMEOUT, explained};
use crate::settings::Settings;
use anyhow::{Result, anyhow};
use inphase_core::instance::CancelToken;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer};

pub struct Directory {
    cluster: Cluster,
    consumer: Connection<BaseConsumer<Logger>>,
    topic: String,
}

impl Directory {
    pub fn open(settings: &Settings) -> Result<Self> {
        let logger = Logger::new(settings);
        let cluster = Cluster::new(settings, &logger, &CancelToken::default())?;
        cluster.reach()?;
        Ok(Self {
            cluster,
            consumer: Connection::open(settings, &settings.onlooker(), logger)?,
            topic: settings.state_topic(),
        })
    }

    /// By task: the address of the instance that last committed for it, which may have gone since.
    pub fn addresses(&self) -> Result<Vec<Option<String>>> {
        let failed = |error| anyhow!("cannot look up the group's instances: {}", explained(&error));
        let Some(count) = self.cluster.partition_count(&self.topic).map_err(failed)? else { return Ok(Vec::new()) };
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(&self.topic, 0, count as i32 - 1);
        let committed = self.consumer.committed_offsets(partitions, REQUEST_TIMEOUT).map_err(failed)?;
        let elements = committed.elements();
        Ok(elements
            .iter()
            .map(|element| Some(element.metadata().to_string()).filter(|text| !text.is_empty()))
            .collect())
    }
}
