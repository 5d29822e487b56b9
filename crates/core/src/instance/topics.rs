//! The names of a group's topics.

use crate::lang::topology::Source;
use std::collections::BTreeSet;

/// A topic's name and a partition's number.
pub type TopicPartition = (String, i32);

/// It has a partition for each task, with that task's snapshots and journal.
pub fn state_topic(group: &str) -> String {
    format!("{group}-state")
}

/// It has a partition for each task, with the messages to that task. A single task needs none.
///
/// The group subscribes to it, so it must have just as many partitions as there are tasks, and Kafka cannot take any
/// away. Hence a name for each number.
pub fn exchange_topic(group: &str, tasks: usize) -> Option<String> {
    (tasks > 1).then(|| format!("{group}-exchange-{tasks}"))
}

/// The topic whose partitions the group hands out as tasks.
pub fn task_topic(group: &str, tasks: usize) -> String {
    exchange_topic(group, tasks).unwrap_or_else(|| state_topic(group))
}

/// Whether the name is that of the group's state topic, or of an exchange topic for any number of tasks.
pub fn is_internal_topic(group: &str, topic: &str) -> bool {
    let tasks = topic.rsplit('-').next().and_then(|count| count.parse().ok());
    topic == task_topic(group, tasks.unwrap_or(1))
}

/// Whether it is an internal topic of the group, or that of its dead letters.
pub fn is_own_topic(group: &str, topic: &str) -> bool {
    is_internal_topic(group, topic) || topic == crate::lang::topology::dead_letter_topic(group)
}

/// The topics that some sources name, and those among the `existing` that their patterns match. Sorted, and each once.
pub fn topics_read_by<'s>(
    sources: impl IntoIterator<Item = &'s Source>,
    existing: &[String],
    group: &str,
) -> Vec<String> {
    let mut topics = BTreeSet::new();
    for source in sources {
        topics.extend(source.topics.named());
        topics.extend(existing.iter().filter(|topic| source.topics.contains(topic) && !is_own_topic(group, topic)));
    }
    topics.into_iter().cloned().collect()
}
