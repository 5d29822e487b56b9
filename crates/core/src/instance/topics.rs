//! The names of a group's internal topics.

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
