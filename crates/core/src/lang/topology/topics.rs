//! The topics that a source reads: some by name, or all that match a pattern.

use super::Topology;
use super::document::{Document, Item};
use crate::instance::topics::is_own_topic;
use regex::Regex;
use std::fmt;

#[derive(Debug, Clone)]
pub enum Topics {
    /// Sorted, and each once.
    Named(Vec<String>),
    Pattern(Box<Pattern>),
}

#[derive(Debug, Clone)]
pub struct Pattern {
    text: String,
    whole_name: Regex,
    /// The topology's name, and its sinks' topics. To read what it writes would feed the job itself.
    job: String,
    outputs: Vec<String>,
}

impl Topics {
    pub fn one(topic: &str) -> Self {
        Topics::Named(vec![topic.into()])
    }

    pub fn named(&self) -> &[String] {
        if let Topics::Named(topics) = self { topics } else { &[] }
    }

    /// Its topic, if it can have no other.
    pub fn only(&self) -> Option<&str> {
        if let [only] = self.named() { Some(only) } else { None }
    }

    pub fn contains(&self, topic: &str) -> bool {
        match self {
            Topics::Named(topics) => topics.iter().any(|named| named == topic),
            Topics::Pattern(pattern) => {
                let is_own = is_own_topic(&pattern.job, topic) || pattern.outputs.iter().any(|output| output == topic);
                let is_kafkas = matches!(topic, "__consumer_offsets" | "__transaction_state" | "__share_group_state");
                pattern.whole_name.is_match(topic) && !is_own && !is_kafkas
            }
        }
    }
}

/// It is part of a source's fingerprint.
impl fmt::Display for Topics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Topics::Named(topics) => f.write_str(&topics.join(", ")),
            Topics::Pattern(pattern) => write!(f, "/{}/", pattern.text),
        }
    }
}

pub(super) fn named(document: &mut Document<'_>, item: Item<'_>) -> Option<Topics> {
    let items = item.elements().unwrap_or(vec![item]);
    if items.is_empty() {
        return document.expected(item, "a topic's name, or a list of at least one");
    }
    let mut topics: Vec<String> = items.into_iter().map(|item| document.topic_name(item)).collect::<Option<_>>()?;
    topics.sort_unstable();
    topics.dedup();
    Some(Topics::Named(topics))
}

pub(super) fn pattern(document: &mut Document<'_>, item: Item<'_>) -> Option<Topics> {
    document.parsed(item, "write a regex for the whole name, such as `logs-.*`", |text| {
        // By itself first, so that it cannot close the group around it.
        let whole_name = Regex::new(text).and_then(|_| Regex::new(&format!("^(?:{text})$")));
        let whole_name = whole_name.map_err(|error| format!("this is not a regex: {error}"))?;
        Ok(Topics::Pattern(Box::new(Pattern {
            text: text.into(),
            whole_name,
            job: String::new(),
            outputs: Vec::new(),
        })))
    })
}

pub(super) fn exclude_own(topology: &mut Topology) {
    for source in &mut topology.sources {
        if let Topics::Pattern(pattern) = &mut source.topics {
            pattern.job.clone_from(&topology.name);
            pattern.outputs = topology.sinks.iter().map(|sink| sink.topic.clone()).collect();
        }
    }
}
