//! The source topics as they now are, and the thread that keeps asking the brokers about them.

use crate::client::retry;
use crate::clock;
use crate::context::Context;
use anyhow::anyhow;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use inphase_core::checkpoint::TopicId;
use inphase_core::data::{Nanos, Offset};
use inphase_core::instance::topics::TopicPartition;
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::lang::topology::{IdleAfter, Source};
use inphase_core::task::Task;
use rdkafka::Offset as Position;
use rdkafka::error::KafkaResult;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const LOOK_FOR_CHANGES_EVERY: Duration = Duration::from_secs(3);
/// Between two questions for the partitions' ends.
const MIN_PAUSE: Duration = Duration::from_millis(25);
const MAX_PAUSE: Duration = Duration::from_millis(200);

pub struct Sources {
    all: Vec<TopicPartition>,
    /// Those that the task reads.
    pub partitions: Vec<TopicPartition>,
    /// Where each of those begins and ends.
    pub edges: Vec<(Offset, Offset)>,
    ids: BTreeMap<String, TopicId>,
    /// A task that drains needs no updates.
    is_watched: bool,
}

pub enum MetadataUpdate {
    /// Where each partition ended when the brokers were asked, and when that was.
    Ends(Vec<Offset>, Nanos),
    /// A topic has other partitions or another id, or is gone.
    Changed,
}

/// Records were lost. That is the end, unless --skip-lost is given.
pub fn accept_loss(context: &Context<'_>, what: &str, option: &str, action: &str) -> Result<(), RunError> {
    if !context.settings.skips_lost {
        return Err(anyhow!("{what}. Pass --skip-lost to {option}, keeping the state").into());
    }
    tracing::warn!("{what}. {action}, as --skip-lost asks");
    Ok(())
}

impl Sources {
    /// Waits for the topics, and makes sure that they are the ones that the task has been reading.
    pub fn find(context: &Context<'_>, task: &mut Task, stop: &CancelToken) -> Result<Self, RunError> {
        let own =
            |all: &[TopicPartition]| all.iter().filter(|(topic, number)| task.reads(topic, *number)).cloned().collect();
        let edges_of = |partitions: Vec<TopicPartition>| {
            let edges = |which| context.cluster.edges(&partitions, which);
            let edges: Vec<_> = edges(Position::Beginning)?.into_iter().zip(edges(Position::End)?).collect();
            Ok((partitions, edges))
        };
        // It is the group's tasks that must notice a topic which was made again.
        if let Some(topics) = task.topics_to_warm_from() {
            let all = context.cluster.wait_for_topics(&topics.iter().map(String::as_str).collect::<Vec<_>>(), stop)?;
            let (partitions, edges) = retry(stop, "find the partitions' offsets", || edges_of(own(&all)))?;
            return Ok(Self { all, partitions, edges, ids: BTreeMap::new(), is_watched: false });
        }
        let (all, (ids, (partitions, edges))) =
            context.with_source_partitions(stop, |all| Ok((context.ids_of(all)?, edges_of(own(all))?)))?;
        let mut topics: Vec<String> = all.iter().map(|(topic, _)| topic.clone()).collect();
        topics.dedup();
        task.set_existing_topics(&topics, clock::now());
        for (topic, id) in &ids {
            if task.identify_topic(topic, *id) {
                let what = format!(
                    "the topic `{topic}` was deleted and made again, so whatever was unread in the old one is lost"
                );
                // Topics that a pattern matches are meant to come and go.
                if context.plan.topology.named_topics().contains(&topic.as_str()) {
                    accept_loss(
                        context,
                        &what,
                        "read the new one from its start",
                        "Reading the new one from its start",
                    )?;
                } else {
                    tracing::warn!("{what}. Reading the new one from its start");
                }
            }
        }
        Ok(Self { all, partitions, edges, ids, is_watched: !context.settings.drains })
    }

    fn have_changed(&self, context: &Context<'_>) -> KafkaResult<bool> {
        Ok(context.source_partitions()? != self.all || context.ids_of(&self.all)? != self.ids)
    }

    /// Gives `read` updates for as long as it runs.
    pub fn watch_while<T>(&self, context: &Context<'_>, read: impl FnOnce(&Receiver<MetadataUpdate>) -> T) -> T {
        let (tell, updates) = crossbeam_channel::bounded(16);
        let (watching, done) = crossbeam_channel::bounded(0);
        std::thread::scope(|scope| {
            let _watching = watching;
            if self.is_watched {
                scope.spawn(|| self.watch(context, &tell, &done));
            }
            read(&updates)
        })
    }

    /// Runs until the sender of `done` is dropped. Only a broker's answer can make a partition idle, or show its lag.
    fn watch(&self, context: &Context<'_>, updates: &Sender<MetadataUpdate>, done: &Receiver<()>) {
        let pause_for = |source: &Source| match source.idle_after {
            IdleAfter::Fixed(wait) => (wait.to_duration() / 4).clamp(MIN_PAUSE, MAX_PAUSE),
            IdleAfter::Learnt | IdleAfter::Never => MAX_PAUSE,
        };
        let pause = context.plan.topology.sources.iter().map(pause_for).min().unwrap_or(MAX_PAUSE);
        let mut looked_at = Instant::now();
        while done.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
            let asked_at = clock::now();
            if let Ok(ends) = context.cluster.edges(&self.partitions, Position::End) {
                _ = updates.try_send(MetadataUpdate::Ends(ends, asked_at));
            }
            if looked_at.elapsed() >= LOOK_FOR_CHANGES_EVERY {
                if self.have_changed(context).unwrap_or(false) {
                    _ = updates.try_send(MetadataUpdate::Changed);
                }
                looked_at = Instant::now();
            }
        }
    }
}
