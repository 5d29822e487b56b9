//! Which tasks this instance owns. It subscribes to a topic only to be given tasks, one for each partition.

use super::topics::TopicPartition;
use super::{GroupEffect, GroupEvent, Instance, Proof, RunError};
use std::collections::BTreeMap;

/// An unbroken time of owning one partition.
///
/// State that was restored in one must never be committed in another, since someone else may have moved it on between.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct AssignmentEpoch(u64);

/// A member of the consumer group. Dropping it leaves the group.
pub(super) struct Member<'a> {
    instance: &'a Instance,
    subscription: Vec<String>,
    owned: BTreeMap<TopicPartition, AssignmentEpoch>,
    /// Whether the group has told this member what its share is, even if that is nothing.
    pub is_settled: bool,
    /// Under the consumer protocol, a member keeps its instance id until its session ends, even after a crash.
    pub is_shut_out: bool,
}

impl<'a> Member<'a> {
    pub async fn join(instance: &'a Instance, instance_id: Option<String>) -> Result<Self, RunError> {
        instance.port.ask(|reply| GroupEffect::Join(instance_id, reply)).await?;
        Ok(Self { instance, subscription: Vec::new(), owned: BTreeMap::new(), is_settled: false, is_shut_out: false })
    }

    pub async fn subscribe(&mut self, topics: &[String]) -> Result<(), RunError> {
        if self.subscription != topics {
            self.subscription = topics.to_vec();
            self.instance.port.ask(|reply| GroupEffect::Subscribe(topics.to_vec(), reply)).await?;
        }
        Ok(())
    }

    /// Epochs begin and end only in here.
    pub async fn poll(&mut self) -> Result<(), RunError> {
        for event in self.instance.port.ask(GroupEffect::Poll).await? {
            match event {
                GroupEvent::Assigned(partitions) => {
                    for partition in partitions {
                        self.owned.insert(partition, AssignmentEpoch(self.instance.new_id()));
                    }
                    self.is_settled = true;
                }
                GroupEvent::Revoked(partitions) => {
                    self.owned.retain(|partition, _| !partitions.contains(partition));
                    self.is_settled &= partitions.is_empty();
                }
                GroupEvent::Lost => {
                    self.owned.clear();
                    self.is_settled = false;
                }
                GroupEvent::ShutOut => self.is_shut_out = true,
            }
        }
        Ok(())
    }

    /// By number: those among the first `tasks` partitions of the topic that this member owns.
    pub fn tasks(&self, topic: &str, tasks: usize) -> BTreeMap<usize, AssignmentEpoch> {
        let owned = self.owned.range((topic.into(), 0)..(topic.into(), tasks as i32));
        owned.map(|((_, number), epoch)| (*number as usize, *epoch)).collect()
    }

    /// Whether none of these epochs has ended.
    pub fn holds(&self, epochs: &[AssignmentEpoch]) -> bool {
        epochs.iter().all(|epoch| self.owned.values().any(|held| held == epoch))
    }

    /// What a transaction needs to write for these epochs. `None` if one of them has ended.
    ///
    /// No poll may come between the proof and the check, or a later membership could vouch for an earlier epoch.
    pub async fn proof_of(&self, epochs: &[AssignmentEpoch]) -> Option<Proof> {
        self.instance.port.ask(GroupEffect::Prove).await.filter(|_| self.holds(epochs))
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        self.instance.port.emit(GroupEffect::Leave);
    }
}
