//! The partitions that a task reads, and how far they let time go.

use super::reader::{Reader, Situation};
use super::{IdlenessDetector, Timeline, Wait};
use crate::checkpoint::{Drain, Idle, InputTime, Reading, SourceOffset, TopicId};
use crate::data::{Nanos, Offset, Phase};
use crate::plan::Plan;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// How long after the first record of any source those of the others are waited for.
const FIRST_RECORD_WITHIN: Nanos = Nanos::from_secs(60);

const FORGET_TOPIC_AFTER: Nanos = Nanos::from_secs(86_400);

pub type PartitionId = usize;

pub struct Partition {
    pub topic: String,
    pub number: i32,
    pub readers: Vec<Reader>,
    pub idleness: IdlenessDetector,
    /// Its driver has nothing more for it.
    pub is_exhausted: bool,
    /// Since when its topic, which only a pattern matches, is known to be gone.
    pub gone_since: Option<Nanos>,
    /// Whether it is exhausted, gone or has reached the end of a drain, as of the last `time`.
    pub has_ended: bool,
    /// Whether it was idle for some source, as of the last `time`.
    pub is_idle: bool,
    /// The first phase that it kept open, as of the last `time`.
    pub held_at: Phase,
    /// While it is idle: the first phase for which its records may be on their way, as of the last `time`.
    pub limit: Phase,
    /// The longest of its sources' waits, as of the last `time`.
    pub wait: Option<Wait>,
    pub records: u64,
    pub turned_away: u64,
}

impl Partition {
    pub fn position(&self) -> Offset {
        self.readers.iter().map(|reader| reader.next_offset).min().unwrap_or(Offset::ZERO)
    }

    /// By its watermarks, which a live run does not wait for.
    pub fn first_open(&self) -> Phase {
        self.readers.iter().map(|reader| reader.watermark.first_open()).min().unwrap_or(Phase::MAX)
    }

    fn note_silence(&mut self, now: Nanos) {
        let position = self.position();
        for reader in &mut self.readers {
            reader.note_silence(&self.idleness, position, now);
        }
    }

    /// Whether that moved it.
    pub fn skip_to(&mut self, offset: Offset) -> bool {
        let before = self.position();
        for reader in &mut self.readers {
            reader.next_offset = reader.next_offset.max(offset);
        }
        self.idleness.has_read_to(self.position());
        offset > before
    }
}

pub struct Inputs {
    plan: Arc<Plan>,
    pub partitions: Vec<Partition>,
    ids: HashMap<(String, i32), PartitionId>,
    pub newest: Option<Nanos>,
    /// As `newest`, without what may be strays, and without records that came after their phases had closed.
    pub front: Option<Nanos>,
    pub moved_at: Nanos,
    topic_ids: BTreeMap<String, TopicId>,
    pub drained_to: Phase,
    /// As far as this task has read or been told.
    pub timeline: Timeline,
    /// By the clock: when the task first knew of a record that starts phases.
    started_at: Option<Nanos>,
}

/// What the rest of a task knows, and its partitions do not.
#[derive(Clone, Copy)]
pub struct Outlook<'a> {
    pub drain: Option<&'a Drain>,
    /// Of all tasks' partitions, as of the last round.
    pub group: InputTime,
    pub has_closed_phases: bool,
    pub can_correct: bool,
}

impl Inputs {
    pub fn new(plan: Arc<Plan>) -> Self {
        let (partitions, ids, topic_ids) = Default::default();
        Self {
            plan,
            partitions,
            ids,
            topic_ids,
            newest: None,
            moved_at: Nanos::ZERO,
            drained_to: Phase::MIN,
            front: None,
            timeline: Timeline::default(),
            started_at: None,
        }
    }

    pub fn partition(&mut self, topic: &str, number: i32, start: impl Fn(usize) -> Offset) -> PartitionId {
        *self.ids.entry((topic.into(), number)).or_insert_with(|| {
            let topology = &self.plan.topology;
            let readers = topology.sources_of(topic).map(|(source, settings)| {
                Reader::new(settings, topology.phase, SourceOffset::at(source, topic, number, start(source)))
            });
            self.partitions.push(Partition {
                topic: topic.into(),
                number,
                readers: readers.collect(),
                idleness: IdlenessDetector::default(),
                is_exhausted: false,
                gone_since: None,
                has_ended: false,
                is_idle: false,
                held_at: Phase::MIN,
                limit: Phase::MAX,
                wait: None,
                records: 0,
                turned_away: 0,
            });
            self.partitions.len() - 1
        })
    }

    fn keep_partitions(&mut self, keeps: impl Fn(&Partition) -> bool) {
        self.partitions.retain(keeps);
        self.ids = self
            .partitions
            .iter()
            .enumerate()
            .map(|(id, partition)| ((partition.topic.clone(), partition.number), id))
            .collect();
    }

    pub fn identify_topic(&mut self, topic: &str, id: TopicId) -> bool {
        let is_another = self.topic_ids.insert(topic.into(), id).is_some_and(|known| known != id);
        self.keep_partitions(|partition| !is_another || partition.topic != topic);
        is_another
    }

    /// Time does not wait for any other topic. Its offsets are kept for a while, since a broker may only have left it out.
    pub fn set_existing_topics(&mut self, existing: &[String], now: Nanos) {
        for partition in &mut self.partitions {
            partition.gone_since = partition.gone_since.or(Some(now)).filter(|_| !existing.contains(&partition.topic));
        }
        self.keep_partitions(|partition| partition.gone_since.is_none_or(|since| now - since < FORGET_TOPIC_AFTER));
        self.topic_ids.retain(|topic, _| existing.contains(topic) || self.ids.keys().any(|(known, _)| known == topic));
    }

    /// Of the partitions that exist.
    pub fn positions(&self) -> impl Iterator<Item = (&str, i32, Offset)> {
        let existing = self.partitions.iter().filter(|partition| partition.gone_since.is_none());
        existing.map(|partition| (partition.topic.as_str(), partition.number, partition.position()))
    }

    pub fn topic_id(&self, topic: &str) -> TopicId {
        self.topic_ids.get(topic).copied().unwrap_or_default()
    }

    /// A partition that is newer than the drain ends at once. A drain of files names no ends at all, and that of an edit
    /// names no ids.
    pub fn drain_end(&self, Partition { topic, number, .. }: &Partition, drain: &Drain) -> Option<Offset> {
        let end = |id: TopicId| drain.ends.get(&(topic.clone(), id, *number)).copied();
        (!drain.ends.is_empty())
            .then(|| end(self.topic_id(topic)).or_else(|| end(TopicId::default())).unwrap_or(Offset::ZERO))
    }

    /// The first phase that some partition has not closed, be it idle or ended.
    pub fn first_open(&self) -> Option<Phase> {
        self.partitions.iter().filter(|partition| partition.gone_since.is_none()).map(Partition::first_open).min()
    }

    pub fn time(&mut self, now: Nanos, outlook: Outlook<'_>) -> InputTime {
        if self.timeline.start < Phase::MAX {
            self.started_at.get_or_insert(now);
        }
        let mut time = InputTime { newest: self.newest, front: self.front_with_leaps(), ..InputTime::default() };
        for id in 0..self.partitions.len() {
            self.partitions[id].note_silence(now);
            let partition = &self.partitions[id];
            let is_drained = |drain: &Drain| {
                let is_past_until = drain.until.is_some_and(|until| partition.first_open() >= until);
                self.drain_end(partition, drain).is_some_and(|end| partition.position() >= end || is_past_until)
            };
            let has_ended =
                partition.is_exhausted || partition.gone_since.is_some() || outlook.drain.is_some_and(is_drained);
            let mut own = InputTime::default();
            let mut longest: Option<Wait> = None;
            for reader in &partition.readers {
                let [_, latest] = reader.watermark.reached();
                if partition.records > 0 || latest > Nanos::MIN {
                    own.note_records_of(reader.source);
                }
                if !has_ended {
                    let (of_reader, wait) = reader.time(&self.situation(partition, reader, now, outlook));
                    own = own.and(of_reader);
                    longest = longest.into_iter().chain([wait]).max_by_key(|wait| wait.time.unwrap_or(Nanos::MAX));
                }
            }
            time = time.and(own);
            let partition = &mut self.partitions[id];
            partition.has_ended = has_ended;
            partition.is_idle = own.idle.is_some();
            partition.held_at = own.held_at.unwrap_or(Phase::MAX);
            partition.limit = own.limit.unwrap_or(Phase::MAX);
            partition.wait = longest;
        }
        // Topics may yet come to match a pattern, so to have none is not the end of input.
        if time.has_ended() && outlook.drain.is_none() && self.plan.topology.has_topic_pattern() {
            time.idle = Some(Idle { quiet_for: now.saturating_sub(self.moved_at), longest_wait: Nanos::from_secs(1) });
        }
        time
    }

    /// The time from which time runs on when all is idle.
    fn front_with_leaps(&self) -> Option<Nanos> {
        let readers = self.partitions.iter().flat_map(|partition| &partition.readers);
        readers.map(|reader| reader.leap).fold(self.front, Option::max)
    }

    fn situation<'a>(
        &'a self,
        partition: &'a Partition,
        reader: &Reader,
        now: Nanos,
        outlook: Outlook<'_>,
    ) -> Situation<'a> {
        let settings = &self.plan.topology.sources[reader.source];
        let is_awaited =
            !outlook.has_closed_phases && !settings.is_table && !outlook.group.has_records_of(reader.source);
        let waited = self.started_at.map_or(Nanos::ZERO, |at| (now - at).abs());
        Situation {
            settings,
            length: self.plan.topology.phase,
            idleness: &partition.idleness,
            position: partition.position(),
            now,
            time_moved_at: self.moved_at,
            group_front: outlook.group.front,
            first_record_within: (is_awaited && waited < FIRST_RECORD_WITHIN).then_some(FIRST_RECORD_WITHIN),
            can_correct: outlook.can_correct,
        }
    }

    pub fn reading(&self) -> Reading {
        let offsets = self.partitions.iter().flat_map(|partition| {
            partition.readers.iter().map(|reader| reader.stored(&partition.topic, partition.number))
        });
        Reading {
            drained_to: self.drained_to,
            newest: self.newest,
            front: self.front_with_leaps(),
            moved_at: self.moved_at,
            topic_ids: self.topic_ids.clone(),
            offsets: offsets.collect(),
            is_partial: false,
        }
    }

    pub fn restore(&mut self, progress: &Reading) {
        self.drained_to = progress.drained_to;
        self.newest = progress.newest;
        self.front = progress.front;
        self.moved_at = progress.moved_at;
        if !progress.is_partial {
            self.topic_ids.clone_from(&progress.topic_ids);
            self.keep_partitions(|_| false);
        }
        let plan = self.plan.clone();
        for stored @ &SourceOffset { source, partition, next_offset, .. } in &progress.offsets {
            let settings = &plan.topology.sources[source];
            let id = self.partition(&stored.topic, partition, |_| next_offset);
            for reader in self.partitions[id].readers.iter_mut().filter(|reader| reader.source == source) {
                *reader = Reader::new(settings, plan.topology.phase, stored.clone());
            }
        }
    }
}
