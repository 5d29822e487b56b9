//! One consumer group with cooperative rebalances: a partition goes to a new owner only once the old one has given it
//! back, or has been dropped from the group.

use super::Topics;
use crate::instance::GroupEvent;
use crate::instance::topics::TopicPartition;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const SESSION_TIMEOUT: Duration = Duration::from_secs(3);

/// A member's id, and the generation that it believes in.
#[derive(Clone, Copy)]
pub struct Membership {
    id: u64,
    generation: u64,
}

/// What a consumer knows of the group.
#[derive(Default)]
pub struct MemberClient {
    topics: Vec<String>,
    membership: Option<Membership>,
}

#[derive(Default)]
struct Member {
    topics: Vec<String>,
    owned: BTreeSet<TopicPartition>,
    /// Those of `owned` that it has been asked to give back.
    revoking: BTreeSet<TopicPartition>,
    untold: Vec<GroupEvent>,
    heard_at: Duration,
}

#[derive(Default)]
pub struct Coordinator {
    generation: u64,
    members: BTreeMap<u64, Member>,
    last_id: u64,
    needs_rebalance: bool,
}

impl Coordinator {
    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    fn member_of(&mut self, client: &MemberClient) -> Option<&mut Member> {
        self.members.get_mut(&client.membership?.id)
    }

    pub fn subscribe(&mut self, client: &mut MemberClient, topics: Vec<String>) {
        client.topics.clone_from(&topics);
        if let Some(member) = self.member_of(client) {
            member.topics = topics;
            self.needs_rebalance = true;
        }
    }

    pub fn heartbeat(&mut self, client: &MemberClient, now: Duration) {
        if let Some(member) = self.member_of(client) {
            member.heard_at = now;
        }
    }

    /// A client that is no member joins, under a new id.
    pub fn poll(&mut self, client: &mut MemberClient, now: Duration) -> Vec<GroupEvent> {
        let Some(member) = self.member_of(client) else {
            self.last_id += 1;
            self.members
                .insert(self.last_id, Member { topics: client.topics.clone(), heard_at: now, ..Member::default() });
            self.needs_rebalance = true;
            let earlier = client.membership.replace(Membership { id: self.last_id, generation: self.generation });
            return earlier.map(|_| GroupEvent::Lost).into_iter().collect();
        };
        let events = std::mem::take(&mut member.untold);
        let given_back = std::mem::take(&mut member.revoking);
        member.owned.retain(|partition| !given_back.contains(partition));
        self.needs_rebalance |= !given_back.is_empty();
        self.catch_up(client);
        events
    }

    fn catch_up(&self, client: &mut MemberClient) {
        if let Some(membership) = &mut client.membership {
            membership.generation = self.generation;
        }
    }

    /// `has_heard` is whether the client's own thread has been in touch with the group since the last poll.
    pub fn proof(&mut self, client: &mut MemberClient, has_heard: bool) -> Option<Membership> {
        if has_heard {
            self.member_of(client)?;
            self.catch_up(client);
        }
        client.membership
    }

    /// Whether the group takes offsets from this member.
    pub fn accepts(&self, membership: Membership) -> bool {
        self.members.contains_key(&membership.id) && membership.generation == self.generation
    }

    pub fn leave(&mut self, client: &MemberClient) {
        if let Some(membership) = client.membership {
            self.needs_rebalance |= self.members.remove(&membership.id).is_some();
        }
    }

    /// Drops silent members, and rebalances if that is due.
    pub fn tick(&mut self, topics: &Topics, now: Duration, random: &mut fastrand::Rng) {
        let before = self.members.len();
        self.members.retain(|_, member| now < member.heard_at + SESSION_TIMEOUT);
        if std::mem::take(&mut self.needs_rebalance) || self.members.len() < before {
            self.rebalance(topics, 0.0, random);
        }
    }

    /// Each partition is taken from its owner with the probability `churn`, and otherwise only to even the shares out.
    pub fn rebalance(&mut self, topics: &Topics, churn: f32, random: &mut fastrand::Rng) {
        self.generation += 1;
        let mut members: Vec<&mut Member> = self.members.values_mut().collect();
        random.shuffle(&mut members);
        let subscribed: BTreeSet<String> = members.iter().flat_map(|member| member.topics.clone()).collect();
        let mut partitions: BTreeSet<TopicPartition> = members.iter().flat_map(|member| member.owned.clone()).collect();
        for topic in subscribed {
            partitions.extend((0..topics.partition_count(&topic)).map(|number| (topic.clone(), number as i32)));
        }
        for member in &mut members {
            member.untold.push(GroupEvent::Assigned(Vec::new()));
        }
        // By member: how many partitions it will have once those that are being given back have moved.
        let mut shares: Vec<usize> = members.iter().map(|member| member.owned.len() - member.revoking.len()).collect();
        for partition in partitions {
            let subscribers = (0..members.len()).filter(|&index| members[index].topics.contains(&partition.0));
            let neediest = subscribers.min_by_key(|&index| shares[index]);
            let Some(owner) = members.iter().position(|member| member.owned.contains(&partition)) else {
                let taker = neediest.unwrap();
                shares[taker] += 1;
                members[taker].owned.insert(partition.clone());
                members[taker].untold.push(GroupEvent::Assigned(vec![partition]));
                continue;
            };
            let is_unwanted = !members[owner].topics.contains(&partition.0);
            let is_uneven = neediest.is_some_and(|neediest| shares[owner] > shares[neediest] + 1);
            if (is_unwanted || is_uneven || random.f32() < churn) && members[owner].revoking.insert(partition.clone()) {
                members[owner].untold.push(GroupEvent::Revoked(vec![partition]));
                shares[owner] -= 1;
                if let Some(taker) = neediest {
                    shares[taker] += 1;
                }
            }
        }
    }
}
